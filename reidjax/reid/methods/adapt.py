"""The default recipe: calibration, then contrast against each cluster's proxy in each camera."""

import math
from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from reidjax import parallel, progress
from reidjax.data.domains import Source, Target
from reidjax.data.sampling import BatchStream, Seed
from reidjax.model_folder import find_model
from reidjax.reid.config import IdentitySchedule, ReidSettings
from reidjax.reid.encoder import Encoder
from reidjax.reid.encoder_stage import EncoderStage
from reidjax.reid.evidence import Evidence
from reidjax.reid.losses.contrast import proxy_losses, refreshed
from reidjax.reid.methods.supervised import SourceStage
from reidjax.reid.model import ReidModel
from reidjax.reid.proxies import Features, assign_proxies, memory_of
from reidjax.reid.pseudo_labelling import Embedded, check, round_metrics
from reidjax.reid.survey import Survey
from reidjax.retrieval import people
from reidjax.settings import Positive, Settings, Share, Weight
from reidjax.training.optimiser import Pace
from reidjax.training.stage import Batch, Round, Stage
from reidjax.training.state import HostState, Metrics, StageState, TrainState, Tree
from reidjax.vectors import unit_length

NEEDS = {"target": "the crops to adapt to"}
LARGE_TARGET = 4000


class Clustering(people.Clustering):
    tightening: Share = 0.2
    """The share by which eps falls from the first round to the last."""


class Contrast(Settings):
    temperature: Positive = 0.05
    """The softmax temperature of the contrastive losses."""
    momentum: Share = 0.2
    """The memory's momentum: the share of a proxy that each update keeps."""
    within_camera: Weight = 1.0
    """The weight of the intra-camera loss, among the proxies of an image's own camera."""


class Config(ReidSettings):
    RETUNED = ReidSettings.RETUNED.union(
        (f"target.{name}" for name in ("rounds", "steps", "optimiser", "drop_patches", "full_rate_images")),
        ("clustering.eps", "clustering.k1"),
    )

    target: IdentitySchedule
    """The adaptation stage. The target is clustered before each round."""
    clustering: Clustering = Clustering()
    """The clustering that gives the target its pseudo-labels."""
    contrast: Contrast = Contrast()
    """The contrastive loss against each cluster's proxy in each camera."""


