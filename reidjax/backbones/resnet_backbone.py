"""The ResNet as a `Backbone`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reidjax.backbones import resnet_weights
from reidjax.backbones.protocol import (
    BackboneDefaults,
    Domains,
    DropPath,
    Features,
    Grid,
    Params,
    Tensors,
    Tuning,
    Window,
    crop,
)
from reidjax.backbones.resnet import ResNet, ResNetConfig, folded
from reidjax.nn.precision import Policy

_folded_on_devices = jax.jit(folded, static_argnums=(0, 2, 3))


class ResNetBackbone(ResNetConfig, BackboneDefaults):
    NAME: ClassVar[str] = "resnet"
    OPTIONS: ClassVar[tuple[str, ...]] = ("last_stride",)
    # ResNets of any width are trained at about 3.5e-4 (Luo et al., 2019), as the tiny ViT is.
    # On their wide kernels, Muon would add a third to a step.
    TUNING = Tuning(width=192, muon=False)

    def summary(self) -> str:
        return f"ResNet-{2 + sum(len(block.residual) for block in self.blocks())}"

    def network(self, grid: Grid, policy: Policy) -> "_Network":
        return _Network(self, policy, name=self.NAME)

    def blocks_above(self, params: Params) -> Params:
        """Stages are counted, so that one layer decay suits ResNets of every depth."""
        last = len(self.depths) - 1
        above = {unit.name: last - block.stage for block in self.blocks() for unit in block.units()}
        return jax.tree.map_with_path(lambda path, _: above.get(path[0].key, last + 1), params)

    def folded(self, params: Params, statistics: Params, grid: Grid, policy: Policy) -> Params:
        """Weights stay where they are: on the devices in a run, and otherwise on the host."""
        fold = _folded_on_devices if isinstance(jax.tree.leaves(params)[0], jax.Array) else folded
        return fold(self, {"params": params, "batch_stats": statistics}, policy, grid)

    def to_timm(
        self, params: Params, statistics: Params, size: tuple[int, int], pool: str
    ) -> tuple[Tensors, dict[str, Any]]:
        return resnet_weights.to_timm(self, params, statistics)


class _Network(ResNet):
    def __call__(  # type: ignore[override]
        self,
        images: Float[Array, "n h w 3"],
        windows: Sequence[Window],
        drop_path: DropPath | None = None,
        domains: Domains | None = None,
    ) -> list[Features]:
        views = [crop(images, window, self.config.stride) for window in windows]
        return [Features(each.astype(jnp.float32), None) for each in self.encode(views, domains)[-1]]
