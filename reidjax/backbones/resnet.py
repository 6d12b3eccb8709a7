"""ResNets (He et al., 2016), with a bottleneck's stride in its 3×3 convolution as in torchvision."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reidjax.backbones.protocol import Params
from reidjax.nn import cpu_kernels, winograd
from reidjax.nn.cpu_kernels import Maps
from reidjax.nn.precision import Policy

NORM_EPS = 1e-5


class Unit(NamedTuple):
    """A convolution with its batch norm."""

    name: str
    side: int
    stride: int
    inputs: int
    outputs: int


class Block(NamedTuple):
    residual: list[Unit]
    shortcut: Unit | None


@dataclass(frozen=True)
class ResNetConfig:
    """The defaults are ResNet-50's."""

    NAME: ClassVar[str] = "resnet"

    depths: tuple[int, ...] = (3, 4, 6, 3)
    """The blocks of each stage."""
    widths: tuple[int, ...] = (256, 512, 1024, 2048)
    """The channels that each stage puts out."""
    stem_width: int = 64
    bottleneck: bool = True
    last_stride: int = 2
    """The stride of the last stage. ReID models take 1, for a feature map of twice the size."""

    @property
    def stride(self) -> int:
        return 2 ** len(self.depths) * self.last_stride

    @property
    def width(self) -> int:
        return self.widths[-1]

    @property
    def depth(self) -> int:
        return sum(self.depths)

    @property
    def stem(self) -> Unit:
        return Unit("stem", 7, 2, 3, self.stem_width)

    def blocks(self) -> Iterator[Block]:
        inputs = self.stem_width
        strides = (1, *[2] * (len(self.depths) - 2), self.last_stride)
        for stage, (depth, outputs) in enumerate(zip(self.depths, self.widths, strict=True)):
            for index in range(depth):
                name, inner = f"stage{stage}_block{index}", outputs // 4
                stride = 1 if index else strides[stage]
                if self.bottleneck:
                    shapes = [(1, 1, inputs, inner), (3, stride, inner, inner), (1, 1, inner, outputs)]
                else:
                    shapes = [(3, stride, inputs, outputs), (3, 1, outputs, outputs)]
                # A last stride of 1 keeps the shortcut that the weights were trained with.
                projected = inputs != outputs or (stage > 0 and index == 0)
                yield Block(
                    [Unit(f"{name}_conv{place}", *shape) for place, shape in enumerate(shapes)],
                    Unit(f"{name}_shortcut", 1, stride, inputs, outputs) if projected else None,
                )
                inputs = outputs

    def units(self) -> list[Unit]:
        within = (unit for block in self.blocks() for unit in (*block.residual, block.shortcut) if unit)
        return [self.stem, *within]


def _uses_winograd(unit: Unit, policy: Policy) -> bool:
    return (unit.side, unit.stride, policy.platform, policy.dtype) == (3, 1, "cpu", "float32")


def folded(config: ResNetConfig, variables: Params, policy: Policy) -> Params:
    """The parameters of a `ResNet` of `FoldedConv`s, from the `params` and `batch_stats` of its weights."""
    result = {}
    for unit in config.units():
        params, statistics = variables["params"][unit.name], variables["batch_stats"][unit.name]["norm"]
        gain = params["norm"]["scale"] / np.sqrt(statistics["var"] + NORM_EPS)
        kernel = np.multiply(params["conv"]["kernel"], gain, order="C")
        result[unit.name] = {
            "kernel": winograd.transformed(kernel) if _uses_winograd(unit, policy) else kernel,
            "bias": params["norm"]["bias"] - statistics["mean"] * gain,
        }
    return result


class FoldedConv(nn.Module):
    """A unit whose batch statistics are frozen, and so are part of its kernel and bias."""

    unit: Unit
    policy: Policy

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        (_, side, stride, inputs, outputs), policy = self.unit, self.policy
        span = winograd.SPAN if _uses_winograd(self.unit, policy) else side
        kernel = self.param("kernel", nn.initializers.zeros, (span, span, inputs, outputs))
        bias = self.param("bias", nn.initializers.zeros, (outputs,))
        on_cpu = policy.platform == "cpu"
        if _uses_winograd(self.unit, policy):
            return winograd.convolve(x, kernel) + bias
        if on_cpu and side == 1:
            x = x[:, ::stride, ::stride]
            rows = cpu_kernels.matmul(x.reshape(-1, inputs), kernel[0, 0], policy.dtype)
            return rows.reshape(*x.shape[:3], outputs) + bias
        if on_cpu and stride == 1:
            return cpu_kernels.convolve(x, kernel, policy.dtype) + bias
        dtype = "float32" if on_cpu else policy.dtype
        return bias.astype(dtype) + jax.lax.conv_general_dilated(
            x.astype(dtype),
            kernel.astype(dtype),
            (stride, stride),
            [(side // 2, side // 2)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=policy.precision,
        )


class ResNet(nn.Module):
    config: ResNetConfig
    policy: Policy
    layer: type[nn.Module] = FoldedConv
    """What computes each unit. It is made from the unit and the policy."""

    @nn.compact
    def __call__(self, images: Float[Array, "n h w 3"]) -> Maps:
        """The last stage's feature map of normalised images."""

        def apply(unit: Unit, x: Maps) -> Maps:
            return self.layer(unit, self.policy, name=unit.name)(x)  # type: ignore[arg-type, misc]

        x = nn.max_pool(apply(self.config.stem, images), (3, 3), (2, 2), ((1, 1), (1, 1)))
        x = nn.relu(x)
        for (first, *others), shortcut in self.config.blocks():
            residual = apply(first, x)
            for unit in others:
                residual = apply(unit, nn.relu(residual))
            x = nn.relu(residual + (apply(shortcut, x) if shortcut else x))
        return x.astype(jnp.float32)
