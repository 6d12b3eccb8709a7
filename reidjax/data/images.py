"""Image files, PIL images and arrays, decoded to uint8 RGB of one size."""

import hashlib
import io
import os
import stat
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8
from PIL import ExifTags, Image, UnidentifiedImageError

from reidjax import progress
from reidjax.data.broken import BrokenImage, broken_names, skip_broken
from reidjax.data.packed import PackedImage, skipped_when_packed
from reidjax.data.sources import RecordImage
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


StoredImage = str | os.PathLike[str] | PackedImage | RecordImage | Crop
_STORED = (str, os.PathLike, PackedImage, RecordImage, Crop)
ImageLike = StoredImage | Image.Image | np.ndarray
Size = tuple[int, int]

MOST_PIXELS = 50_000_000
FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".3gp"),
    *(".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc", ".dav", ".mjpeg", ".mjpg"),
)
# What makes an image upright, by its EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow's parsers meet damaged bytes with any of these.
PARSING_ERRORS = (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, struct.error)
GREY = 127.5
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def listed(images: ImageLike | Iterable[ImageLike]) -> list[ImageLike]:
    """One image or several, as a list."""
    single = isinstance(images, (*_STORED, Image.Image)) or getattr(images, "ndim", 0) in (2, 3)
    return [images] if single else list(images)  # type: ignore[arg-type, list-item]


def decode(image: ImageLike, size: Size) -> UInt8[np.ndarray, "height width 3"]:
    """One image, upright, at `size` (height, width)."""
    if isinstance(image, np.ndarray) and (image.shape, image.dtype) == ((*size, 3), np.uint8):
        return image
    return _resized(upright(image), size)


def upright(image: ImageLike) -> Image.Image:
    """One image at its own size, turned as its EXIF data says."""
    if isinstance(image, _STORED):
        return _open(image)[0]
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        if problem := array_problem(array):
            raise UserError(problem)
        return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    with _reading(getattr(image, "filename", "") or f"a PIL image of {image.width}×{image.height} pixels"):
        return _turned(image)


def array_problem(array: np.ndarray) -> str | None:
    if (
        array.dtype == np.uint8
        and array.size
        and array.ndim > 1
        and array.shape[2:] in ((), (1,), (3,), (4,))
    ):
        return None
    return (
        f"An image array must be uint8 of shape (height, width, 3), not {array.dtype} of shape {array.shape}."
    )


def checked_bytes(path: StoredImage) -> bytes:
    """The contents of a file that decodes."""
    return _open(path)[1]


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def check_file(path: str | os.PathLike[str]) -> None:
    """Refuses a pipe, which would be waited for, and a video, which would be read into memory whole."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise BrokenImage(str(path), "it is not a regular file", "Name one that is.")
    if str(path).lower().endswith(VIDEO_SUFFIXES):
        remedy = "Cut its people out with `reidjax track MODEL VIDEO --out DIR --crops`, and name the crops."
        raise BrokenImage(str(path), "it is a video", remedy)


def _open(path: StoredImage) -> tuple[Image.Image, bytes]:
    """The upright image, and the bytes that it came from."""
    content = path.read() if isinstance(path, PackedImage | RecordImage) else None
    if not isinstance(content, bytes | None):
        # It has no file, so its pixels stand for one.
        image = in_colour(upright(content))
        return image, b"%d %d " % image.size + image.tobytes()
    with _reading(str(path)):
        if content is None:
            file = Path(path if isinstance(path, os.PathLike) else str(path))
            check_file(file)
            content = file.read_bytes()
        opened = Image.open(io.BytesIO(content), formats=FORMATS)
        if opened.width * opened.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        image = _turned(opened)
    if not isinstance(path, Crop):
        return image, content
    if image.size != path.whole:
        sizes = "{}×{} pixels, and its annotations are for {}×{}".format(*image.size, *path.whole)
        raise UserError(f"Cannot crop the image {path}: it is {sizes}. Correct them, or replace it.")
    return image.crop(path.box), content


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenImage:
        raise
    except Image.DecompressionBombError:
        raise BrokenImage(name, f"it has over {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise BrokenImage(name, "it is not a whole JPEG, PNG, BMP or WebP image") from None
    except PARSING_ERRORS as error:
        raise BrokenImage(name, getattr(error, "strerror", None) or str(error)) from None


def _turned(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` writes all other tags anew, and fails on any that a camera mistyped."""
    image.load()
    try:
        turn = TURNS[image.getexif()[ExifTags.Base.Orientation]]
    except PARSING_ERRORS:
        return image
    turned = image.transpose(turn)
    # Or it would be turned again by whoever reads its metadata next.
    turned.info = {}
    return turned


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
            pixels[run] = [self.decoded(row) for row in flat[run]]

        list(threaded(fill, slices(len(flat), 16)))
        return pixels.reshape(*wanted.shape, *self.size, 3)

    def decoded(self, row: int) -> UInt8[np.ndarray, "height width 3"]:
        return decode(self.images[row], self.size)