class ContrastStage(EncoderStage):
    """Starts from the calibrated model, and trains for as long and as fast as the evidence supports."""

    name, outcome = "target", "adapted"

    def __init__(self, config: Config, encoder: Encoder, target: Target, anchored: bool) -> None:
        """`anchored` says that the stage starts from a ReID model, and so has something to forget."""
        super().__init__(config, config.target, encoder, len(target))
        self.clustering, self.contrast = config.clustering, config.contrast
        self.anchored = anchored
        self.survey = Survey(target, config.clustering)
        self.target = self.survey.target
        # A slot costs time at every step, and no proxy needs to be of one image.
        self.capacity = len(target) // 2 + 1

    def first_values(self, model: ReidModel) -> tuple[Tree, Tree, Tree]:
        params, buffers, constants = super().first_values(model)
        nobody, features = np.full(1, -1), np.zeros((1, *self.encoder.feature_shape), np.float32)
        memory, owners = memory_of(features, nobody, nobody, nobody, self.capacity)
        return params, buffers | memory, constants | owners | {"pace": Pace(np.float32(1), np.float32(1))}

    def first_state(self, model: ReidModel) -> StageState:
        return super().first_state(model).updated(host={"novelty": np.array(model.untrained_novelty)})

    def model(self, state: StageState) -> ReidModel:
        """It remembers how much of the site's novelty its steps have not yet covered."""
        covered = min(1, int(state.train.step) / max(1, self.rounds * self.steps))
        return (
            super().model(state).with_untrained_novelty(float(state.host.get("novelty", 0)) * (1 - covered))
        )

    def planned_rounds(self, host: HostState) -> int:
        return math.ceil(float(host.get("kept", 1)) * self.rounds)

    def begin_round(self, index: int, state: StageState) -> Round:
        model, before, cameras = self.model(state), state.host, self.target.cameras
        if index == 0:
            model = self.survey.fitted(model)
        embedded, host = self._people(model, index, before)
        features: Features = embedded.normalised
        labels, count = host["labels"], int(host["supported"])
        host |= check(labels, before, int(host["k1"]))
        if index == 0:
            (calibrated, features), evidence = self.survey.calibrate(model, embedded, host)
            state = self.optimiser.restarted(state, "encoder", calibrated.variables["params"])
            state = state.updated({"batch_stats": calibrated.variables["batch_stats"]})
            host["novelty"] = np.array(evidence.novelty)
            host["first"] = np.array([evidence.silhouette, evidence.crossing])
        if self.schedule.full_rate_images is None:
            host |= self._plan(count, before | host)
            if index == 0 and self.anchored and 0 < host["kept"] < 1:
                host |= flatten_dict({"anchor": calibrated.variables}, sep=":")
        rounds = self.planned_rounds(host)
        proxies = host["proxies"] = assign_proxies(labels, cameras, self.capacity)
        memory, owners = memory_of(features, labels, cameras, proxies, self.capacity)
        pace = Pace(np.float32(rounds / self.rounds), np.float32(host.get("share", 1)))
        metrics = round_metrics(np.where(proxies >= 0, labels, -1), cameras, before)
        return Round(
            state.updated(memory, owners | {"pace": pace}, host),
            {"people": count, **metrics, "k1": int(host["k1"])},
        )

    def finish(self, state: StageState) -> ReidModel:
        """Goes back towards the anchor, checks that model as every round's was, and fits its necks."""
        model, host = self.model(state), state.host
        if anchor := unflatten_dict(host, sep=":").get("anchor"):
            between = optax.incremental_update(model.variables, anchor, float(host["kept"]))
            model = replace(model, variables=jax.tree.map(np.float32, between))
        if rounds := self.planned_rounds(host):
            embedded, found = self._people(model, rounds, host)
            check(found["labels"], host, int(found["k1"]))
            model = model.with_statistics(embedded.features)
        return model

    def _people(self, model: ReidModel, index: int, before: HostState) -> tuple[Embedded, HostState]:
        eps_share = 1 - self.clustering.tightening * index / max(1, self.planned_rounds(before))
        # Whitened by the clusters of another k1, the features would favour that k1 in every later round.
        earlier = before["labels"] if before.get("k1") == self.clustering.k1 else None
        return self.survey.people(model, eps_share, earlier)

    def _plan(self, count: int, host: HostState) -> HostState:
        """The shares of the rate and of the way. They grow where a better model finds more of the people."""
        evidence = Evidence(count, float(host["novelty"]), *host["first"])
        share = max(evidence.share, float(host.get("share", 0)))
        kept = max(evidence.kept if self.anchored else share, float(host.get("kept", 0)))
        plan = {"share": np.array(share), "kept": np.array(kept)}
        rounds = self.planned_rounds(plan)
        if not rounds:
            progress.say(f"{evidence}: calibrating only, since there is too little to learn from")
        elif "kept" not in host or rounds != self.planned_rounds(host):
            back = f", and keeping {kept:.0%} of the change" if self.anchored and kept < 1 else ""
            progress.say(f"{evidence}: training {rounds} rounds at {share:.0%} of the learning rate{back}")
        return plan

    def streams(self, host: HostState, seed: Seed) -> Mapping[str, BatchStream]:
        labels = np.where(host["proxies"] >= 0, host["labels"], -1)
        return {"target": self.identity_stream(self.target, labels, seed, proxies=host["proxies"])}

    def stand_in_host(self) -> HostState | None:
        # A small target is soon clustered, and may well get no step.
        one_person = np.zeros(len(self.target), np.int32)
        return {"labels": one_person, "proxies": one_person} if len(self.target) >= LARGE_TARGET else None

    def step(
        self, state: TrainState, constants: Tree, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        settings, own = self.contrast, parallel.gather(batch["target"]["proxies"])
        memory = state.buffers["proxies"] | constants["proxies"]

        def branch(features: Array, proxies: Array) -> tuple[Array, Array, Array]:
            losses = proxy_losses(
                features,
                own,
                proxies,
                memory["clusters"],
                memory["cameras"],
                memory["crossing"],
                settings.temperature,
            )
            return *losses, refreshed(proxies, features, own, settings.momentum)

        def objective(params: Tree) -> tuple[Metrics, Tree]:
            [features], seen = self.features(params["encoder"], state, key, batch["target"]["images"])
            necked, statistics = self.neck(params["encoder"], seen, features)
            across, within, moved = jax.vmap(branch, (1, 0))(unit_length(necked), memory["features"])
            losses = {
                "across_cameras_loss": across.mean(),
                "within_camera_loss": settings.within_camera * within.mean(),
            }
            return losses, statistics | {"proxies": {"features": moved}}

        return self.optimiser.descend(state, objective, constants["pace"])


def stages(config: Config, model: ReidModel, source: Source | None, target: Target) -> list[Stage]:
    first: list[Stage] = [SourceStage(config, config.source, model.encoder, source)] if source else []
    continued = config.model.weights and find_model(config.model.weights)
    trained = bool(continued or (source and config.source.rounds))
    return [*first, ContrastStage(config, model.encoder, target, trained)]
