"""What all stages that train the ReID encoder have in common."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reidjax import parallel
from reidjax.backbones.protocol import Domains, DropPath
from reidjax.data.domains import Images, Source, Target
from reidjax.data.sampling import BatchStream, Seed, by_identity
from reidjax.reid.adabn import with_batch_statistics
from reidjax.reid.augmentation import augment
from reidjax.reid.config import IdentitySchedule, ReidSettings
from reidjax.reid.encoder import Encoder
from reidjax.reid.model import ReidModel
from reidjax.training.optimiser import Optimiser
from reidjax.training.stage import Round, Stage
from reidjax.training.state import StageState, TrainState, Tree


class EncoderStage(Stage):
    """Only the encoder is split over devices. Its features are gathered, and every device then works out
    the necks and losses of the whole batch, so that nothing depends on how many devices there are.
    """

    schedule: IdentitySchedule
    home: Source | Target | None = None
    """The domain whose statistics the model keeps."""

    def __init__(
        self,
        config: ReidSettings,
        schedule: IdentitySchedule,
        encoder: Encoder,
        images: int,
        adversaries: Mapping[str, float] | None = None,
    ) -> None:
        self.encoder, self.schedule = encoder, schedule
        self.rounds, self.steps = schedule.rounds, schedule.round_steps(images)
        rate = schedule.rate * (images / max(images, schedule.full_rate_images or 0)) ** 2
        self.optimiser = Optimiser(
            schedule.model_copy(update={"rate": rate}),
            self.rounds * self.steps,
            self._layer_decay,
            adversaries,
        )
        self.config = config

    def first_state(self, model: ReidModel) -> StageState:
        return self.optimiser.start(*self.first_values(model))

    def first_values(self, model: ReidModel) -> tuple[Tree, Tree, Tree]:
        """The parameters, the buffers and the constants."""
        return {"encoder": model.variables["params"]}, {"batch_stats": model.variables["batch_stats"]}, {}

    def model(self, state: StageState) -> ReidModel:
        params, buffers = state.train.params, state.train.buffers
        return ReidModel(self.encoder, {"params": params["encoder"], "batch_stats": buffers["batch_stats"]})

    def begin_round(self, index: int, state: StageState) -> Round:
        return Round(state if index or self.home is None else self.fitted(state, self.home))

    def fitted(self, state: StageState, domain: Images) -> StageState:
        """`state` with this domain's statistics in the backbone's batch norms, if it has any."""
        model = with_batch_statistics(self.model(state), domain.pixels)
        return state.updated({"batch_stats": model.variables["batch_stats"]})

    def finish(self, state: StageState) -> ReidModel:
        """Patch dropout skews the necks' running statistics, which would make this domain look new."""
        model = self.model(state)
        if self.home is None or not (self.schedule.drop_patches and self.rounds):
            return model
        return model.with_statistics(model.embed_together(self.home.on_devices, before_neck=True))

    def _layer_decay(self, params: Tree) -> Tree:
        """Each parameter's share of the learning rate."""
        scales, backbone = jax.tree.map(lambda _: 1.0, params), self.encoder.backbone
        above = backbone.blocks_above(params["encoder"][backbone.NAME])
        scales["encoder"][backbone.NAME] = jax.tree.map(
            lambda blocks: self.schedule.layer_decay**blocks, above
        )
        return scales

    def identity_stream(
        self, data: Source | Target, identities: np.ndarray, seed: Seed, **columns: np.ndarray
    ) -> BatchStream:
        """P×K batches of `data`, with these columns beside the images."""
        sampler = by_identity(identities, data.cameras, self.schedule.people, self.schedule.images, seed)
        return BatchStream(sampler, {"images": data.on_devices, **columns})

    def features(
        self, params: Any, state: TrainState, key: Array, *images: Array
    ) -> tuple[list[Float[Array, "batch branches d"]], TrainState]:
        """The features, before the neck, of each domain's global batch, of which this device holds `images`.

        Hand the returned state to `neck`: in it, the backbone's running statistics follow the last domain.
        """
        keys = [
            parallel.example_keys(jax.random.fold_in(key, index), len(each))
            for index, each in enumerate(images)
        ]
        augment_keys, path_keys = jnp.unstack(jax.vmap(jax.random.split)(jnp.concatenate(keys)), axis=1)
        views = augment(jnp.concatenate(images), augment_keys, self.config.augment)
        drop_path = DropPath(path_keys, self.config.model.drop_path, self.schedule.drop_patches)
        domains = Domains(tuple(map(len, images)))
        variables = {"params": params, "batch_stats": state.buffers["batch_stats"]}
        features, moved = self.encoder.apply(
            variables, views, drop_path, domains, method="features", mutable=["batch_stats"]
        )
        batches = parallel.gather(jnp.split(features, np.cumsum(domains.sizes)[:-1]))
        return batches, state.replace(buffers=state.buffers | dict(moved))

    def neck(
        self, params: Any, state: TrainState, features: Array
    ) -> tuple[Float[Array, "batch branches d"], Tree]:
        """`features` normalised by their own statistics, and the change to the running statistics."""
        variables = {"params": params, "batch_stats": state.buffers["batch_stats"]}
        necked, changes = self.encoder.apply(
            variables, features, train=True, method="neck", mutable=["batch_stats"]
        )
        return necked, dict(changes)
