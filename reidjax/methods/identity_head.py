"""A classifier and class centres for each branch, trained with ViTReID's STC loss."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from reidjax.inference.model import Model
from reidjax.losses import identity
from reidjax.losses.pairwise import products
from reidjax.models.encoder import unit_length
from reidjax.retrieval.clustering import label_sums
from reidjax.retrieval.inputs import unit
from reidjax.training.config import IdentityLoss
from reidjax.training.optimiser import Metrics, Optimiser, State


@dataclass(frozen=True)
class IdentityHead:
    """Its classifier is the parameter group `name`, and its centres are the state's entry `name`.

    Both have room for `capacity` classes, so that another number of clusters compiles nothing anew.
    """

    name: str
    capacity: int
    settings: IdentityLoss
    optimiser: Optimiser

    def blank(self, state: State, model: Model) -> State:
        branches, width = model.encoder.feature_shape
        zeros = np.zeros((branches, self.capacity, width), np.float32)
        return self._with(state, zeros, zeros, np.zeros(zeros.shape[:2], bool))

    def restarted(
        self,
        state: State,
        model: Model,
        features: Float[np.ndarray, "n branches d"],
        labels: Int[np.ndarray, "n branches"],
    ) -> State:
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
        classifier = unit(model.calibrated(features).necked(centres.swapaxes(0, 1)).swapaxes(0, 1))
        return self._with(state, classifier, centres, counts > 0)

    def losses(
        self, params: State, state: State, features: Array, necked: Array, labels: Int[Array, "n branches"]
    ) -> tuple[Metrics, State]:
        """The terms of Eq. 13, summed over branches, and the moved centres."""
        settings, own = self.settings, state[self.name]

        def branch(
            features: Array, necked: Array, labels: Array, classifier: Array, own: State
        ) -> tuple[Metrics, Array]:
            compared = unit_length(features) if settings.normalise and settings.margin is None else features
            losses = {
                "identity": identity.cross_entropy(products(necked, classifier), labels, own["in_use"]),
                "triplet": identity.triplet(compared, labels, settings.margin),
                "centre": settings.centre * identity.centre_loss(features, labels, own["centres"]),
            }
            return losses, identity.moved_centres(features, labels, own["centres"], settings.centre_rate)

        losses, centres = jax.vmap(branch, (1, 1, 1, 0, 0))(features, necked, labels, params[self.name], own)
        named = {f"{self.name}_{term}": values.sum() for term, values in losses.items()}
        return named, {self.name: own | {"centres": centres}}

    def _with(self, state: State, classifier: np.ndarray, centres: np.ndarray, in_use: np.ndarray) -> State:
        state = state | {self.name: {"centres": centres, "in_use": in_use}}
        return self.optimiser.restarted(state, **{self.name: classifier})