class Scan(Stream):
    """A stream that notes each file's digest. A broken image is noted too, and reads as black."""

    def __init__(self, images: Sequence[ImageLike], size: Size) -> None:
        super().__init__(images, size)
        self.digests = np.zeros(len(images), np.uint64)
        self.broken: dict[int, BrokenImage] = {}

    def opened(self, row: int) -> Image.Image | None:
        given = self.images[row]
        try:
            if not isinstance(given, _STORED):
                return upright(given)
            image, content = _open(given)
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
        return np.zeros((*self.size, 3), np.uint8) if image is None else _resized(image, self.size)


Pixels = np.ndarray | Stream


class Readable(NamedTuple):
    """The images of a list that decode."""

    pixels: Pixels
    digests: np.ndarray
    rows: Int[np.ndarray, " n"]
    """Their places in the list."""
    skipped: list[str]
    """The names of the others."""


def read_all(paths: Sequence[StoredImage], size: Size, title: str) -> Readable:
    """Decodes every file once, so that the broken ones are skipped now.

    The pixels are kept if they take under an eighth of the machine's memory, and streamed otherwise.
    A prepared set was checked when it was made, and is always streamed.
    """
    if packed := [path for path in paths if isinstance(path, PackedImage)]:
        # So that a file that is missing or cut short is found before training.
        packed[-1].read()
        digests = np.array([image.digest for image in packed], np.uint64)
        return Readable(Stream(paths, size), digests, np.arange(len(paths)), skipped_when_packed(paths))
    fits = len(paths) * size[0] * size[1] * 3 < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 8
    kept = np.empty((len(paths) if fits else 0, *size, 3), np.uint8)
    scan = Scan(paths, size)

    def read(run: slice) -> int:
        for row in range(run.start, run.stop):
            if fits:
                kept[row] = scan.decoded(row)
            else:
                scan.opened(row)
        return run.stop - run.start

    with progress.bar(title, len(paths)) as bar:
        for count in threaded(read, slices(len(paths), 128)):
            bar.update(count)
    rows = skip_broken(scan.broken, len(paths), title)
    pixels = kept if fits else Stream(paths, size)
    return Readable(
        subset(pixels, rows) if scan.broken else pixels, scan.digests[rows], rows, broken_names(scan.broken)
    )


def subset(pixels: Pixels, rows: slice | Int[np.ndarray, " n"]) -> Pixels:
    """These rows, in this order. A stream stays a stream, so nothing is decoded yet."""
    if isinstance(pixels, Stream):
        return Stream([pixels.images[row] for row in np.arange(len(pixels))[rows]], pixels.size)
    return pixels[rows]


def fingerprint(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def noise(size: Size) -> UInt8[np.ndarray, "2 height width 3"]:
    """Two images to try a model on, the same each time."""
    return np.random.default_rng(0).integers(256, size=(2, *size, 3), dtype=np.uint8)
