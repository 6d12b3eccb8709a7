"""A vision transformer for any grid of patches (ViTReID, Eqs. 2-7)."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from reidjax.models.layers import Arithmetic, Dense, LayerNorm, attend, gelu, padded_length
from reidjax.settings import Count, Positive, Settings


class Backbone(Settings):
    """The shape of a ViT."""

    patch: Count
    width: Count
    depth: Count
    heads: Count
    hidden: Count
    norm_eps: Positive = 1e-6
    layer_scale: bool = False


class Window(NamedTuple):
    """Some rows and columns of a grid of patches. Each window is a sequence of its own."""

    rows: slice = slice(None)
    columns: slice = slice(None)


class Noise(NamedTuple):
    """Stochastic depth: one key for each image, and the chance that the last block's residuals drop out."""

    keys: Key[Array, " n"]
    drop_path: float


class Tokens(NamedTuple):
    """A window's output."""

    summary: Float[Array, "n d"]
    patches: Float[Array, "n patches d"]


def sine_positions(rows: int, columns: int, width: int) -> Float[np.ndarray, "rows columns width"]:
    """Sines in the even channels and cosines in the odd ones: half for the row, half for the column."""
    channel = np.arange(width)
    frequencies = 100.0 ** (-(channel // 4 * 4) / width)
    places = np.where(channel // 2 % 2 == 0, np.arange(rows)[:, None, None], np.arange(columns)[:, None])
    return np.sin(places * frequencies + channel % 2 * np.pi / 2).astype(np.float32)


class Block(nn.Module):
    """Sequences lie side by side, so that they share every product but attention's."""

    shape: Backbone
    arithmetic: Arithmetic
    lengths: tuple[int, ...]
    padded_lengths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "n tokens d"], kept: Float[Array, "n 2"] | None) -> Array:
        shape, arithmetic = self.shape, self.arithmetic

        def residual(update: Array, index: int) -> Array:
            update = update.astype(jnp.float32)
            if shape.layer_scale:
                update *= self.param(f"gain{index + 1}", nn.initializers.ones, (shape.width,))
            return update if kept is None else update * kept[:, index, None, None]

        qkv = Dense(3 * shape.width, arithmetic, name="qkv")(LayerNorm(shape.norm_eps, name="norm1")(x))
        qkv = qkv.reshape(*x.shape[:2], 3, shape.heads, shape.width // shape.heads)
        sequences = jnp.split(qkv, np.cumsum(self.padded_lengths)[:-1], axis=1)
        mixed = [
            attend(each, length, arithmetic) for each, length in zip(sequences, self.lengths, strict=True)
        ]
        x += residual(Dense(shape.width, arithmetic, name="out")(jnp.hstack(mixed).reshape(x.shape)), 0)
        hidden = Dense(shape.hidden, arithmetic, name="up")(LayerNorm(shape.norm_eps, name="norm2")(x))
        return x + residual(Dense(shape.width, arithmetic, name="down")(gelu(hidden)), 1)


class ViT(nn.Module):
    shape: Backbone
    grid: tuple[int, int]
    arithmetic: Arithmetic = Arithmetic()

    @nn.compact
    def __call__(
        self, images: Float[Array, "n height width 3"], windows: Sequence[Window], noise: Noise | None = None
    ) -> list[Tokens]:
        """Encodes normalised images. One smaller than the grid takes the positions of the grid's middle."""
        shape, count = self.shape, images.shape[0]
        rows, columns = images.shape[1] // shape.patch, images.shape[2] // shape.patch
        patches = images.reshape(count, rows, shape.patch, columns, shape.patch * 3).swapaxes(2, 3)
        patches = Dense(shape.width, self.arithmetic, name="patches")(jax.lax.collapse(patches, 3))
        positions = self.param(
            "positions", lambda _: 0.1 * jnp.asarray(sine_positions(*self.grid, shape.width))
        )
        top, left = (self.grid[0] - rows) // 2, (self.grid[1] - columns) // 2
        patches += positions[top : top + rows, left : left + columns]
        summary = self.param("summary", nn.initializers.normal(0.02), (shape.width,))

        sequences, lengths = [], []
        for window in windows:
            tokens = jax.lax.collapse(patches[:, window.rows, window.columns], 1, 3)
            length = 1 + tokens.shape[1]
            padding = padded_length(length, shape.width // shape.heads, self.arithmetic) - length
            tokens = jnp.hstack([jnp.broadcast_to(summary, (count, 1, shape.width)), tokens])
            sequences.append(jnp.pad(tokens, ((0, 0), (0, padding), (0, 0))))
            lengths.append(length)

        x, padded = jnp.hstack(sequences), tuple(sequence.shape[1] for sequence in sequences)
        block = nn.remat(Block) if self.arithmetic.recompute else Block
        for index, kept in enumerate(_kept_paths(noise, shape.depth)):
            x = block(shape, self.arithmetic, tuple(lengths), padded, name=f"block{index}")(x, kept)
        outputs = jnp.split(LayerNorm(shape.norm_eps, name="norm")(x), np.cumsum(padded)[:-1], axis=1)
        return [Tokens(out[:, 0], out[:, 1:length]) for out, length in zip(outputs, lengths, strict=True)]


def _kept_paths(noise: Noise | None, depth: int) -> Sequence[Float[Array, "n 2"] | None]:
    """Each block's factors for its two residuals. The rate grows with the depth."""
    if noise is None or not noise.drop_path:
        return [None] * depth
    chances = 1 - np.linspace(0, noise.drop_path, depth, dtype=np.float32)[:, None]
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, chances, (depth, 2)))(noise.keys)
    return jnp.unstack(kept / chances, axis=1)
