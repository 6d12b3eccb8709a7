"""Training on labels alone. It is also the first stage of every other method."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Array

from reidjax import parallel
from reidjax.data.domains import Source
from reidjax.data.pipeline import BatchStream
from reidjax.data.sampling import Seed
from reidjax.inference.model import Model
from reidjax.methods.encoder_stage import EncoderStage
from reidjax.methods.identity_head import IdentityHead
from reidjax.models.encoder import Encoder
from reidjax.training.config import IdentitySchedule, ReidSettings
from reidjax.training.optimiser import Metrics, State
from reidjax.training.stage import Batch, Plan, Round, Stage

Config = ReidSettings
NEEDS = {"source": "a data set with person labels"}


class SourceStage(EncoderStage):
    """The STC loss on a labelled set. Stages that keep source batches build on it."""

    name, outcome = "source", "source only"

    def __init__(
        self,
        config: ReidSettings,
        schedule: IdentitySchedule,
        encoder: Encoder,
        source: Source,
        images: int | None = None,
    ) -> None:
        super().__init__(config, schedule, encoder, images or len(source))
        self.source = source
        self.source_head = IdentityHead("source", int(source.people.max()) + 1, config.loss, self.optimiser)
        self.source_labels = np.tile(source.people[:, None], len(encoder.architecture.branches))

    def first_state(self, model: Model) -> State:
        return self.source_head.blank(super().first_state(model), model)

    def begin_round(self, index: int, state: State, plan: Plan) -> Round:
        if index == 0:
            model = self.model(state)
            features = model.embed_together(self.source.pixels, before_neck=True)
            state = self.source_head.restarted(state, model, features, self.source_labels)
        return Round(state, plan, {})

    def streams(self, plan: Plan, seed: Seed) -> Mapping[str, BatchStream]:
        return {
            "source": self.identity_stream(
                self.source, self.source.people, (*seed, 0), labels=self.source_labels
            )
        }

    def step(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        def objective(params: State) -> tuple[Metrics, State]:
            [features] = self.features(params["encoder"], key, batch["source"]["images"])
            return self.identity_losses(self.source_head, params, state, features, batch)

        return self.optimiser.descend(state, objective)

    def identity_losses(
        self, head: IdentityHead, params: State, state: State, features: Array, batch: Batch
    ) -> tuple[Metrics, State]:
        """`head`'s losses on the stream of its name, and the changes to its centres and the necks."""
        necked, statistics = self.neck(params["encoder"], state, features)
        losses, centres = head.losses(
            params, state, features, necked, parallel.gather(batch[head.name]["labels"])
        )
        return losses, statistics | centres


def stages(config: Config, encoder: Encoder, source: Source, target: None) -> list[Stage]:
    stage = SourceStage(config, config.source, encoder, source)
    stage.outcome = "supervised"
    return [stage]
