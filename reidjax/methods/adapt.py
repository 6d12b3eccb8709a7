"""The default recipe: camera-aware clustering, and contrast against each cluster's proxy in each camera."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax import parallel
from reidjax.data.domains import Source, Target
from reidjax.data.pipeline import BatchStream
from reidjax.data.sampling import Seed
from reidjax.inference.model import Model
from reidjax.losses.contrast import proxy_losses, refreshed
from reidjax.methods import health
from reidjax.methods.encoder_stage import EncoderStage
from reidjax.methods.supervised import SourceStage
from reidjax.models.encoder import Encoder, unit_length
from reidjax.retrieval.clustering import label_sums, pseudo_labels
from reidjax.retrieval.inputs import unit
from reidjax.settings import Count, InnerShare, Positive, Settings, Share, Weight
from reidjax.training.config import IdentitySchedule, ReidSettings
from reidjax.training.optimiser import Metrics, State
from reidjax.training.stage import Batch, Plan, Round, Stage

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

    def first_state(self, model: Model) -> State:
        outliers = np.full(len(self.target), -1, np.int32)
        features = np.zeros((len(self.target), *self.encoder.feature_shape), np.float32)
        return super().first_state(model) | {"proxies": self._memory(features, outliers, outliers)}

    def begin_round(self, index: int, state: State, plan: Plan) -> Round:
        model, settings = self.model(state), self.clustering
        features = model.embed_together(self.target.pixels, before_neck=True)
        features = unit(model.calibrated(features).necked(features))
        labels = np.zeros(len(features), np.int32)
        if parallel.is_primary():
            eps = settings.eps * (1 - settings.tightening * index / self.rounds)
            joined = features.reshape(len(features), -1)
            labels[:] = pseudo_labels(
                joined, self.target.cameras, eps, settings.k1, settings.k2, settings.min_samples
            )
        labels = parallel.from_primary(labels)
        plan, signs = health.examine(labels, self.target.cameras, plan)
        views = np.where(labels >= 0, labels * (self.target.cameras.max() + 1) + self.target.cameras, -1)
        proxies = health.renumbered(views, self.capacity)
        return Round(
            state | {"proxies": self._memory(features, labels, proxies)}, plan | {"proxies": proxies}, signs
        )

    def _memory(
        self,
        features: Float[np.ndarray, "n branches d"],
        labels: Int[np.ndarray, " n"],
        proxies: Int[np.ndarray, " n"],
    ) -> State:
        """Each proxy's features, cluster and camera. Unused slots have cluster and camera -1."""
        means, used = np.zeros((self.capacity, *features.shape[1:]), np.float32), proxies >= 0
        sums = label_sums(features.reshape(len(features), -1), proxies)
        means[: len(sums)] = unit(sums.reshape(len(sums), *features.shape[1:]))
        owners = np.full((2, self.capacity), -1, np.int32)
        owners[:, proxies[used]] = labels[used], self.target.cameras[used]
        return {"features": means.swapaxes(0, 1), "clusters": owners[0], "cameras": owners[1]}

    def streams(self, plan: Plan, seed: Seed) -> Mapping[str, BatchStream]:
        labels = np.where(plan["proxies"] >= 0, plan["labels"], -1)
        return {"target": self.identity_stream(self.target, labels, seed, proxies=plan["proxies"])}

    def step(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        settings, memory, own = self.contrast, state["proxies"], parallel.gather(batch["target"]["proxies"])

        def branch(features: Array, proxies: Array) -> tuple[Array, Array, Array]:
            losses = proxy_losses(
                features, own, proxies, memory["clusters"], memory["cameras"], settings.temperature
            )
            return *losses, refreshed(proxies, features, own, settings.momentum)

        def objective(params: State) -> tuple[Metrics, State]:
            [features] = self.features(params["encoder"], key, batch["target"]["images"])
            necked, statistics = self.neck(params["encoder"], state, features)
            across, within, moved = jax.vmap(branch, (1, 0))(unit_length(necked), memory["features"])
            losses = {
                "across_cameras_loss": across.mean(),
                "within_camera_loss": settings.within_camera * within.mean(),
            }
            return losses, statistics | {"proxies": memory | {"features": moved}}

        return self.optimiser.descend(state, objective)


def stages(config: Config, encoder: Encoder, source: Source | None, target: Target) -> list[Stage]:
    first: list[Stage] = [SourceStage(config, config.source, encoder, source)] if source else []
    return [*first, ContrastStage(config, encoder, target)]
