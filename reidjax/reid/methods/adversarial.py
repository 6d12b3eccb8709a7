"""Self-supervised adversarial adaptation (Dong and Samonte, 2024, section 3)."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from reidjax import parallel
from reidjax.backbones.protocol import Domains
from reidjax.data.domains import Source, Target
from reidjax.data.sampling import BatchStream, Seed, shuffled
from reidjax.errors import UserError
from reidjax.nn.reversal import reversal_ramp, reverse_gradient
from reidjax.reid.augmentation import rotated_squares
from reidjax.reid.config import IdentitySchedule, ReidSettings
from reidjax.reid.encoder import Encoder
from reidjax.reid.losses.alignment import coral, domain_loss, multi_kernel_mmd
from reidjax.reid.methods.supervised import SourceStage
from reidjax.reid.model import ReidModel
from reidjax.settings import Settings, Weight
from reidjax.training.stage import Batch, Stage
from reidjax.training.state import HostState, Metrics, TrainState, Tree

NEEDS = {"source": "a data set with person labels", "target": "the crops to adapt to"}


class Alignment(Settings):
    """The weights of Eq. 20. A term whose weight is 0 is not computed."""

    reversal: Weight = 0.03
    """The coefficient that gradient reversal rises to."""
    mixing: Weight = 1.0
    """The weight α of mixed features in the discriminator's loss."""
    rotation: Weight = 0.1
    """The weight of the self-supervised rotation loss."""
    mmd: Weight = 0.0
    """The weight of DAN's multi-kernel MMD loss, to use in place of the discriminator."""
    coral: Weight = 0.0
    """The weight of the CORAL loss, to use in place of the discriminator."""
    cameras: Weight = 0.0
    """The coefficient that gradient reversal rises to before a discriminator of the target's cameras."""


class Config(ReidSettings):
    target: IdentitySchedule
    """The adaptation stage, on both domains."""
    alignment: Alignment = Alignment()
    """The weights of the domain alignment losses. A term whose weight is 0 is not computed."""


class Discriminator(nn.Module):
    """The logit that a feature comes from the source, or one for each of some `cameras`."""

    hidden: int = 256
    cameras: int | None = None

    @nn.compact
    def __call__(self, features: Float[Array, "... d"]) -> Float[Array, "..."]:
        for _ in range(2):
            features = nn.relu(nn.Dense(self.hidden)(features))
        logits = nn.Dense(self.cameras or 1)(features)
        return logits if self.cameras else logits[..., 0]


def alignment_losses(
    weights: Alignment, discriminator: Any, source: Array, target: Array, progress: Array, key: Array
) -> Metrics:
    """The terms that compare the two domains' features, given the discriminator's variables."""
    losses = {}
    if weights.mmd:
        losses["mmd"] = weights.mmd * multi_kernel_mmd(source, target)
    if weights.coral:
        losses["coral"] = weights.coral * coral(source, target)
    if weights.reversal:
        strength = weights.reversal * reversal_ramp(progress)

        def discriminate(features: Array) -> Any:
            return Discriminator().apply(discriminator, reverse_gradient(features, strength))

        losses["domain"] = domain_loss(
            discriminate, source, target, jax.random.uniform(key, (len(source),)), weights.mixing
        )
    return losses


