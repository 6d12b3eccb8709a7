"""Trains the UNet on labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reidjax import parallel
from reidjax.data.sampling import BatchStream, Sampler, Seed, shuffled
from reidjax.keypoints.config import KeypointSettings
from reidjax.keypoints.domains import PoseCrops
from reidjax.keypoints.heatmaps import Heatmaps, gaussians
from reidjax.keypoints.losses import heatmap_divergence, heatmap_error
from reidjax.keypoints.model import KeypointModel
from reidjax.keypoints.networks.unet import STRIDE
from reidjax.keypoints.perturbation import Motion, Perturber
from reidjax.keypoints.skeletons import mirror_order
from reidjax.training.config import Schedule
from reidjax.training.optimiser import Optimiser
from reidjax.training.stage import Batch, Stage
from reidjax.training.state import HostState, Metrics, StageState, TrainState, Tree


class HeatmapStage(Stage):
    """Each step takes a batch from each of `data`."""

    name, outcome = "source", "source only"

    def __init__(
        self,
        config: KeypointSettings,
        schedule: Schedule,
        model: KeypointModel,
        data: Mapping[str, PoseCrops],
        adversaries: Mapping[str, float] | None = None,
    ) -> None:
        self.schedule, self.data, self._model, self._run = schedule, data, model, config
        self.rounds, self.steps = schedule.rounds, schedule.round_steps(max(map(len, data.values())))
        # Muon would make all joints learn at one speed.
        self.optimiser = Optimiser(
            schedule, self.rounds * self.steps, self._rate_scales, adversaries, adam_layers=("heatmaps",)
        )
        self.unet, self.generator = model.network.networks()
        self.perturber = Perturber(config.perturb, model.size, mirror_order(model.joints))
        encoder, frozen = self.unet.encoder, config.fine_tuning.frozen
        self._frozen = set[str]()
        if encoder and frozen:
            self._frozen = {unit.name for unit in encoder.first_stages(frozen).units()}

    def _rate_scales(self, params: Tree) -> Tree:
        def scale(path: tuple[Any, ...], _: Array) -> float:
            names = {each.key for each in path}
            if "resnet" not in names:
                return 1
            return 0 if names & self._frozen else self._run.fine_tuning.rate_share

        return jax.tree.map_with_path(scale, params)

    def first_state(self, model: KeypointModel) -> StageState:
        frozen = dict(model.variables["params"])
        return self.optimiser.start({"detector": frozen.pop("detector")}, {}, {"kept": frozen})

    def streams(self, host: HostState, seed: Seed) -> Mapping[str, BatchStream]:
        return {
            name: stream_of(people, self.schedule.batch, (*seed, index))
            for index, (name, people) in enumerate(self.data.items())
        }

    def step(
        self, state: TrainState, constants: Tree, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        views = {}
        for own, (name, columns) in zip(jax.random.split(key, len(batch)), batch.items(), strict=True):
            motion_keys, colour_keys = self.keys(own, columns, 2)
            motion = self.perturber.motion(motion_keys)
            images = self.translated(constants, name, self.perturber.images(motion, columns["images"]))
            views[name] = motion, self.perturber.recoloured(colour_keys, images)

        def objective(params: Tree) -> tuple[Metrics, Tree]:
            heatmaps = self.detect(params["detector"], *(images for _, images in views.values()))
            return {
                f"{name}_heatmaps": self.label_loss(found, motion, batch[name]["joints"])
                for found, (name, (motion, _)) in zip(heatmaps, views.items(), strict=True)
            }, {}

        return self.optimiser.descend(state, objective)

    def translated(self, constants: Tree, name: str, images: Array) -> Array:
        """The images of the stream `name`, as the UNet is to see them."""
        return images

    def model(self, state: StageState) -> KeypointModel:
        return self.published(**state.constants["kept"], detector=state.train.params["detector"])

    def published(self, **params: Any) -> KeypointModel:
        return replace(self._model, variables=self._model.variables | {"params": params})

    def keys(self, key: Array, columns: Mapping[str, Array], uses: int) -> list[Array]:
        """For each use, a key for each of this device's images."""
        return [parallel.example_keys(own, len(columns["images"])) for own in jax.random.split(key, uses)]

    def detect(self, params: Any, *images: Array) -> list[Heatmaps]:
        """The heatmaps of several batches of one size, from one pass."""
        if self._frozen:
            # As constants, these cost the backward pass nothing.
            first = self._model.variables["params"]["detector"]["resnet"]
            params = params | {"resnet": params["resnet"] | {name: first[name] for name in self._frozen}}
        variables = {name: each["detector"] for name, each in self._model.variables.items()}
        heatmaps: Any = self.unet.apply(variables | {"params": params}, jnp.concatenate(images), True)
        return jnp.split(heatmaps, len(images))

    def target_heatmaps(self, joints: Float[Array, "n joints 3"]) -> Heatmaps:
        height, width = self._model.size
        return gaussians(
            joints[..., :2], (height // STRIDE, width // STRIDE), STRIDE, self._run.sigma * height
        )

    def label_loss(self, heatmaps: Heatmaps, motion: Motion, joints: Float[Array, "n joints 3"]) -> Array:
        """Eq. 8, for images that were moved by `motion`."""
        moved = self.perturber.joints(motion, joints)
        return self.heatmap_loss(heatmaps, self.target_heatmaps(moved), moved[:, None, None, :, 2])

    def heatmap_loss(self, heatmaps: Heatmaps, wanted: Heatmaps, mask: Array) -> Array:
        if self.unet.area:
            return batch_mean(heatmap_divergence(heatmaps, wanted, mask)) / self.unet.area
        return batch_mean(heatmap_error(heatmaps, wanted, mask))


def stream_of(people: PoseCrops, batch: int, seed: Seed) -> BatchStream:
    sampler = (
        shuffled(len(people), batch, seed)
        if people.weights is None
        else _weighted(people.weights, batch, seed)
    )
    return BatchStream(
        sampler, {"images": people.on_devices} | ({} if people.labels is None else {"joints": people.labels})
    )


def _weighted(weights: Float[np.ndarray, " n"], batch: int, seed: Seed) -> Sampler:
    """Shuffles a list that has each row as often as its weight says."""
    rows = np.repeat(np.arange(len(weights)), np.rint(weights).astype(int))
    places = shuffled(len(rows), batch, seed)
    return lambda step: rows[places(step)]


def batch_mean(losses: Float[Array, " n"]) -> Array:
    """Over the global batch."""
    return parallel.gather(losses).mean()
