"""What `calibrate` and `adapt` share: finding a site's people, and calibrating the model to them."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from reidjax import parallel
from reidjax.data.domains import Target
from reidjax.data.streams import Pixels
from reidjax.reid import adabn
from reidjax.reid.calibration import Calibrated, calibrate
from reidjax.reid.evidence import LEAST_NOVELTY, Evidence, measured_novelty
from reidjax.reid.model import ReidModel
from reidjax.reid.pseudo_labelling import Embedded, pseudo_label
from reidjax.retrieval.compression import compressed
from reidjax.retrieval.people import Clustering, Labels, Site, find_people
from reidjax.threads import slices
from reidjax.training.state import HostState

BANDS = 4


class Survey:
    """Looks at a target through a model. All hosts must call its methods together."""

    def __init__(self, target: Target, settings: Clustering) -> None:
        self.target = target if settings.cameras else replace(target, cameras=np.zeros_like(target.cameras))
        self._settings, self._tracklets = settings, target.tracklets
        self._novelty_before_fitting = 0.0
        if target.tracklets and not settings.cameras:
            # Times compare only within a camera.
            self._tracklets = target.tracklets._replace(spans=None)

    @cached_property
    def site(self) -> Site:
        cameras = self.target.cameras
        return Site(cameras, None if cameras.any() else _backgrounds(self.target.pixels), self._tracklets)

    def fitted(self, model: ReidModel) -> ReidModel:
        """With the backbone's batch statistics as near to the site's as the site is new to the model."""
        # ImageNet's weights, whose necks have seen no site, tell people apart better with their own.
        if not model.backbone_statistics or not np.any(model.variables["batch_stats"]["neck_norm"]["mean"]):
            return model
        features = model.embed_together(adabn.sample(self.target.pixels), before_neck=True)
        # The site's statistics hide how new it is, which the calibration and the training go by.
        # Nobody has been counted yet, and k1 is about the images per person.
        people = max(1, len(self.target) // self._settings.k1)
        novelty = self._novelty_before_fitting = measured_novelty(model, features, people)
        share = max(0, novelty - LEAST_NOVELTY) / (1 - LEAST_NOVELTY)
        return adabn.with_batch_statistics(model, self.target.pixels, share)

    def people(
        self, model: ReidModel, eps_share: float = 1.0, earlier: Labels | None = None
    ) -> tuple[Embedded, HostState]:
        """The features, and the fields of the `People` that they show. See `find_people`."""
        settings = self._settings.model_copy(update={"eps": eps_share * self._settings.eps})

        def cluster(features: Array) -> HostState:
            found = find_people(np.asarray(compressed(features)), self.site, settings, earlier)
            return {name: np.asarray(value) for name, value in found._asdict().items()} | {
                "labels": found.labels.astype(np.int32)
            }

        return pseudo_label(model, self.target, cluster)

    def calibrate(
        self, model: ReidModel, embedded: Embedded, found: HostState
    ) -> tuple[Calibrated, Evidence]:
        def on_primary() -> dict[str, np.ndarray]:
            people = int(found["headcount"])
            novelty = max(measured_novelty(model, embedded.features, people), self._novelty_before_fitting)
            result = calibrate(model, embedded.features, self.site, found["labels"], people, novelty)
            after = {
                name: part for name, part in result.model.variables["params"].items() if name != backbone
            }
            changed = flatten_dict(result.model.variables | {"params": after}, sep="/")
            return changed | {"normalised": result.normalised, "novelty": np.array(novelty)}

        backbone = model.encoder.backbone.NAME
        arrays = parallel.on_primary(on_primary)
        # Calibration hides how new the site is, and a run that continues the model needs to know.
        normalised, novelty = (
            arrays.pop("normalised"),
            max(float(arrays.pop("novelty")), model.untrained_novelty),
        )
        variables = unflatten_dict(flatten_dict(model.variables, sep="/") | arrays, sep="/")
        return (
            Calibrated(replace(model, variables=variables).with_untrained_novelty(novelty), normalised),
            Evidence(int(found["supported"]), novelty, float(found["silhouette"]), float(found["crossing"])),
        )


def _backgrounds(pixels: Pixels) -> Float[np.ndarray, "n statistics"]:
    """The mean and the deviation of each colour along a crop's left and right edges, in a few bands."""

    def statistics(images: np.ndarray) -> np.ndarray:
        count, height, width, _ = images.shape
        side = max(1, width // 8)
        edges = np.concatenate([images[:, :, :side], images[:, :, -side:]], 2)[:, : height // BANDS * BANDS]
        bands = edges.reshape(count, BANDS, -1, 3).swapaxes(2, 3).astype(np.float32, order="C")
        return np.hstack([bands.mean(-1), bands.std(-1)]).reshape(count, -1)

    return np.concatenate([statistics(pixels[run]) for run in slices(len(pixels), 512)])