class AdversarialStage(SourceStage):
    """Each step holds a labelled source batch, and as many target images at random."""

    name, outcome = "target", "adapted"

    def __init__(self, config: Config, encoder: Encoder, source: Source, target: Target) -> None:
        super().__init__(config, config.target, encoder, source, len(target))
        if config.alignment.cameras and self.rounds and not target.cameras.any():
            raise UserError(
                "'alignment.cameras' needs a target with two cameras or more. Give them with "
                "--target-folders, --target-pattern or a manifest, or set it to 0."
            )
        self.target = self.home = target
        self.alignment, self.seed = config.alignment, config.seed
        self.rotation_head = nn.Dense(4)
        self.camera_head = Discriminator(cameras=int(target.cameras.max()) + 1)

    def first_values(self, model: ReidModel) -> tuple[Tree, Tree, Tree]:
        params, buffers, constants = super().first_values(model)
        keys = jax.random.split(jax.random.key(self.seed))
        heads = {
            "discriminator": Discriminator().init(keys[0], jnp.zeros(model.dimensions)),
            "rotation": self.rotation_head.init(keys[1], jnp.zeros(self.encoder.backbone.width)),
        }
        if self.alignment.cameras:
            heads["cameras"] = self.camera_head.init(
                jax.random.fold_in(keys[0], 1), jnp.zeros(model.dimensions)
            )
        return params | heads, buffers, constants

    def streams(self, host: HostState, seed: Seed) -> Mapping[str, BatchStream]:
        sampler = shuffled(len(self.target), self.schedule.batch, (*seed, 1))
        columns = {"images": self.target.on_devices, "cameras": self.target.cameras}
        return {**super().streams(host, seed), "target": BatchStream(sampler, columns)}

    def step(
        self, state: TrainState, constants: Tree, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        images = batch["source"]["images"], batch["target"]["images"]
        feature_key, mixing_key, rotation_key = jax.random.split(key, 3)

        def objective(params: Tree) -> tuple[Metrics, Tree]:
            (source, target), seen = self.features(params["encoder"], state, feature_key, *images)
            losses, changes = self.identity_losses(self.source_head, params, seen, constants, source, batch)
            # The necks' scales stay out of the contest, or they could win it by shrinking to nothing.
            necks = jax.lax.stop_gradient(params["encoder"])
            (source, _), (target, target_statistics) = (
                self.neck(necks, seen, each) for each in (source, target)
            )
            progress = state.step / (self.rounds * self.steps)
            source, target = jax.lax.collapse(source, 1), jax.lax.collapse(target, 1)
            losses |= alignment_losses(
                self.alignment, params["discriminator"], source, target, progress, mixing_key
            )
            if self.alignment.cameras:
                cameras = parallel.gather(batch["target"]["cameras"])
                losses["cameras"] = self.camera_loss(params["cameras"], target, cameras, progress)
            if self.alignment.rotation:
                losses["rotation"] = self.alignment.rotation * self.rotation_loss(
                    params, images, rotation_key
                )
            return losses, changes | target_statistics

        return self.optimiser.descend(state, objective)

    def camera_loss(self, variables: Tree, features: Array, cameras: Array, progress: Array) -> Array:
        """Section 3.3's contest, with each of the target's cameras as a domain."""
        reversed_features = reverse_gradient(features, self.alignment.cameras * reversal_ramp(progress))
        logits: Any = self.camera_head.apply(variables, reversed_features)
        return optax.softmax_cross_entropy_with_integer_labels(logits, cameras).mean()

    def rotation_loss(self, params: Tree, images: tuple[Array, ...], key: Array) -> Array:
        """Eqs. 17 and 18: the sum of both domains' mean cross-entropy over the four turns."""
        keys = [parallel.example_keys(own, len(images[0])) for own in jax.random.split(key)]
        squares, quarters = rotated_squares(jnp.concatenate(images), jnp.concatenate(keys))
        domains = Domains(tuple(map(len, images)))
        features = self.encoder.apply(
            {"params": params["encoder"]}, squares, domains=domains, method="window_features"
        )
        logits: Any = self.rotation_head.apply(params["rotation"], features)
        return (
            len(images)
            * parallel.gather(optax.softmax_cross_entropy_with_integer_labels(logits, quarters)).mean()
        )


def stages(config: Config, model: ReidModel, source: Source, target: Target) -> list[Stage]:
    return [
        SourceStage(config, config.source, model.encoder, source),
        AdversarialStage(config, model.encoder, source, target),
    ]
