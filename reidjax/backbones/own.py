"""A backbone of the user's own, from any Linen module that turns images into a feature map."""

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

import flax.linen as nn
import jax
import jax.numpy as jnp

from reidjax.backbones.protocol import (
    BackboneDefaults,
    Domains,
    DropPath,
    Features,
    Grid,
    Params,
    Window,
    crop,
)
from reidjax.errors import MissingCode, UserError
from reidjax.nn.precision import Policy
from reidjax.settings import Count

_DEFINED: dict[str, type["OwnBackbone"]] = {}
"""By class name. A stored model can only choose among these, so opening one runs no code that it names."""


class OwnBackbone(BackboneDefaults):
    """The base of a backbone of your own. Write `module`, and pass an instance as `config.model.backbone`.

    Its fields are stored in `model.json`, beside the class's name. The model opens again wherever a class of
    that name has been defined or imported. `MEAN` and `STD` normalise pixels from 0 to 1.
    """

    NAME: ClassVar[str] = "backbone"
    MEAN: ClassVar[tuple[float, float, float]] = (0.5, 0.5, 0.5)
    STD: ClassVar[tuple[float, float, float]] = (0.5, 0.5, 0.5)

    width: Count
    """The channels of the feature map."""
    stride: Count
    """The pixels that a cell of the feature map spans."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        choose(cls)

    def module(self, policy: Policy) -> nn.Module:
        """A Linen module from normalised images `(n, h, w, 3)` to `(n, h / stride, w / stride, width)`.

        `policy.dtype` is the dtype for matmuls. The layers in `reidjax.nn.layers` take the policy whole.
        """
        raise UserError(f"The backbone {type(self).__name__} needs a method module(self, policy).")

    def initial(self, params: Params) -> Params:
        """The module's parameters at the start of training. Override it to put in pretrained ones."""
        return params

    def network(self, grid: Grid, policy: Policy) -> "_Network":
        return _Network(self, policy, name=self.NAME)

    def blocks_above(self, params: Params) -> Params:
        return jax.tree.map(lambda _: 0, params)

    def summary(self) -> str:
        return repr(self)

    def to_timm(self, params: Params, statistics: Params, size: tuple[int, int], pool: str) -> NoReturn:
        raise UserError(f"timm has no {type(self).__name__}. Use --format onnx or stablehlo.")


def choose(kind: type[OwnBackbone]) -> None:
    """Makes it the class that its name means. A sweep may define several of one name before it trains any."""
    _DEFINED[kind.__name__] = kind


def defined(name: Any) -> type[OwnBackbone]:
    if not isinstance(name, str) or name not in _DEFINED:
        raise MissingCode(
            f"This model's backbone is the class {name!r}, which is not part of reidjax. Import that class "
            "first, or give a command its file as --backbone FILE.py."
        )
    return _DEFINED[name]


class _Network(nn.Module):
    shape: OwnBackbone
    policy: Policy

    @nn.compact
    def __call__(
        self,
        images: jax.Array,
        windows: Sequence[Window],
        drop_path: DropPath | None = None,
        domains: Domains | None = None,
    ) -> list[Features]:
        shape, stride = self.shape, self.shape.stride
        module = shape.module(self.policy).copy(parent=self, name="module")
        outputs = []
        for window in windows:
            part = crop(images, window, stride)
            wanted = part.shape[0], part.shape[1] // stride, part.shape[2] // stride, shape.width
            with jax.default_matmul_precision("highest" if self.policy.precision else None):
                feature_map = module(part)
            if feature_map.shape != wanted:
                raise UserError(
                    f"{shape!r} gives a feature map of {feature_map.shape[1:]}, where its stride and width "
                    f"promise {wanted[1:]}. Correct them, or the module."
                )
            outputs.append(Features(feature_map.astype(jnp.float32), None))
        if self.variables.keys() - {"params"}:
            raise UserError(
                f"{shape!r} keeps statistics, as BatchNorm does, which would make the result depend on the "
                "number of devices. Use GroupNorm or LayerNorm, or fold the statistics into the weights."
            )
        return outputs
