"""Circle loss (Sun et al., 2020) in place of the triplet loss.

reidjax train --config examples/own_loss.py --source LABELLED --workdir runs/circle
"""

from functools import partial

import jax
import jax.numpy as jnp

import reidjax


def circle_loss(features, labels, margin, scale):
    """`features` are one branch's (batch, d), before the neck, from all devices."""
    unit = features / jnp.linalg.norm(features, axis=1, keepdims=True)
    cosine = unit @ unit.T
    fixed = jax.lax.stop_gradient(cosine)
    pull = -scale * jax.nn.relu(1 + margin - fixed) * (cosine - 1 + margin)
    push = scale * jax.nn.relu(fixed + margin) * (cosine - margin)
    same, itself = labels[:, None] == labels, jnp.eye(len(labels), dtype=bool)
    positives = jax.nn.logsumexp(jnp.where(same & ~itself, pull, -1e9), axis=1)
    negatives = jax.nn.logsumexp(jnp.where(same, -1e9, push), axis=1)
    return jax.nn.softplus(positives + negatives).mean() / scale


def get_config(size):
    config = reidjax.get_config(f"supervised:{size}")
    config.loss.metric = partial(circle_loss, margin=0.25, scale=64)
    return config
