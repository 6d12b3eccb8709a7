"""Image files, PIL images and arrays, decoded to uint8 RGB of one size."""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image, ImageOps, UnidentifiedImageError

from reidjax import progress
from reidjax.data.packed import PackedImage
from reidjax.errors import UserError
from reidjax.threads import slices, threaded


@dataclass(frozen=True, slots=True)
class Crop:
    """The part of an image file within a box."""

    path: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom."""
    whole: tuple[int, int]
    """The width and height of the image that the box was drawn on."""

    def __str__(self) -> str:
        return self.path


StoredImage = str | os.PathLike[str] | PackedImage | Crop
ImageLike = StoredImage | Image.Image | np.ndarray
Size = tuple[int, int]

MOST_PIXELS = 50_000_000
FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
GREY = 127.5
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def listed(images: ImageLike | Iterable[ImageLike]) -> list[ImageLike]:
    """One image or several, as a list."""
    single = isinstance(images, str | os.PathLike | PackedImage | Crop | Image.Image) or getattr(
        images, "ndim", 0
    ) in (2, 3)
    return [images] if single else list(images)  # type: ignore[arg-type, list-item]


def decode(image: ImageLike, size: Size) -> UInt8[np.ndarray, "height width 3"]:
    """One image, upright, at `size` (height, width)."""
    if isinstance(image, np.ndarray) and (image.shape, image.dtype) == ((*size, 3), np.uint8):
        return image
    return _resized(upright(image), size)


def upright(image: ImageLike) -> Image.Image:
    """One image at its own size, turned as its EXIF data says."""
    if isinstance(image, str | os.PathLike | PackedImage | Crop):
        return _open(image)[0]
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        if (
            array.dtype != np.uint8
            or array.size == 0
            or array.ndim < 2
            or array.shape[2:] not in ((), (3,), (4,))
        ):
            raise UserError(
                "An image array must be uint8 of shape (height, width, 3), "
                f"not {array.dtype} of shape {array.shape}."
            )
        return Image.fromarray(array)
    return ImageOps.exif_transpose(image)


def checked_bytes(path: StoredImage) -> bytes:
    """The contents of a file that decodes."""
    return _open(path)[1]


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _open(path: StoredImage) -> tuple[Image.Image, bytes]:
    """The upright image, and the bytes that it came from."""
    content = path.read_bytes() if isinstance(path, PackedImage) else None
    try:
        content = content or Path(path if isinstance(path, os.PathLike) else str(path)).read_bytes()
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if not isinstance(path, Crop):
            return image, content
        if image.size == path.whole:
            return image.crop(path.box), content
        problem = "it is {}×{} pixels, and its annotations are for {}×{}".format(*image.size, *path.whole)
    except Image.DecompressionBombError:
        problem = f"it has over {MOST_PIXELS:,} pixels"
    except UnidentifiedImageError:
        problem = "it is not a whole JPEG, PNG, BMP or WebP image"
    except (OSError, SyntaxError, ValueError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    raise UserError(f"Cannot read the image {path}: {problem}. Replace it or move it out.")


def in_colour(image: Image.Image) -> Image.Image:
    """The image in 8-bit RGB."""
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255 instead of scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGBA").convert("RGB")


def _resized(image: Image.Image, size: Size) -> np.ndarray:
    image = in_colour(image)
    return np.asarray(
        image if image.size == size[::-1] else image.resize(size[::-1], Image.Resampling.BICUBIC)
    )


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
            pixels[run] = [decode(self.images[row], self.size) for row in flat[run]]

        list(threaded(fill, slices(len(flat), 16)))
        return pixels.reshape(*wanted.shape, *self.size, 3)


Pixels = np.ndarray | Stream


def read_all(paths: Sequence[StoredImage], size: Size, title: str) -> tuple[Pixels, np.ndarray]:
    """Decodes every file once, so that a broken one is found now, and returns each file's digest too.

    The pixels are kept if they take under an eighth of the machine's memory, and streamed otherwise.
    A prepared set was checked when it was made, and is always streamed.
    """
    if packed := [path for path in paths if isinstance(path, PackedImage)]:
        # So that a file that is missing or cut short is found before training.
        packed[-1].read_bytes()
        return Stream(paths, size), np.array([image.digest for image in packed], np.uint64)
    fits = len(paths) * size[0] * size[1] * 3 < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 8
    kept = np.empty((len(paths) if fits else 0, *size, 3), np.uint8)
    digests = np.empty(len(paths), np.uint64)

    def read(run: slice) -> int:
        for row in range(run.start, run.stop):
            image, content = _open(paths[row])
            digests[row] = digest(content)
            if fits:
                kept[row] = _resized(image, size)
        return run.stop - run.start

    with progress.bar(title, len(paths)) as bar:
        for count in threaded(read, slices(len(paths), 128)):
            bar.update(count)
    return kept if fits else Stream(paths, size), digests


def subset(pixels: Pixels, rows: slice | Int[np.ndarray, " n"]) -> Pixels:
    """These rows, in this order. A stream stays a stream, so nothing is decoded yet."""
    if isinstance(pixels, Stream):
        return Stream([pixels.images[row] for row in np.arange(len(pixels))[rows]], pixels.size)
    return pixels[rows]


def fingerprint(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
