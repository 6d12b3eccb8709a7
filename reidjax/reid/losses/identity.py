"""The three terms of ViTReID's STC loss."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from reidjax.reid.losses.pairwise import inner_products, squared_distances

# Stands in for infinity, whose gradient would be NaN.
FAR = 1e9


def cross_entropy(
    logits: Float[Array, "n classes"], labels: Int[Array, " n"], in_use: Bool[Array, " classes"]
) -> Float[Array, ""]:
    """Softmax cross-entropy (ViTReID, Eq. 8) over the classes in use; the others are padding."""
    return optax.softmax_cross_entropy_with_integer_labels(jnp.where(in_use, logits, -FAR), labels).mean()


def triplet(features: Float[Array, "n d"], labels: Int[Array, " n"], margin: float | None = None) -> Array:
    """Batch-hard triplet loss: soft on squared distances (ViTReID, Eq. 11), or a hinge (Eq. 10).

    A row with no other row of its label, or none of another, is not an anchor.
    """
    distances = squared_distances(features)
    if margin is not None:
        distances = jnp.sqrt(distances + 1e-12)
    same = labels[:, None] == labels
    positives, negatives = same & ~jnp.eye(len(labels), dtype=bool), ~same
    gaps = jnp.where(positives, distances, 0).max(1) - jnp.where(negatives, distances, FAR).min(1)
    losses = jax.nn.softplus(gaps) if margin is None else jax.nn.relu(gaps + margin)
    anchors = positives.any(1) & negatives.any(1)
    return (losses * anchors).sum() / jnp.maximum(anchors.sum(), 1)


def centre_loss(
    features: Float[Array, "n d"], labels: Int[Array, " n"], centres: Float[Array, "classes d"]
) -> Float[Array, ""]:
    """The mean squared distance to each row's centre (ViTReID, Eq. 12, without its weight λ/2)."""
    return jnp.square(features - centres[labels]).sum(-1).mean()


def moved_centres(
    features: Float[Array, "n d"], labels: Int[Array, " n"], centres: Float[Array, "classes d"], rate: float
) -> Float[Array, "classes d"]:
    """Moves each centre towards its rows at the rate α (Wen et al., 2016, Eq. 4)."""
    # A matmul rather than a scattered sum, whose order on a GPU would let the replicas drift apart.
    same = (labels[:, None] == labels).astype(jnp.float32)
    pull = inner_products(same, (features - centres[labels]).T) / (1 + same.sum(1, keepdims=True))
    return centres.at[labels].set(centres[labels] + rate * pull)
