"""The default recipe: camera-aware clustering, contrast against per-camera proxies, and an EMA teacher."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from reidjax import parallel
from reidjax.data.domains import Source, Target
from reidjax.data.pipeline import BatchStream
from reidjax.data.sampling import Seed
from reidjax.inference.model import Model
from reidjax.losses.contrast import contrast, refreshed
from reidjax.losses.pairwise import products
from reidjax.methods import health
from reidjax.methods.encoder_stage import EncoderStage
from reidjax.methods.supervised import SourceStage
from reidjax.models.encoder import Encoder, unit_length
from reidjax.retrieval.clustering import label_sums, pseudo_labels
from reidjax.retrieval.inputs import unit
from reidjax.settings import Count, InnerShare, Natural, Positive, Settings, Share, Weight
from reidjax.training.config import RunSettings, Schedule
from reidjax.training.optimiser import Metrics, State
from reidjax.training.stage import Batch, Plan, Round, Stage

NEEDS = {"target": "the crops to adapt to"}


class Clustering(Settings):
    eps: InnerShare = 0.5
    final_eps: InnerShare | None = None
    k1: Count = 30
    k2: Count = 6
    min_samples: Count = 4
    cameras: bool = True
    """Whether clustering uses the cameras, where the data has them."""
    centre_only: bool = False


class Contrast(Settings):
    temperature: Positive = 0.05
    momentum: Share = 0.2
    clusters: Weight = 1.0
    across: Weight = 1.0
    within: Weight = 0.0
    online: Weight = 0.0
    online_cameras: Count = 3
    hard: bool = False
    by_proxy: bool = False


class Config(RunSettings):
    target: Schedule
    clustering: Clustering = Clustering()
    contrast: Contrast = Contrast()
    teacher: Share = 0.5
    """The teacher averages the student's weights over about this share of a round. 0 is the student itself."""


