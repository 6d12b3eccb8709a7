"""What each tool feeds an ONNX file."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8


class Bytes(NamedTuple):
    """Images as reidjax decodes them."""

    description: str = "uint8 (batch, height, width, 3), RGB from 0 to 255, not normalised"

    def fed(self, images: UInt8[np.ndarray, "n height width 3"]) -> UInt8[np.ndarray, "n height width 3"]:
        return images

    def pixels(self, fed: Any) -> Any:
        return fed


class Floats(NamedTuple):
    """Channels first, as (RGB - offsets) / scales, where RGB runs from 0 to 255."""

    offsets: np.ndarray
    scales: np.ndarray
    scaling: str

    @property
    def description(self) -> str:
        return f"float32 (batch, 3, height, width), {self.scaling}"

    def fed(self, images: UInt8[np.ndarray, "n height width 3"]) -> Float[np.ndarray, "n 3 height width"]:
        floats = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
        floats -= self.offsets
        floats /= self.scales
        return floats

    def pixels(self, fed: Any) -> Any:
        """Undoes `fed`, inside the graph."""
        return (fed * self.scales + self.offsets).transpose(0, 2, 3, 1)


def _per_channel(*values: float) -> np.ndarray:
    return np.array(values, np.float32).reshape(1, -1, 1, 1)


INPUTS: dict[str, Bytes | Floats] = {
    "reidjax": Bytes(),
    "boxmot": Floats(
        255 * _per_channel(0.485, 0.456, 0.406),
        255 * _per_channel(0.229, 0.224, 0.225),
        "(RGB / 255 - mean) / std, with mean 0.485, 0.456, 0.406 and std 0.229, 0.224, 0.225",
    ),
    "ultralytics": Floats(_per_channel(0, 0, 0), _per_channel(255, 255, 255), "RGB from 0 to 1"),
    "deepstream": Floats(_per_channel(0, 0, 0), _per_channel(1, 1, 1), "RGB from 0 to 255"),
}
"""By the value of `--for`."""
