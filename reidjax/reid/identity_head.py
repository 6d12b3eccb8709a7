"""A classifier and class centres for each branch, trained with ViTReID's STC loss."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax.reid.config import IdentityLoss
from reidjax.reid.losses import identity
from reidjax.reid.losses.pairwise import inner_products
from reidjax.reid.model import ReidModel
from reidjax.retrieval.centroids import label_sums
from reidjax.training.optimiser import Optimiser
from reidjax.training.state import Metrics, StageState, TrainState, Tree
from reidjax.vectors import unit_length


@dataclass(frozen=True)
class IdentityHead:
    """Under `name`, its classifier is a parameter group, its centres a buffer, and its mask a constant.

    All have room for `capacity` classes, so that another number of clusters compiles nothing anew.
    """

    name: str
    capacity: int
    settings: IdentityLoss
    optimiser: Optimiser

    def added(
        self, model: ReidModel, params: Tree, buffers: Tree, constants: Tree
    ) -> tuple[Tree, Tree, Tree]:
        """A stage's first values, with a head that has no class yet."""
        branches, width = model.encoder.feature_shape
        zeros = np.zeros((branches, self.capacity, width), np.float32)
        return (
            params | {self.name: zeros},
            buffers | {self.name: {"centres": zeros}},
            constants | {self.name: {"in_use": np.zeros(zeros.shape[:2], bool)}},
        )

    def restarted(
        self,
        state: StageState,
        model: ReidModel,
        features: Float[np.ndarray, "n branches d"],
        labels: Int[np.ndarray, "n branches"],
    ) -> StageState:
        """Starts the classifier and the centres from the class means of `features`, before the neck."""
        _, branches, width = features.shape
        centres, counts = (
            np.zeros((branches, self.capacity, width), np.float32),
            np.zeros((branches, self.capacity)),
        )
        for branch, own in enumerate(labels.T):
            counts[branch] = np.bincount(own[own >= 0], minlength=self.capacity)
            centres[branch, : own.max() + 1] = label_sums(features[:, branch], own)
        centres /= np.maximum(counts, 1)[..., None]
        classifier = unit_length(
            model.with_statistics(features).necked(centres.swapaxes(0, 1)).swapaxes(0, 1)
        )
        state = state.updated({self.name: {"centres": centres}}, {self.name: {"in_use": counts > 0}})
        return self.optimiser.restarted(state, self.name, classifier)

    def losses(
        self,
        params: Tree,
        state: TrainState,
        constants: Tree,
        features: Array,
        necked: Array,
        labels: Int[Array, "n branches"],
    ) -> tuple[Metrics, Tree]:
        """The terms of Eq. 13, summed over branches, and the moved centres."""
        settings, own = self.settings, state.buffers[self.name] | constants[self.name]

        def branch(
            features: Array, necked: Array, labels: Array, classifier: Array, own: Tree
        ) -> tuple[Metrics, Array]:
            compared = unit_length(features) if settings.normalise and settings.margin is None else features
            logits = inner_products(necked, classifier)
            losses = {"identity": identity.cross_entropy(logits, labels, own["in_use"])}
            if settings.metric:
                losses["metric"] = settings.metric(features, labels)
            else:
                losses["triplet"] = identity.triplet(compared, labels, settings.margin)
            losses["centre"] = settings.centre * identity.centre_loss(features, labels, own["centres"])
            return losses, identity.moved_centres(features, labels, own["centres"], settings.centre_rate)

        losses, centres = jax.vmap(branch, (1, 1, 1, 0, 0))(features, necked, labels, params[self.name], own)
        named = {f"{self.name}_{term}": values.sum() for term, values in losses.items()}
        return named, {self.name: {"centres": centres}}