class ContrastStage(EncoderStage):
    name, outcome = "target", "adapted"

    def __init__(self, config: Config, encoder: Encoder, target: Target) -> None:
        super().__init__(config, config.target, encoder, len(target))
        self.config, self.target = config, target
        self.cameras = int(target.cameras.max()) + 1
        clusters = max(1, len(target) // config.clustering.min_samples)
        self.capacities = {"clusters": clusters, "proxies": min(len(target), clusters * self.cameras)}

    def first_state(self, model: Model) -> State:
        nothing = np.full(len(self.target), -1, np.int32)
        features = np.zeros((len(self.target), *self.encoder.feature_shape), np.float32)
        return (
            super().first_state(model)
            | {"teacher": model.variables}
            | self._memories(features, nothing, nothing)
        )

    def model(self, state: State) -> Model:
        return Model(self.encoder, state["teacher"])

    def begin_round(self, index: int, state: State, plan: Plan) -> Round:
        teacher, cameras, settings = self.model(state), self.target.cameras, self.config.clustering
        features = teacher.embed_together(self.target.pixels, before_neck=True)
        teacher = teacher.calibrated(features)
        features = unit(teacher.necked(features))
        labels = np.zeros(len(features), np.int32)
        if parallel.is_primary():
            eps = settings.eps + ((settings.final_eps or settings.eps) - settings.eps) * index / max(
                1, self.rounds - 1
            )
            flat = features.reshape(len(features), -1)
            if settings.centre_only:
                from reidjax.retrieval.clustering import without_camera_means

                flat = without_camera_means(flat, cameras)
            found = pseudo_labels(
                flat,
                cameras if settings.cameras and not settings.centre_only else None,
                eps,
                settings.k1,
                settings.k2,
                settings.min_samples,
            )
            labels = health.renumbered(found, self.capacities["clusters"])
        labels = parallel.from_primary(labels)
        plan, signs = health.examine(labels, cameras, plan, "clustering.eps")
        views = np.where(labels >= 0, labels.astype(np.int64) * self.cameras + cameras, -1)
        proxies = health.renumbered(views, self.capacities["proxies"])
        state = state | {"teacher": teacher.variables} | self._memories(features, labels, proxies)
        return Round(state, plan | {"proxies": proxies}, signs)

    def _memories(self, features: np.ndarray, labels: np.ndarray, proxies: np.ndarray) -> State:
        """Each cluster's and each proxy's mean feature, cluster and camera. Unused slots have cluster -1."""
        memories = {}
        for name, slots in (("clusters", labels), ("proxies", proxies)):
            means = np.zeros((self.capacities[name], *features.shape[1:]), np.float32)
            means[: slots.max() + 1] = label_sums(features.reshape(len(features), -1), slots).reshape(
                -1, *features.shape[1:]
            )
            owners = np.full((2, len(means)), -1, np.int32)
            used = slots >= 0
            owners[:, slots[used]] = labels[used], self.target.cameras[used]
            memories[name] = {
                "features": unit(means).swapaxes(0, 1),
                "cluster": owners[0],
                "camera": owners[1],
            }
        return memories

    def streams(self, plan: Plan, seed: Seed) -> Mapping[str, BatchStream]:
        by = plan["proxies"] if self.config.contrast.by_proxy else plan["labels"]
        return {
            "target": self.identity_stream(
                self.target, by, seed, clusters=plan["labels"], proxies=plan["proxies"]
            )
        }

    def step(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        settings = self.config.contrast
        slots = {name: parallel.gather(batch["target"][name]) for name in ("clusters", "proxies")}
        proxies = state["proxies"]
        used = proxies["cluster"] >= 0

        def branch(features: Array, memories: State) -> tuple[Metrics, State]:
            logits = {name: products(features, memories[name]) / settings.temperature for name in slots}
            mine = {name: state[name]["cluster"] == slots["clusters"][:, None] for name in slots}
            losses = {}
            if settings.clusters:
                losses["clusters"] = settings.clusters * contrast(
                    logits["clusters"], mine["clusters"], state["clusters"]["cluster"] >= 0
                )
            if settings.across:
                losses["across"] = settings.across * contrast(logits["proxies"], mine["proxies"], used)
            if settings.within:
                own = proxies["camera"] == proxies["camera"][slots["proxies"], None]
                losses["within"] = settings.within * contrast(logits["proxies"], mine["proxies"] & own, own)
            if settings.online:
                guide = jax.lax.stop_gradient(0.15 * features + 0.85 * memories["proxies"][slots["proxies"]])
                near = jnp.where(used, products(guide, memories["proxies"]), -9)
                best = jax.ops.segment_max(near.T, jnp.maximum(proxies["camera"], 0), self.cameras).T
                least = jax.lax.top_k(best, min(settings.online_cameras, self.cameras))[0][:, -1:]
                chosen = used & (near >= best[:, proxies["camera"]]) & (near >= least)
                losses["online"] = settings.online * contrast(logits["proxies"], chosen, used)
            return losses, {
                name: refreshed(memories[name], features, slots[name], settings.momentum, settings.hard)
                for name in slots
            }

        def objective(params: State) -> tuple[Metrics, State]:
            [features] = self.features(params["encoder"], key, batch["target"]["images"])
            necked, changes = self.neck(params["encoder"], state, features)
            losses, memories = jax.vmap(branch, (1, 0))(
                unit_length(necked), {name: state[name]["features"] for name in slots}
            )
            changes |= {name: state[name] | {"features": memories[name]} for name in slots}
            return jax.tree.map(jnp.mean, losses), changes

        state, metrics = self.optimiser.descend(state, objective)
        share = 1 / max(1, self.config.teacher * self.steps)
        teacher = optax.incremental_update(super().model(state).variables, state["teacher"], share)
        return state | {"teacher": teacher}, metrics


def stages(config: Config, encoder: Encoder, source: Source | None, target: Target) -> list[Stage]:
    first: list[Stage] = [SourceStage(config, config.source, encoder, source)] if source else []
    return [*first, ContrastStage(config, encoder, target)]
