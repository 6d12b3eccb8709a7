"""The default recipe: camera-aware clustering, and contrast against each cluster's proxy in each camera."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax import parallel
from reidjax.data.domains import Source, Target
from reidjax.data.sampling import BatchStream, Seed
from reidjax.reid.config import IdentitySchedule, ReidSettings
from reidjax.reid.encoder import Encoder
from reidjax.reid.encoder_stage import EncoderStage
from reidjax.reid.losses.contrast import proxy_losses, refreshed
from reidjax.reid.methods.supervised import SourceStage
from reidjax.reid.model import ReidModel
from reidjax.reid.pseudo_labelling import Branches, pseudo_label, renumbered
from reidjax.retrieval.centroids import label_sums
from reidjax.retrieval.clustering import pseudo_labels
from reidjax.settings import Count, InnerShare, Positive, Settings, Share, Weight
from reidjax.training.stage import Batch, Round, Stage
from reidjax.training.state import HostState, Metrics, StageState, TrainState, Tree
from reidjax.vectors import unit_length

NEEDS = {"target": "the crops to adapt to"}


class Clustering(Settings):
    eps: InnerShare = 0.55
    tightening: Share = 0.2
    """The share by which eps falls from the first round to the last."""
    k1: Count = 30
    k2: Count = 6
    min_samples: Count = 4
    cameras: bool = True
    """Whether the target's cameras are used, where it has them."""


class Contrast(Settings):
    temperature: Positive = 0.05
    momentum: Share = 0.2
    within_camera: Weight = 1.0
    """The weight of the loss among the proxies of an image's own camera."""


class Config(ReidSettings):
    target: IdentitySchedule
    clustering: Clustering = Clustering()
    contrast: Contrast = Contrast()


class ContrastStage(EncoderStage):
    """A proxy is the mean feature of one cluster in one camera. Without cameras this is cluster contrast."""

    name, outcome = "target", "adapted"

    def __init__(self, config: Config, encoder: Encoder, target: Target) -> None:
        super().__init__(config, config.target, encoder, len(target))
        self.clustering, self.contrast = config.clustering, config.contrast
        self.target = (
            target if config.clustering.cameras else replace(target, cameras=np.zeros_like(target.cameras))
        )
        # A slot costs time at every step, and a cluster has several images in most of its cameras.
        self.capacity = len(target) // 2 + 1

    def first_values(self, model: ReidModel) -> tuple[Tree, Tree, Tree]:
        params, buffers, constants = super().first_values(model)
        outliers = np.full(len(self.target), -1, np.int32)
        features = np.zeros((len(self.target), *self.encoder.feature_shape), np.float32)
        memory, owners = self._memory(features, outliers, outliers)
        return params, buffers | memory, constants | owners

    def begin_round(self, index: int, state: StageState) -> Round:
        settings, cameras = self.clustering, self.target.cameras

        def cluster(features: Branches) -> HostState:
            eps = settings.eps * (1 - settings.tightening * index / self.rounds)
            joined = unit_length(features).reshape(len(features), -1)
            labels = pseudo_labels(joined, cameras, eps, settings.k1, settings.k2, settings.min_samples)
            return {"labels": labels.astype(np.int32)}

        embedded, host, metrics = pseudo_label(self.model(state), self.target, cluster, state.host)
        labels = host["labels"]
        proxies = renumbered(np.where(labels >= 0, labels * (cameras.max() + 1) + cameras, -1), self.capacity)
        memory, owners = self._memory(unit_length(embedded.normalised), labels, proxies)
        return Round(state.updated(memory, owners, host | {"proxies": proxies}), metrics)

    def _memory(
        self,
        features: Float[np.ndarray, "n branches d"],
        labels: Int[np.ndarray, " n"],
        proxies: Int[np.ndarray, " n"],
    ) -> tuple[Tree, Tree]:
        """The proxies' features, and their clusters and cameras. Unused slots have cluster and camera -1."""
        means, used = np.zeros((self.capacity, *features.shape[1:]), np.float32), proxies >= 0
        sums = label_sums(features.reshape(len(features), -1), proxies)
        means[: len(sums)] = unit_length(sums.reshape(len(sums), *features.shape[1:]))
        owners = np.full((2, self.capacity), -1, np.int32)
        owners[:, proxies[used]] = labels[used], self.target.cameras[used]
        return (
            {"proxies": {"features": means.swapaxes(0, 1)}},
            {"proxies": {"clusters": owners[0], "cameras": owners[1]}},
        )

    def streams(self, host: HostState, seed: Seed) -> Mapping[str, BatchStream]:
        labels = np.where(host["proxies"] >= 0, host["labels"], -1)
        return {"target": self.identity_stream(self.target, labels, seed, proxies=host["proxies"])}

    def step(
        self, state: TrainState, constants: Tree, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        settings, own = self.contrast, parallel.gather(batch["target"]["proxies"])
        memory = state.buffers["proxies"] | constants["proxies"]

        def branch(features: Array, proxies: Array) -> tuple[Array, Array, Array]:
            losses = proxy_losses(
                features, own, proxies, memory["clusters"], memory["cameras"], settings.temperature
            )
            return *losses, refreshed(proxies, features, own, settings.momentum)

        def objective(params: Tree) -> tuple[Metrics, Tree]:
            [features] = self.features(params["encoder"], key, batch["target"]["images"])
            necked, statistics = self.neck(params["encoder"], state, features)
            across, within, moved = jax.vmap(branch, (1, 0))(unit_length(necked), memory["features"])
            losses = {
                "across_cameras_loss": across.mean(),
                "within_camera_loss": settings.within_camera * within.mean(),
            }
            return losses, statistics | {"proxies": {"features": moved}}

        return self.optimiser.descend(state, objective)


def stages(config: Config, model: ReidModel, source: Source | None, target: Target) -> list[Stage]:
    first: list[Stage] = [SourceStage(config, config.source, model.encoder, source)] if source else []
    return [*first, ContrastStage(config, model.encoder, target)]
