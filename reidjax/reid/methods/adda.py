"""Adversarial discriminative domain adaptation (Tzeng et al., 2017), a baseline of Dong and Samonte's."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from reidjax.data.domains import Source, Target
from reidjax.data.sampling import BatchStream, Seed, shuffled
from reidjax.reid.config import IdentitySchedule, ReidSettings
from reidjax.reid.encoder import Encoder
from reidjax.reid.encoder_stage import EncoderStage
from reidjax.reid.losses.alignment import adda_losses
from reidjax.reid.methods import adversarial
from reidjax.reid.methods.supervised import SourceStage
from reidjax.reid.model import ReidModel
from reidjax.settings import Share
from reidjax.training.stage import Batch, Stage
from reidjax.training.state import HostState, Metrics, TrainState, Tree

NEEDS = adversarial.NEEDS


class Config(ReidSettings):
    target: IdentitySchedule
    """The adaptation stage, on both domains."""
    encoder_rate: Share = 0.05
    """The target encoder's share of the learning rate. No identity loss holds it in place."""


class AddaStage(EncoderStage):
    """The source's encoder is frozen, and the target's copy learns to pass for it."""

    name, outcome = "target", "adapted"

    def __init__(self, config: Config, encoder: Encoder, source: Source, target: Target) -> None:
        shares = {"encoder": config.encoder_rate, "discriminator": 1.0}
        super().__init__(config, config.target, encoder, len(target), shares)
        self.domains: dict[str, Source | Target] = {"source": source, "target": target}
        self.home = target

    def first_values(self, model: ReidModel) -> tuple[Tree, Tree, Tree]:
        params, buffers, constants = super().first_values(model)
        first = adversarial.Discriminator().init(
            jax.random.key(self.config.seed), jnp.zeros(model.dimensions)
        )
        return params | {"discriminator": first}, buffers, constants | {"frozen": params["encoder"]}

    def streams(self, host: HostState, seed: Seed) -> Mapping[str, BatchStream]:
        return {
            name: BatchStream(
                shuffled(len(own), self.schedule.batch, (*seed, index)), {"images": own.on_devices}
            )
            for index, (name, own) in enumerate(self.domains.items())
        }

    def step(
        self, state: TrainState, constants: Tree, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        def embedded(params: Tree, key: Array, domain: str) -> tuple[Array, Tree]:
            [features], seen = self.features(params, state, key, batch[domain]["images"])
            # Both domains keep the source's scales, as they do in `adversarial`.
            necked, statistics = self.neck(constants["frozen"], seen, features)
            return jax.lax.collapse(necked, 1), statistics

        source_key, target_key = jax.random.split(key)
        source, _ = embedded(constants["frozen"], source_key, "source")

        def objective(params: Tree) -> tuple[Metrics, Tree]:
            target, statistics = embedded(params["encoder"], target_key, "target")
            losses = adda_losses(adversarial.Discriminator().apply, params["discriminator"], source, target)
            return dict(zip(("domain", "mapping"), losses, strict=True)), statistics

        return self.optimiser.descend(state, objective)


def stages(config: Config, model: ReidModel, source: Source, target: Target) -> list[Stage]:
    return [
        SourceStage(config, config.source, model.encoder, source),
        AddaStage(config, model.encoder, source, target),
    ]
