"""Self-supervised adversarial adaptation (Dong and Samonte, 2024, section 3)."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from reidjax import parallel
from reidjax.data.augment import rotated_squares
from reidjax.data.domains import Source, Target
from reidjax.data.pipeline import BatchStream
from reidjax.data.sampling import Seed, shuffled
from reidjax.inference.model import Model
from reidjax.losses.domains import domain_loss, multi_kernel_mmd
from reidjax.methods.supervised import SourceStage
from reidjax.models.encoder import Encoder
from reidjax.models.heads import Discriminator
from reidjax.models.reversal import reversal_ramp, reverse_gradient
from reidjax.settings import Settings, Weight
from reidjax.training.config import IdentitySchedule, ReidSettings
from reidjax.training.optimiser import Metrics, State
from reidjax.training.stage import Batch, Plan, Stage

NEEDS = {"source": "a data set with person labels", "target": "the crops to adapt to"}


class Alignment(Settings):
    """The weights of Eq. 20. A term whose weight is 0 is not computed."""

    reversal: Weight = 0.03
    """The strength that gradient reversal rises to."""
    mixing: Weight = 1.0
    """The weight α of mixed features in the discriminator's loss."""
    rotation: Weight = 0.1
    mmd: Weight = 0.0
    """DAN's term, to use in place of the discriminator."""


class Config(ReidSettings):
    target: IdentitySchedule
    alignment: Alignment = Alignment()


def alignment_losses(
    weights: Alignment, discriminator: Any, source: Array, target: Array, progress: Array, key: Array
) -> Metrics:
    """The terms that compare the two domains' features, given the discriminator's variables."""
    losses = {}
    if weights.mmd:
        losses["mmd"] = weights.mmd * multi_kernel_mmd(source, target)
    if weights.reversal:
        strength = weights.reversal * reversal_ramp(progress)

        def judge(features: Array) -> Any:
            return Discriminator().apply(discriminator, reverse_gradient(features, strength))

        losses["domain"] = domain_loss(
            judge, source, target, jax.random.uniform(key, (len(source),)), weights.mixing
        )
    return losses


class AdversarialStage(SourceStage):
    """Each step holds a labelled source batch, and as many target images at random."""

    name, outcome = "target", "adapted"

    def __init__(self, config: Config, encoder: Encoder, source: Source, target: Target) -> None:
        super().__init__(config, config.target, encoder, source, len(target))
        self.target, self.alignment, self.seed = target, config.alignment, config.seed
        self.rotation_head = nn.Dense(4)

    def first_state(self, model: Model) -> State:
        branches, width = self.encoder.feature_shape
        keys = jax.random.split(jax.random.key(self.seed))
        return self.optimiser.restarted(
            super().first_state(model),
            discriminator=Discriminator().init(keys[0], jnp.zeros(branches * width)),
            rotation=self.rotation_head.init(keys[1], jnp.zeros(width)),
        )

    def streams(self, plan: Plan, seed: Seed) -> Mapping[str, BatchStream]:
        sampler = shuffled(len(self.target), self.schedule.batch, (*seed, 1))
        return {**super().streams(plan, seed), "target": BatchStream(sampler, {"images": self.target.pixels})}

    def step(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        images = batch["source"]["images"], batch["target"]["images"]
        feature_key, mixing_key, rotation_key = jax.random.split(key, 3)

        def objective(params: State) -> tuple[Metrics, State]:
            source, target = self.features(params["encoder"], feature_key, *images)
            losses, changes = self.identity_losses(self.source_head, params, state, source, batch)
            # The necks' scales stay out of the contest, or they could win it by shrinking to nothing.
            necks = jax.lax.stop_gradient(params["encoder"])
            (source, _), (target, target_statistics) = (
                self.neck(necks, state, each) for each in (source, target)
            )
            progress = state["step"] / (self.rounds * self.steps)
            losses |= alignment_losses(
                self.alignment,
                params["discriminator"],
                jax.lax.collapse(source, 1),
                jax.lax.collapse(target, 1),
                progress,
                mixing_key,
            )
            if self.alignment.rotation:
                losses["rotation"] = self.alignment.rotation * self.rotation_loss(
                    params, images, rotation_key
                )
            return losses, changes | target_statistics

        return self.optimiser.descend(state, objective)

    def rotation_loss(self, params: State, images: tuple[Array, ...], key: Array) -> Array:
        """Eqs. 17 and 18: the sum of both domains' mean cross-entropy over the four turns."""
        keys = [parallel.example_keys(own, len(images[0])) for own in jax.random.split(key)]
        squares, quarters = rotated_squares(jnp.concatenate(images), jnp.concatenate(keys))
        features = self.encoder.apply({"params": params["encoder"]}, squares, method="window_features")
        logits: Any = self.rotation_head.apply(params["rotation"], features)
        return (
            len(images)
            * parallel.gather(optax.softmax_cross_entropy_with_integer_labels(logits, quarters)).mean()
        )


def stages(config: Config, encoder: Encoder, source: Source, target: Target) -> list[Stage]:
    return [
        SourceStage(config, config.source, encoder, source),
        AdversarialStage(config, encoder, source, target),
    ]
