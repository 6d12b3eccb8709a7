"""Training on labels alone. It is also the first stage of every other method."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Array

from reidjax import parallel
from reidjax.data.domains import Source
from reidjax.data.sampling import BatchStream, Seed
from reidjax.reid.config import IdentitySchedule, ReidSettings
from reidjax.reid.encoder import Encoder
from reidjax.reid.encoder_stage import EncoderStage
from reidjax.reid.identity_head import IdentityHead
from reidjax.reid.model import ReidModel
from reidjax.training.stage import Batch, Round, Stage
from reidjax.training.state import HostState, Metrics, StageState, TrainState, Tree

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
        self.source = self.home = source
        self.source_head = IdentityHead("source", int(source.people.max()) + 1, config.loss, self.optimiser)
        self.source_labels = np.tile(source.people[:, None], len(encoder.architecture.branches))

    def first_values(self, model: ReidModel) -> tuple[Tree, Tree, Tree]:
        return self.source_head.added(model, *super().first_values(model))

    def begin_round(self, index: int, state: StageState) -> Round:
        state = super().begin_round(index, state).state
        if index == 0:
            model = self.model(state if self.home is self.source else self.fitted(state, self.source))
            features = model.embed_together(self.source.on_devices, before_neck=True)
            state = self.source_head.restarted(state, model, features, self.source_labels)
        return Round(state)

    def streams(self, host: HostState, seed: Seed) -> Mapping[str, BatchStream]:
        return {
            "source": self.identity_stream(
                self.source, self.source.people, (*seed, 0), labels=self.source_labels
            )
        }

    def step(
        self, state: TrainState, constants: Tree, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        def objective(params: Tree) -> tuple[Metrics, Tree]:
            [features], seen = self.features(params["encoder"], state, key, batch["source"]["images"])
            return self.identity_losses(self.source_head, params, seen, constants, features, batch)

        return self.optimiser.descend(state, objective)

    def identity_losses(
        self,
        head: IdentityHead,
        params: Tree,
        state: TrainState,
        constants: Tree,
        features: Array,
        batch: Batch,
    ) -> tuple[Metrics, Tree]:
        """`head`'s losses on the stream of its name, and the changes to its centres and the necks."""
        necked, statistics = self.neck(params["encoder"], state, features)
        losses, centres = head.losses(
            params, state, constants, features, necked, parallel.gather(batch[head.name]["labels"])
        )
        return losses, statistics | centres


def stages(config: Config, model: ReidModel, source: Source, target: None) -> list[Stage]:
    stage = SourceStage(config, config.source, model.encoder, source)
    stage.outcome = "supervised"
    return [stage]
