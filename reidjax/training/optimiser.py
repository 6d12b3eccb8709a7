"""Gradient descent on named groups of parameters, each with an optimiser state of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from reidjax import parallel
from reidjax.training.config import Schedule

State = dict[str, Any]
Metrics = dict[str, Array]
Objective = Callable[[dict[str, Any]], tuple[Metrics, State]]


def _is_matrix(params: Any) -> Any:
    """Weight decay spares biases, norms and embeddings."""
    return jax.tree.map_with_path(lambda path, _: not path or path[-1].key == "kernel", params)


class Optimiser:
    """AdamW, or SGD with momentum, at a rate that warms up and then falls along a cosine."""

    def __init__(self, schedule: Schedule, total_steps: int) -> None:
        self._schedule = schedule
        self._clip = optax.clip_by_global_norm(schedule.clip) if schedule.clip else optax.identity()
        decay = optax.add_decayed_weights(schedule.decay, _is_matrix)
        if schedule.optimiser == "adamw":
            self._direction = optax.chain(optax.scale_by_adam(), decay)
        elif schedule.optimiser == "muon":
            kinds = lambda p: jax.tree.map_with_path(
                lambda path, x: "m" if len(path) > 1 and "block" in str(path[1]) and x.ndim == 2 else "a", p
            )
            self._direction = optax.chain(
                optax.partition({"a": optax.scale_by_adam(), "m": orthogonal_momentum()}, kinds), decay
            )
        else:
            self._direction = optax.chain(decay, optax.trace(0.9))
        warmup = min(round(schedule.warmup * total_steps), total_steps - 1)
        self._rate = optax.warmup_cosine_decay_schedule(
            schedule.rate / (warmup + 1),
            schedule.rate,
            warmup,
            total_steps,
            schedule.final_rate * schedule.rate,
        )
        self._init = jax.jit(self._direction.init)

    def restarted(self, state: State, **groups: Any) -> State:
        """`state` with these groups of parameters put in, each with a fresh optimiser state."""
        fresh = {name: self._init(params) for name, params in groups.items()}
        return state | {
            "params": state.get("params", {}) | groups,
            "optimiser": state.get("optimiser", {}) | fresh,
        }

    def descend(self, state: State, objective: Objective) -> tuple[State, Metrics]:
        """One step down the sum of the losses of `objective(params)`, which also returns changes to the state."""

        def total(params: dict[str, Any]) -> tuple[Array, tuple[Metrics, State]]:
            losses, changes = objective(params)
            return jnp.sum(jnp.stack(list(losses.values()))), (losses, changes)

        (loss, (losses, changes)), gradients = jax.value_and_grad(total, has_aux=True)(state["params"])
        gradients = parallel.mean(gradients)
        norm, rate = optax.tree.norm(gradients), jnp.asarray(self._rate(state["step"]))
        gradients, _ = self._clip.update(gradients, optax.EmptyState())
        params, optimiser = {}, {}
        for name, group in state["params"].items():
            direction, optimiser[name] = self._direction.update(
                gradients[name], state["optimiser"][name], group
            )
            if name == "encoder":
                vit, depth = direction["vit"], sum("block" in k for k in direction["vit"])
                scale = lambda k: (
                    self._schedule.layer_decay ** (depth - 1 - int(k[5:]))
                    if "block" in k
                    else 1
                    if k == "norm"
                    else self._schedule.layer_decay**depth
                    * (self._schedule.stem_rate if k == "patches" else 1)
                )
                direction = direction | {"vit": {k: optax.tree.scale(scale(k), v) for k, v in vit.items()}}
            params[name] = optax.tree.add_scale(group, -rate, direction)
        metrics = {"loss": loss, **losses, "gradient_norm": norm, "rate": rate}
        return state | changes | {"params": params, "optimiser": optimiser}, metrics


def orthogonal_momentum():
    def orth(g):
        x = g.T if g.shape[0] > g.shape[1] else g
        x = x / (jnp.linalg.norm(x) + 1e-12)
        d = lambda a, b: jnp.dot(
            a.astype(jnp.bfloat16), b.astype(jnp.bfloat16), preferred_element_type=jnp.float32
        )
        for _ in range(5):
            a = d(x, x.T)
            x = 3.4445 * x + d(-4.7750 * a + 2.0315 * d(a, a), x)
        return 0.2 * max(g.shape) ** 0.5 * (x.T if g.shape[0] > g.shape[1] else x)

    return optax.chain(optax.trace(0.9, nesterov=True), optax.stateless_with_tree_map(lambda g, _: orth(g)))
