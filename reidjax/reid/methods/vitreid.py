"""ViTReID: SSG's clustering for each branch, and the STC loss on both domains."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated

import jax
import numpy as np
import pydantic
from jaxtyping import Array

from reidjax.data.domains import Source, Target
from reidjax.data.sampling import BatchStream, Seed, by_identity
from reidjax.reid.config import IdentitySchedule, ReidSettings
from reidjax.reid.encoder import Encoder
from reidjax.reid.identity_head import IdentityHead
from reidjax.reid.methods.supervised import SourceStage
from reidjax.reid.model import ReidModel
from reidjax.reid.pseudo_labelling import Branches, check, embed, pseudo_label, renumbered, round_metrics
from reidjax.retrieval.centroids import camera_means
from reidjax.retrieval.ssg import ssg_labels
from reidjax.settings import Count, InnerShare, Settings
from reidjax.training.stage import Batch, Round, Stage
from reidjax.training.state import HostState, Metrics, StageState, TrainState, Tree
from reidjax.vectors import unit_length

NEEDS = {"source": "a data set with person labels", "target": "the crops to adapt to"}

# SSG's share of all pairs leaves a small target too few for any cluster.
LEAST_NEIGHBOURS = 20


class Clustering(Settings):
    share: InnerShare = 1.6e-3
    """SSG's rho: eps is the mean of this share of the smallest distances in the first round."""
    eps: InnerShare | None = None
    """DBSCAN's radius, in Jaccard distance. None takes it from `share`."""
    k1: Count = 20
    """The k-reciprocal neighbours of the Jaccard distance."""
    k2: Count = 6
    """The neighbours that query expansion averages in the Jaccard distance."""
    min_samples: Count = 4
    """DBSCAN's least number of images around a core point."""
    source_weight: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.1
    """SSG's λ: the weight, in a distance, of how unlike the source its two images are."""
    joint: bool = False
    """Whether the whole embedding is clustered once for all branches. SSG clusters each branch apart."""
    cameras: bool = False
    """Whether each camera's mean is taken off the features that are clustered. SSG ignores cameras."""


class Config(ReidSettings):
    RETUNED = (
        ReidSettings.RETUNED
        | {f"clustering.{name}" for name in ("eps", "source_weight", "joint", "cameras")}
        | {f"{stage}.{name}" for stage in ("source", "target") for name in ("steps", "drop_patches")}
        | {"target.rounds", "source_share"}
    )
    OVERRULED = MappingProxyType({"clustering.share": "clustering.eps"})

    source_share: Annotated[float, pydantic.Field(gt=0, le=1)] = 1.0
    """The source's batch and losses in an adaptation step, as a share of the target's. The batch is rounded
    up to whole people whose images the devices divide."""
    target: IdentitySchedule
    """The adaptation stage, on both domains."""
    clustering: Clustering = Clustering()
    """The clustering that gives the target its pseudo-labels."""


