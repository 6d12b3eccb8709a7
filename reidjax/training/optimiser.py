"""Gradient descent on named groups of parameters, each with an optimiser state of its own."""

from collections import defaultdict
from collections.abc import Callable, Mapping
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


def _direction(optimiser: str, momentum: float, decay: float) -> optax.GradientTransformation:
    """What is taken off the parameters at a rate of 1."""
    decayed = optax.add_decayed_weights(decay, _is_matrix)
    if optimiser == "sgd":
        return optax.chain(decayed, optax.trace(momentum))
    if optimiser == "adamw":
        return optax.chain(optax.scale_by_adam(momentum), decayed)
    flattened = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)

    def convolutions(params: Any) -> Any:
        """The others take Adam's steps. So do the heatmaps, whose joints learn at different speeds."""
        return jax.tree.map_with_path(
            lambda path, leaf: flattened if leaf.ndim == 4 and path[-2].key != "heatmaps" else None, params
        )

    return optax.chain(
        optax.contrib.muon(-1.0, consistent_rms=0.2, muon_weight_dimension_numbers=convolutions), decayed
    )


def _slowed(direction: Any, layer_decay: float) -> Any:
    """Shortens the step of each of a ViT's blocks by `layer_decay` for every block above it."""
    if not isinstance(direction, dict) or "vit" not in direction:
        return direction
    vit = direction["vit"]
    depth = sum(name.startswith("block") for name in vit)
    above = {f"block{index}": depth - 1 - index for index in range(depth)} | {"norm": 0}
    slowed = {
        name: optax.tree.scale(layer_decay ** above.get(name, depth), part) for name, part in vit.items()
    }
    return direction | {"vit": slowed}


class Optimiser:
    """AdamW, Muon or SGD with momentum, at a rate that warms up and then falls along a cosine.

    `adversaries` names the groups that play against each other, with the share of the rate that each takes.
    They get less momentum, with which a game would overshoot, no weight decay, and Adam in place of Muon.
    """

    def __init__(
        self,
        schedule: Schedule,
        total_steps: int,
        layer_decay: float = 1.0,
        adversaries: Mapping[str, float] | None = None,
    ) -> None:
        self._layer_decay, usual = layer_decay, _direction(schedule.optimiser, 0.9, schedule.decay)
        playing = _direction("sgd" if schedule.optimiser == "sgd" else "adamw", 0.5, 0)
        self._directions = defaultdict(
            lambda: usual,
            {name: optax.chain(playing, optax.scale(share)) for name, share in (adversaries or {}).items()},
        )
        total_steps = max(1, total_steps)
        warmup = min(round(schedule.warmup * total_steps), total_steps - 1)
        self._rate = optax.warmup_cosine_decay_schedule(
            schedule.rate / (warmup + 1),
            schedule.rate,
            warmup,
            total_steps,
        )

    def restarted(self, state: State, **groups: Any) -> State:
        """`state` with these groups of parameters put in, each with a fresh optimiser state."""
        fresh = {name: jax.jit(self._directions[name].init)(params) for name, params in groups.items()}
        return state | {
            "params": state.get("params", {}) | groups,
            "optimiser": state.get("optimiser", {}) | fresh,
        }

    def descend(self, state: State, objective: Objective) -> tuple[State, Metrics]:
        """One step down the summed losses of `objective(params)`, which also returns changes of state."""

        def total(params: dict[str, Any]) -> tuple[Array, tuple[Metrics, State]]:
            losses, changes = objective(params)
            return jnp.sum(jnp.stack(list(losses.values()))), (losses, changes)

        (loss, (losses, changes)), gradients = jax.value_and_grad(total, has_aux=True)(state["params"])
        gradients = parallel.mean(gradients)
        norm, rate = optax.tree.norm(gradients), jnp.asarray(self._rate(state["step"]))
        params, optimiser = {}, {}
        for name, group in state["params"].items():
            direction, optimiser[name] = self._directions[name].update(
                gradients[name], state["optimiser"][name], group
            )
            params[name] = optax.tree.add_scale(group, -rate, _slowed(direction, self._layer_decay))
        metrics = {"loss": loss, **losses, "gradient_norm": norm, "rate": rate}
        return state | changes | {"params": params, "optimiser": optimiser}, metrics
