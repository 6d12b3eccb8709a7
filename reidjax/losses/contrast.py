"""Contrast against a memory of cluster centres, and the memory's update."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from reidjax.losses.identity import FAR
from reidjax.losses.pairwise import products


def contrast(
    logits: Float[Array, "n slots"], positives: Bool[Array, "n slots"], candidates: Bool[Array, "n slots"]
) -> Float[Array, ""]:
    """Cross-entropy over each row's candidates, with the target spread evenly over its positives.

    With one positive a row this is cluster contrast's InfoNCE (Dai et al., 2022); with a cluster's proxy
    in each camera it is the inter-camera loss of Wang et al., 2021.
    """
    log_chances = jax.nn.log_softmax(jnp.where(candidates, logits, -FAR))
    return -(jnp.where(positives, log_chances, 0).sum(1) / positives.sum(1)).mean()


def refreshed(
    memory: Float[Array, "slots d"],
    features: Float[Array, "n d"],
    slots: Int[Array, " n"],
    momentum: float,
    hard: bool = False,
) -> Float[Array, "slots d"]:
    """Keeps `momentum` of each slot that the batch holds, and takes the rest from the mean of its rows."""
    same = slots[:, None] == slots
    if hard:
        fit = (features * memory[slots]).sum(-1)
        new = features[jnp.where(same, fit, FAR).argmin(1)]
    else:
        new = products(same / same.sum(1, keepdims=True), features.T)
    mixed = momentum * memory[slots] + (1 - momentum) * new
    return memory.at[slots].set(mixed / jnp.maximum(jnp.linalg.norm(mixed, axis=-1, keepdims=True), 1e-12))
