"""Lists of images that read like arrays, and are decoded only when asked for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

from reidjax.data.broken import BrokenImage
from reidjax.data.fingerprints import digest
from reidjax.data.images import (
    STORED,
    Crop,
    ImageLike,
    Size,
    decode,
    decode_all,
    open_stored,
    resized,
    upright,
)
from reidjax.data.packed import PackedImage
from reidjax.data.sources import RecordImage
from reidjax.threads import slices, threaded


@dataclass(frozen=True)
class Stream:
    """Reads like an array of decoded images, and decodes the rows asked for each time."""

    images: Sequence[ImageLike]
    size: Size

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | Int[np.ndarray, "..."]) -> UInt8[np.ndarray, "... height width 3"]:
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        flat = wanted.ravel()
        pixels = np.empty((len(flat), *self.size, 3), np.uint8)

        def fill(run: slice) -> None:
            pixels[run] = [self.decoded(row) for row in flat[run]]

        runs = list(slices(len(flat), 16))
        # Starting a thread for a single run would add a tenth to its time.
        list(threaded(fill, runs) if len(runs) > 1 else map(fill, runs))
        return pixels.reshape(*wanted.shape, *self.size, 3)

    def decoded(self, row: int) -> UInt8[np.ndarray, "height width 3"]:
        return decode(self.images[row], self.size)

    def stacked(self, shape: tuple[int, ...]) -> UInt8[np.ndarray, "... height width 3"]:
        """All its images, decoded on the calling thread."""
        return decode_all(self.images, self.size).reshape(*shape, *self.size, 3)

    @property
    def nbytes(self) -> int:
        return len(self) * self.size[0] * self.size[1] * 3

    def is_portable(self) -> bool:
        """Whether another process can read these images for itself, with nothing copied for it."""
        return all(
            isinstance(image, str | os.PathLike | Crop)
            or (isinstance(image, PackedImage) and not image.pack.remote)
            or (isinstance(image, RecordImage) and image.column.portable)
            for image in self.images
        )


class Scan(Stream):
    """A stream that notes each file's digest. A broken image is noted too, and reads as black."""

    def __init__(self, images: Sequence[ImageLike], size: Size) -> None:
        super().__init__(images, size)
        self.digests = np.zeros(len(images), np.uint64)
        self.broken: dict[int, BrokenImage] = {}

    def opened(self, row: int) -> Image.Image | None:
        given = self.images[row]
        try:
            if not isinstance(given, STORED):
                return upright(given)
            image, content = open_stored(given)
        except BrokenImage as error:
            # A new one, since a traceback would keep the file's bytes in memory.
            self.broken[int(row)] = BrokenImage(*error.args)
            return None
        self.digests[row] = digest(content)
        return image

    def decoded(self, row: int) -> UInt8[np.ndarray, "height width 3"]:
        if isinstance(self.images[row], np.ndarray):
            return super().decoded(row)
        image = self.opened(row)
        return np.zeros((*self.size, 3), np.uint8) if image is None else resized(image, self.size)


Pixels = np.ndarray | Stream


def subset(pixels: Pixels, rows: slice | Int[np.ndarray, " n"]) -> Pixels:
    """These rows, in this order. A stream stays a stream, so nothing is decoded yet."""
    if isinstance(pixels, Stream):
        images = pixels.images
        return Stream(images[rows] if isinstance(rows, slice) else [images[row] for row in rows], pixels.size)
    return pixels[rows]


def rearrange(pixels: Pixels, rows: Int[np.ndarray, " n"]) -> Pixels:
    """As `subset`, but it overwrites `pixels`, and so needs no room for a second copy."""
    if isinstance(pixels, Stream):
        return subset(pixels, rows)
    for band in slices(pixels.shape[1], 4):
        pixels[: len(rows), band] = pixels[rows, band]
    return pixels[: len(rows)]
