"""ViTReID: SSG's clustering for each branch, and the STC loss on both domains."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Array

from reidjax import parallel
from reidjax.data.domains import Source, Target
from reidjax.data.pipeline import BatchStream
from reidjax.data.sampling import Seed
from reidjax.inference.model import Model
from reidjax.methods import health
from reidjax.methods.identity_head import IdentityHead
from reidjax.methods.supervised import SourceStage
from reidjax.models.encoder import Encoder
from reidjax.retrieval.ssg import ssg_labels
from reidjax.settings import Count, InnerShare, Settings
from reidjax.training.config import IdentitySchedule, ReidSettings
from reidjax.training.optimiser import Metrics, State
from reidjax.training.stage import Batch, Plan, Round, Stage

NEEDS = {"source": "a data set with person labels", "target": "the crops to adapt to"}

# SSG's share of all pairs leaves a small target too few for any cluster.
LEAST_NEIGHBOURS = 20


class Clustering(Settings):
    share: InnerShare = 1.6e-3
    """eps is the mean of this share of the smallest distances in the first round."""
    eps: InnerShare | None = None
    """Overrides that rule."""
    k1: Count = 20
    k2: Count = 6
    min_samples: Count = 4


class Config(ReidSettings):
    target: IdentitySchedule
    clustering: Clustering = Clustering()


class GroupingStage(SourceStage):
    """Each step holds a labelled source batch and a pseudo-labelled target batch."""

    name, outcome = "target", "adapted"

    def __init__(self, config: Config, encoder: Encoder, source: Source, target: Target) -> None:
        super().__init__(config, config.target, encoder, source, len(target))
        self.target, self.clustering = target, config.clustering
        capacity = max(1, len(target) // config.clustering.min_samples)
        self.target_head = IdentityHead("target", capacity, config.loss, self.optimiser)

    def first_state(self, model: Model) -> State:
        return self.target_head.blank(super().first_state(model), model)

    def begin_round(self, index: int, state: State, plan: Plan) -> Round:
        model = self.model(state)
        source, target = (
            model.embed_together(each.pixels, before_neck=True) for each in (self.source, self.target)
        )
        if index == 0:
            state = self.source_head.restarted(state, model, source, self.source_labels)
        branches = target.shape[1]
        labels = np.zeros((len(target), branches), np.int32)
        radii = plan.get("eps", np.full(branches, self.clustering.eps or 0, np.float32)).copy()
        if parallel.is_primary():
            source_necked, target_necked = (model.calibrated(each).necked(each) for each in (source, target))
            settings = self.clustering.model_dump(exclude={"eps"})
            settings["share"] = max(self.clustering.share, LEAST_NEIGHBOURS / len(target))
            for branch, eps in enumerate(radii):
                labels[:, branch], radii[branch] = ssg_labels(
                    target_necked[:, branch], source_necked[:, branch], float(eps) or None, **settings
                )
        labels, radii = parallel.from_primary((labels, radii))
        # An image that any branch calls noise sits the round out.
        labels = np.where((labels >= 0).all(axis=1, keepdims=True), labels, -1)
        labels = np.stack([health.renumbered(own, self.target_head.capacity) for own in labels.T], axis=1)
        leading = np.where((labels >= 0).all(axis=1), labels[:, 0], -1)
        plan, signs = health.examine(leading, self.target.cameras, plan)
        state = self.target_head.restarted(state, model, target, labels)
        return Round(state, plan | {"branch_labels": labels, "eps": radii}, signs)

    def streams(self, plan: Plan, seed: Seed) -> Mapping[str, BatchStream]:
        target = self.identity_stream(self.target, plan["labels"], (*seed, 1), labels=plan["branch_labels"])
        return {**super().streams(plan, seed), "target": target}

    def step(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        def objective(params: State) -> tuple[Metrics, State]:
            source, target = self.features(
                params["encoder"], key, batch["source"]["images"], batch["target"]["images"]
            )
            source_losses, source_changes = self.identity_losses(
                self.source_head, params, state, source, batch
            )
            target_losses, target_changes = self.identity_losses(
                self.target_head, params, state, target, batch
            )
            # The target's changes come last, so the necks keep its statistics.
            return source_losses | target_losses, source_changes | target_changes

        return self.optimiser.descend(state, objective)


def stages(config: Config, encoder: Encoder, source: Source, target: Target) -> list[Stage]:
    return [
        SourceStage(config, config.source, encoder, source),
        GroupingStage(config, encoder, source, target),
    ]