class GroupingStage(SourceStage):
    """Each step holds a labelled source batch and a pseudo-labelled target batch."""

    name, outcome = "target", "adapted"

    def __init__(self, config: Config, encoder: Encoder, source: Source, target: Target) -> None:
        super().__init__(config, config.target, encoder, source, len(target))
        self.target = self.home = target
        self.clustering = config.clustering
        self.source_share = config.source_share
        capacity = max(1, len(target) // config.clustering.min_samples)
        self.target_head = IdentityHead("target", capacity, config.loss, self.optimiser)

    def first_values(self, model: ReidModel) -> tuple[Tree, Tree, Tree]:
        return self.target_head.added(model, *super().first_values(model))

    def begin_round(self, index: int, state: StageState) -> Round:
        if index == 0:
            state = self.fitted(state, self.target)
        model = self.model(state)
        known = None
        if index == 0 or self.clustering.source_weight:
            source = embed(self.model(self.fitted(state, self.source)), self.source.on_devices)
            known = np.asarray(source.normalised) if self.clustering.source_weight else None
            if index == 0:
                state = self.source_head.restarted(state, model, source.features, self.source_labels)
        radii = state.host.get("eps")
        target, host = pseudo_label(
            model, self.target, lambda features: self.cluster(np.asarray(features), known, radii)
        )
        host |= check(host["labels"], state.host)
        metrics = round_metrics(host["labels"], self.target.cameras, state.host)
        state = self.target_head.restarted(state, model, target.features, host["branch_labels"])
        return Round(state.updated(host=host), metrics)

    def cluster(self, target: Branches, source: Branches | None, radii: np.ndarray | None) -> HostState:
        """Each branch's labels, and each clustering's eps. `radii` are those of the round before."""
        settings = self.clustering.model_dump(exclude={"eps", "joint", "cameras"})
        settings["share"] = max(self.clustering.share, LEAST_NEIGHBOURS / len(target))
        views = self._views(target, self.target.cameras if self.clustering.cameras else None)
        known = [None] * len(views) if source is None else self._views(source)
        wanted = [self.clustering.eps] * len(views) if radii is None else radii.tolist()
        found, used = zip(
            *(ssg_labels(*each, **settings) for each in zip(views, known, wanted, strict=True)), strict=True
        )
        labels = np.broadcast_to(np.stack(found, axis=1), target.shape[:2])
        # An image that any branch calls noise sits the round out.
        labels = np.where((labels >= 0).all(axis=1, keepdims=True), labels, -1)
        labels = np.stack([renumbered(own, self.target_head.capacity) for own in labels.T], axis=1)
        leading = np.where((labels >= 0).all(axis=1), labels[:, 0], -1)
        return {"labels": leading, "branch_labels": labels, "eps": np.array(used, np.float32)}

    def _views(self, features: Branches, cameras: np.ndarray | None = None) -> list[np.ndarray]:
        """What is clustered: each branch, or the embedding that retrieval makes of them all (Eq. 1)."""
        branches = list(features.swapaxes(0, 1))
        if cameras is not None:
            branches = [own - camera_means(own, cameras)[cameras] for own in branches]
        if not self.clustering.joint:
            return branches
        weights = self.encoder.architecture.branch_weights
        parts = [unit_length(own) * math.sqrt(weight) for own, weight in zip(branches, weights, strict=True)]
        return [np.hstack(parts)]

    def streams(self, host: HostState, seed: Seed) -> Mapping[str, BatchStream]:
        target = self.identity_stream(self.target, host["labels"], (*seed, 1), labels=host["branch_labels"])
        each = self.schedule.images
        unit = math.lcm(each, jax.device_count()) // each
        people = unit * math.ceil(max(2, self.source_share * self.schedule.people) / unit)
        sampler = by_identity(self.source.people, self.source.cameras, people, each, (*seed, 0))
        return {"source": super().streams(host, seed)["source"]._replace(sampler=sampler), "target": target}

    def step(
        self, state: TrainState, constants: Tree, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        def objective(params: Tree) -> tuple[Metrics, Tree]:
            (source, target), seen = self.features(
                params["encoder"], state, key, batch["source"]["images"], batch["target"]["images"]
            )
            source_losses, source_changes = self.identity_losses(
                self.source_head, params, seen, constants, source, batch
            )
            target_losses, target_changes = self.identity_losses(
                self.target_head, params, seen, constants, target, batch
            )
            source_losses = {name: self.source_share * loss for name, loss in source_losses.items()}
            # The target's changes come last, so the necks keep its statistics.
            return source_losses | target_losses, source_changes | target_changes

        return self.optimiser.descend(state, objective)


def stages(config: Config, model: ReidModel, source: Source, target: Target) -> list[Stage]:
    return [
        SourceStage(config, config.source, model.encoder, source),
        GroupingStage(config, model.encoder, source, target),
    ]
