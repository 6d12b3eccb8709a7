"""All that embedding, scoring, searching, grouping and tracking ask of a model. This imports no JAX."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from PIL import Image

from reidjax import progress
from reidjax.data.broken import refuse_broken
from reidjax.data.frames import Picture, as_boxes, as_picture, cut_out, refuse_fractions, usable
from reidjax.data.images import ImageLike, Size, listed
from reidjax.data.streams import Pixels, Scan
from reidjax.errors import UserError
from reidjax.export.onnx_file import is_onnx, open_export
from reidjax.files import PathLike
from reidjax.threads import WORKERS, slices, threaded

if TYPE_CHECKING:
    from reidjax.nn.precision import Precision

# A batch's activations should stay in the cache.
PIXELS_PER_BATCH = 2**17
# An int8 file has only one image's activations at a time, and its batch shares each layer's weights.
INT8_BATCH = 16


class Embedder(Protocol):
    """A `ReidModel` or an `OnnxEmbedder`."""

    identity: dict[str, Any]
    """What stored embeddings are tied to. A model and its exports share it."""

    @property
    def size(self) -> Size:
        """The height and width that images are resized to."""

    @property
    def dimensions(self) -> int:
        """The length of an embedding."""

    def embed_pixels(self, pixels: Pixels) -> Float[np.ndarray, "n d"]:
        """Embeds images of the model's size, on this host alone."""

    def embed_together(self, pixels: Pixels) -> np.ndarray:
        """As `embed_pixels`. Within a run, all hosts must call it."""
        return self.embed_pixels(pixels)

    def embed(self, images: ImageLike | Iterable[ImageLike]) -> Float[np.ndarray, "n d"]:
        """Unit-length float32 features, one row for each path, PIL image or uint8 RGB array.

        Images may differ in size. The dot product of two rows is the images' similarity.
        If any cannot be read, one `UserError` names them all.
        """
        scan = Scan(listed(images), self.size)
        features = self.embed_pixels(scan)
        refuse_broken(scan.broken)
        return features

    def embed_crops(self, crops: Sequence[Picture]) -> Float[np.ndarray, "n d"]:
        """Embeds one frame's RGB crops. After the first call, no number of them waits for a compilation."""
        return self.embed(crops)

    def extract_embeddings(self, detections: Any, frame: ArrayLike | Image.Image) -> Float[np.ndarray, "n d"]:
        """A row of features for each box. One that covers no pixel of the frame gets zeros.

        Args:
            detections: `supervision.Detections`, or (n, 4) as left, top, right and bottom in pixels.
            frame: A uint8 array in BGR, as `supervision` and OpenCV read video; or a PIL image.
        """
        boxes, picture = as_boxes(getattr(detections, "xyxy", detections)), as_picture(frame)
        refuse_fractions(boxes)
        if picture.ndim == 3 and not isinstance(frame, Image.Image):
            picture = picture[..., ::-1]
        features, kept = np.zeros((len(boxes), self.dimensions), np.float32), usable(boxes, picture)
        features[kept] = self.embed_crops(cut_out(picture, boxes[kept]))
        return features


class OnnxEmbedder(Embedder):
    """A ReID model that `reidjax export` wrote as ONNX, in ONNX Runtime on the CPU."""

    def __init__(self, path: PathLike) -> None:
        self._session, self.identity = open_export(path)
        if not self._session.embeds:
            raise UserError(f"{path} is a keypoint model's export. Name a ReID model, or this one's folder.")
        self.precision = self._session.metadata.precision

    @property
    def size(self) -> Size:
        return self._session.size

    @property
    def dimensions(self) -> int:
        return self._session.output.shape[1]

    def embed_pixels(self, pixels: Pixels) -> Float[np.ndarray, "n d"]:
        features = np.empty((len(pixels), self.dimensions), np.float32)
        most = INT8_BATCH if self.precision == "int8" else PIXELS_PER_BATCH // (self.size[0] * self.size[1])
        batch = max(1, min(most, -(-len(pixels) // WORKERS)))

        # Each thread decodes its own batches, so that one decodes while another infers.
        def fill(rows: slice) -> int:
            features[rows] = self._session(pixels[rows])
            return rows.stop - rows.start

        with progress.bar("embedding", len(pixels)) as bar:
            for count in threaded(fill, slices(len(pixels), batch)):
                bar.update(count)
        return features


def load_embedder(path: PathLike, precision: "Precision" = "auto") -> Embedder:
    """Opens a ReID model's folder, as `reidjax.load` does, or an ONNX file that reidjax wrote."""
    if not is_onnx(path):
        from reidjax.reid.model import load

        return load(path, precision)
    model = OnnxEmbedder(path)
    if precision not in ("auto", model.precision):
        raise UserError(
            f"{path} was exported in {model.precision}, and cannot run in {precision}. "
            "Leave the precision out, or name the model's folder."
        )
    return model
