"""A vision transformer for any grid of patches (ViTReID, Eqs. 2-7)."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reidjax.backbones import vit_weights
from reidjax.backbones.protocol import (
    BackboneDefaults,
    Domains,
    DropPath,
    Features,
    Grid,
    Params,
    Tensors,
    Window,
)
from reidjax.nn.attention import attend, padded_length
from reidjax.nn.cpu_kernels import LayerNorm, gelu
from reidjax.nn.layers import dense
from reidjax.nn.precision import Policy
from reidjax.settings import Count, Positive


class ViTConfig(BackboneDefaults):
    """The shape of a ViT, as a `Backbone`."""

    NAME: ClassVar[str] = "vit"

    patch: Count
    width: Count
    depth: Count
    heads: Count
    hidden: Count
    norm_eps: Positive = 1e-6
    layer_scale: bool = False

    @property
    def stride(self) -> int:
        return self.patch

    def summary(self) -> str:
        return f"{self.depth} blocks"

    def network(self, grid: Grid, policy: Policy) -> "ViT":
        return ViT(self, grid, policy, name=self.NAME)

    def blocks_above(self, params: Params) -> Params:
        above = {f"block{index}": self.depth - 1 - index for index in range(self.depth)} | {"norm": 0}
        return jax.tree.map_with_path(lambda path, _: above.get(path[0].key, self.depth), params)

    def resized(self, params: Params, grid: Grid) -> Params:
        """Positions are resampled bicubically with antialiasing, as timm does it."""
        positions = jax.image.resize(params["positions"], (*grid, self.width), "cubic")
        return params | {"positions": np.asarray(positions)}

    def truncated(self, params: Params, depth: int | None) -> tuple[Self, Params]:
        depth = depth or self.depth
        dropped = {f"block{index}" for index in range(depth, self.depth)}
        kept = {name: part for name, part in params.items() if name not in dropped}
        return self.model_copy(update={"depth": min(depth, self.depth)}), kept

    def to_timm(
        self, params: Params, statistics: Params, size: tuple[int, int], pool: str
    ) -> tuple[Tensors, dict[str, Any]]:
        shape = self.model_dump()
        return vit_weights.to_timm(params, shape), vit_weights.timm_config(shape, size, pool)


def sine_positions(rows: int, columns: int, width: int) -> Float[np.ndarray, "rows columns width"]:
    """Sines in the even channels and cosines in the odd ones: half for the row, half for the column."""
    channel = np.arange(width)
    frequencies = 100.0 ** (-(channel // 4 * 4) / width)
    places = np.where(channel // 2 % 2 == 0, np.arange(rows)[:, None, None], np.arange(columns)[:, None])
    return np.sin(places * frequencies + channel % 2 * np.pi / 2).astype(np.float32)


class Block(nn.Module):
    """Sequences lie side by side, so that they share every matmul but attention's."""

    shape: ViTConfig
    policy: Policy
    lengths: tuple[int, ...]
    padded_lengths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "n tokens d"], kept: Float[Array, "n 2"] | None) -> Array:
        shape, policy = self.shape, self.policy

        def residual(update: Array, index: int) -> Array:
            update = update.astype(jnp.float32)
            if shape.layer_scale:
                update *= self.param(f"gain{index + 1}", nn.initializers.ones, (shape.width,))
            return (update if kept is None else update * kept[:, index, None, None]).astype(x.dtype)

        qkv = dense(LayerNorm(shape.norm_eps, name="norm1")(x), 3 * shape.width, policy, "qkv")
        qkv = qkv.reshape(*x.shape[:2], 3, shape.heads, shape.width // shape.heads)
        sequences = jnp.split(qkv, np.cumsum(self.padded_lengths)[:-1], axis=1)
        mixed = [attend(each, length, policy) for each, length in zip(sequences, self.lengths, strict=True)]
        x += residual(dense(jnp.hstack(mixed).reshape(x.shape), shape.width, policy, "out"), 0)
        hidden = dense(LayerNorm(shape.norm_eps, name="norm2")(x), shape.hidden, policy, "up")
        return x + residual(dense(gelu(hidden), shape.width, policy, "down"), 1)


class ViT(nn.Module):
    shape: ViTConfig
    grid: tuple[int, int]
    policy: Policy = Policy()

    @nn.compact
    def __call__(
        self,
        images: Float[Array, "n height width 3"],
        windows: Sequence[Window],
        drop_path: DropPath | None = None,
        domains: Domains | None = None,
    ) -> list[Features]:
        """Encodes normalised images. One smaller than the grid takes the positions of the grid's middle."""
        shape, count = self.shape, images.shape[0]
        rows, columns = images.shape[1] // shape.patch, images.shape[2] // shape.patch
        patches = images.reshape(count, rows, shape.patch, columns, shape.patch * 3).swapaxes(2, 3)
        patches = dense(jax.lax.collapse(patches, 3), shape.width, self.policy, "patches")
        positions = self.param(
            "positions", lambda _: 0.1 * jnp.asarray(sine_positions(*self.grid, shape.width))
        )
        top, left = (self.grid[0] - rows) // 2, (self.grid[1] - columns) // 2
        patches += positions[top : top + rows, left : left + columns]
        class_token = self.param("summary", nn.initializers.normal(0.02), (shape.width,))

        maps = [_kept_patches(patches[:, window.rows, window.columns], drop_path) for window in windows]
        sequences, lengths = [], []
        for each in maps:
            tokens = jax.lax.collapse(each, 1, 3)
            length = 1 + tokens.shape[1]
            padding = padded_length(length, shape.width // shape.heads, self.policy) - length
            tokens = jnp.hstack([jnp.broadcast_to(class_token, (count, 1, shape.width)), tokens])
            sequences.append(jnp.pad(tokens, ((0, 0), (0, padding), (0, 0))))
            lengths.append(length)

        x, padded = jnp.hstack(sequences), tuple(sequence.shape[1] for sequence in sequences)
        x = self._blocks(x, tuple(lengths), padded, drop_path)
        outputs = jnp.split(LayerNorm(shape.norm_eps, name="norm")(x), np.cumsum(padded)[:-1], axis=1)
        return [
            Features(out[:, 1:length].reshape(each.shape), out[:, 0])
            for out, length, each in zip(outputs, lengths, maps, strict=True)
        ]

    @nn.nowrap
    def _blocks(
        self, x: Array, lengths: tuple[int, ...], padded: tuple[int, ...], drop_path: DropPath | None
    ) -> Array:
        policy, names = self.policy, [f"block{index}" for index in range(self.shape.depth)]
        block = functools.partial(
            nn.remat(Block) if policy.recompute else Block, self.shape, policy, lengths, padded
        )
        x, kept = x.astype(policy.residual_dtype), _kept_paths(drop_path, len(names))
        # A scan compiles one block and not all. It is slower on a CPU, and where it has to stack every
        # block's activations for a backward pass. An export, which is for "any" platform, has no loops.
        if (
            self.is_initializing()
            or policy.platform in ("cpu", "any")
            or (drop_path and not policy.recompute)
        ):
            for index, name in enumerate(names):
                x = block(name=name)(x, None if kept is None else kept[index])
        else:
            stacked = jax.tree.map(
                lambda *each: jnp.stack(each), *(self.variables["params"][name] for name in names)
            )
            apply: Any = block(parent=None).apply
            x, _ = jax.lax.scan(
                lambda x, own: (apply({"params": own[0]}, x, own[1]), None), x, (stacked, kept)
            )
        return x


def _kept_paths(drop_path: DropPath | None, depth: int) -> Float[Array, "depth n 2"] | None:
    """Each block's factors for its two residuals. The rate grows with the depth."""
    if drop_path is None or not drop_path.rate:
        return None
    chances = 1 - np.linspace(0, drop_path.rate, depth, dtype=np.float32)[:, None]
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, chances, (depth, 2)))(drop_path.keys)
    return (kept / chances).swapaxes(0, 1)


def _kept_patches(patches: Float[Array, "n rows columns d"], drop_path: DropPath | None) -> Array:
    """Patch dropout (Liu et al., 2023). Every row keeps as many, so that stripes can still be pooled."""
    _, rows, columns, _ = patches.shape
    kept = columns if drop_path is None else max(1, round((1 - drop_path.patches) * columns))
    if drop_path is None or kept == columns:
        return patches
    draws = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 1), (rows, columns)))(
        drop_path.keys
    )
    return jnp.take_along_axis(patches, draws.argsort()[..., :kept, None], axis=2)
