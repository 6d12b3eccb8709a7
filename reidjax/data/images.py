"""Image files, PIL images and arrays, decoded to uint8 RGB of one size."""

import hashlib
import io
import os
import stat
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt8
from PIL import ExifTags, Image, UnidentifiedImageError

from reidjax import progress
from reidjax.data import memory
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
_STORED = (str, PackedImage, RecordImage, Crop, os.PathLike)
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


def as_plain_rgb(path: StoredImage) -> tuple[bytes, int]:
    """A JPEG or PNG in which any decoder finds our pixels, and the digest of the original.

    It is the file itself if that is upright, 8-bit RGB.
    """
    image, content = _open(path)
    original = path.digest if isinstance(path, PackedImage) else digest(content)
    # Pillow calls 16-bit colour RGB too. A PNG's depth is its 25th byte.
    plain = content.startswith(b"\xff\xd8") or (content.startswith(b"\x89PNG") and content[24] == 8)
    if not (plain and image.format and image.mode == "RGB" and "transparency" not in image.info):
        Image.fromarray(np.asarray(in_colour(image))).save(file := io.BytesIO(), "PNG")
        content = file.getvalue()
    return content, original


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
    content = _fetched(path)
    image = _loaded(path, _parsed(path, content))
    if isinstance(content, bytes):
        return image, content
    # It has no file, so its pixels stand for one.
    image = in_colour(image)
    return image, b"%d %d " % image.size + image.tobytes()


def _fetched(image: ImageLike) -> bytes | Image.Image | np.ndarray:
    if isinstance(image, (PackedImage, RecordImage)):
        return image.read()
    if not isinstance(image, _STORED):
        return image
    with _reading(image):
        file = Path(image if isinstance(image, os.PathLike) else str(image))
        check_file(file)
        return file.read_bytes()


def _parsed(name: ImageLike, content: bytes | Image.Image | np.ndarray) -> Image.Image:
    """Of a file, only the header is read yet."""
    if not isinstance(content, bytes):
        return upright(content)
    with _reading(name):
        opened = Image.open(io.BytesIO(content), formats=FORMATS)
        if opened.width * opened.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        return opened


def _loaded(path: ImageLike, opened: Image.Image) -> Image.Image:
    with _reading(path):
        image = _turned(opened)
    if not isinstance(path, Crop):
        return image
    if image.size != path.whole:
        sizes = "{}×{} pixels, and its annotations are for {}×{}".format(*image.size, *path.whole)
        raise UserError(f"Cannot crop the image {path}: it is {sizes}. Correct them, or replace it.")
    return image.crop(path.box)


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except BrokenImage:
        raise
    except Image.DecompressionBombError:
        raise BrokenImage(str(name), f"it has over {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise BrokenImage(str(name), "it is not a whole JPEG, PNG, BMP or WebP image") from None
    except PARSING_ERRORS as error:
        raise BrokenImage(str(name), getattr(error, "strerror", None) or str(error)) from None


def _turned(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` writes all other tags anew, and fails on any that a camera mistyped."""
    image.load()
    # Most crops have no metadata, and looking for a tag in none still takes time.
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return image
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

    def stacked(self, shape: tuple[int, ...]) -> UInt8[np.ndarray, "... height width 3"]:
        """All its images, decoded on the calling thread."""
        pixels = np.empty((len(self), *self.size, 3), np.uint8)
        for run in slices(len(self), 32):
            # Stage by stage is quicker than image by image, since each stage's code stays in the cache.
            images = self.images[run]
            opened = deque(map(_parsed, images, [_fetched(image) for image in images]))
            for row, image in enumerate(images, run.start):
                pixels[row] = _resized(_loaded(image, opened.popleft()), self.size)
        return pixels.reshape(*shape, *self.size, 3)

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

    The pixels are kept if they fit the memory budget, and streamed otherwise.
    """
    from reidjax.replicas import empty_pixels  # It imports JAX, which embedding with an ONNX file can spare.

    stream = Stream(paths, size)
    held = empty_pixels((len(paths), *size, 3)) if stream.nbytes <= memory.budget() else None
    if packed := [path for path in paths if isinstance(path, PackedImage)]:
        return _read_packed(packed, stream, held, title)
    scan = Scan(paths, size)
    for _ in _read_runs(scan.opened if held is None else scan.decoded, held, len(paths), title):
        pass
    rows = skip_broken(scan.broken, len(paths), title)
    pixels = stream if held is None else held
    return Readable(
        rearrange(pixels, rows) if scan.broken else pixels,
        scan.digests[rows],
        rows,
        broken_names(scan.broken),
    )


def _read_packed(images: list[PackedImage], stream: Stream, held: np.ndarray | None, title: str) -> Readable:
    """A prepared set was checked when it was made, so one that streams takes no pass."""
    for pack in dict.fromkeys(image.pack for image in images):
        pack.check()
    for run in () if held is None else _read_runs(stream.decoded, held, len(images), title):
        # So a set in a bucket needs disk space only for the shards that are being decoded.
        following = {image.pack for image in images[run.stop : run.stop + 1]}
        for pack in {image.pack for image in images[run]} - following:
            pack.release()
    digests = np.array([image.digest for image in images], np.uint64)
    return Readable(
        stream if held is None else held, digests, np.arange(len(images)), skipped_when_packed(images)
    )


def _read_runs(
    read: Callable[[int], Any], into: np.ndarray | None, count: int, title: str
) -> Iterator[slice]:
    """Reads the rows on threads, and yields each run of them once it and all before it are done."""

    def read_run(run: slice) -> slice:
        for row in range(run.start, run.stop):
            image = read(row)
            if into is not None:
                into[row] = image
        return run

    with progress.bar(title, count) as bar:
        for run in threaded(read_run, slices(count, 128)):
            bar.update(run.stop - run.start)
            yield run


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


def fingerprint(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def noise(size: Size) -> UInt8[np.ndarray, "2 height width 3"]:
    """Two images to try a model on, the same each time."""
    return np.random.default_rng(0).integers(256, size=(2, *size, 3), dtype=np.uint8)
