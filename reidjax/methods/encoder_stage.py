"""What all stages that train the ReID encoder have in common."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reidjax import parallel
from reidjax.data.augment import augment
from reidjax.data.domains import Target
from reidjax.data.pipeline import BatchStream
from reidjax.data.sampling import Seed, by_identity
from reidjax.inference.model import Model
from reidjax.models.encoder import Encoder
from reidjax.models.vit import Noise
from reidjax.training.config import IdentitySchedule, ReidSettings
from reidjax.training.optimiser import Optimiser, State


class EncoderStage:
    """Only the encoder is split over devices. Its features are gathered, and every device then works out
    the necks and losses of the whole batch, so that nothing depends on how many devices there are.
    """

    def __init__(
        self, config: ReidSettings, schedule: IdentitySchedule, encoder: Encoder, images: int
    ) -> None:
        self.encoder, self.schedule = encoder, schedule
        self.rounds, self.steps = schedule.rounds, schedule.round_steps(images)
        rate = schedule.rate * (images / max(images, schedule.full_rate_images)) ** 2
        self.optimiser = Optimiser(
            schedule.model_copy(update={"rate": rate}), self.rounds * self.steps, schedule.layer_decay
        )
        self._run = config

    def first_state(self, model: Model) -> State:
        state = {"batch_stats": model.variables["batch_stats"]}
        return self.optimiser.restarted(state, encoder=model.variables["params"])

    def model(self, state: State) -> Model:
        return Model(
            self.encoder, {"params": state["params"]["encoder"], "batch_stats": state["batch_stats"]}
        )

    def identity_stream(
        self, data: Target, identities: np.ndarray, seed: Seed, **columns: np.ndarray
    ) -> BatchStream:
        """P×K batches of `data`, with these columns beside the images."""
        sampler = by_identity(identities, data.cameras, self.schedule.people, self.schedule.images, seed)
        return BatchStream(sampler, {"images": data.pixels, **columns})

    def features(self, params: Any, key: Array, *images: Array) -> list[Float[Array, "batch branches d"]]:
        """The features, before the neck, of each global batch of which this device holds `images`."""
        keys = [
            parallel.example_keys(jax.random.fold_in(key, index), len(each))
            for index, each in enumerate(images)
        ]
        augment_keys, noise_keys = jnp.unstack(jax.vmap(jax.random.split)(jnp.concatenate(keys)), axis=1)
        views = augment(jnp.concatenate(images), augment_keys, self._run.augment)
        noise = Noise(noise_keys, self._run.model.drop_path)
        features: Any = self.encoder.apply({"params": params}, views, noise, method="features")
        return parallel.gather(jnp.split(features, np.cumsum([len(each) for each in images])[:-1]))

    def neck(
        self, params: Any, state: State, features: Array
    ) -> tuple[Float[Array, "batch branches d"], State]:
        """`features` normalised by their own statistics, and the change to the running statistics."""
        variables = {"params": params, "batch_stats": state["batch_stats"]}
        necked, changes = self.encoder.apply(
            variables, features, train=True, method="neck", mutable=["batch_stats"]
        )
        return necked, dict(changes)
