"""Contrast against a memory of proxies (Wang et al., 2021; Dai et al., 2022), and the memory's update."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from reidjax.reid.losses.identity import FAR
from reidjax.reid.losses.pairwise import inner_products
from reidjax.vectors import unit_length


def proxy_losses(
    features: Float[Array, "n d"],
    own: Int[Array, " n"],
    proxies: Float[Array, "slots d"],
    clusters: Int[Array, " slots"],
    cameras: Int[Array, " slots"],
    crossing: Bool[Array, " slots"],
    temperature: float,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Cross-entropy across cameras and within the row's own, for unit features whose proxies are `own`.

    Across cameras, a row should pick its cluster's proxies, all equally, out of all proxies. Within its
    camera, it should pick its own proxy out of that camera's. Slots with cluster and camera -1 are unused.

    A cluster that is not `crossing` cameras meets no other camera's proxies. Its person may be among them,
    and the background alone would tell them apart.
    """
    logits = inner_products(features, proxies) / temperature

    def loss(candidates: Bool[Array, "n slots"]) -> Array:
        positives = candidates & (clusters == clusters[own, None])
        wanted = jnp.where(positives, logits, 0).sum(1) / positives.sum(1)
        return (jax.nn.logsumexp(jnp.where(candidates, logits, -FAR), axis=1) - wanted).mean()

    same_camera = cameras == cameras[own, None]
    return loss(same_camera | (crossing[own, None] & crossing & (clusters >= 0))), loss(same_camera)


def refreshed(
    proxies: Float[Array, "slots d"], features: Float[Array, "n d"], own: Int[Array, " n"], momentum: float
) -> Float[Array, "slots d"]:
    """Keeps `momentum` of each proxy that the batch holds, and takes the rest from the mean of its rows."""
    same = own[:, None] == own
    mixed = momentum * proxies[own] + (1 - momentum) * inner_products(
        same / same.sum(1, keepdims=True), features.T
    )
    return proxies.at[own].set(unit_length(mixed))
