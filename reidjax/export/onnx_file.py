"""An ONNX file that reidjax wrote: its metadata, and running it in ONNX Runtime. This imports no JAX."""

import hashlib
import io
import json
import os
from typing import IO, Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import UInt8

from reidjax.errors import UserError, first_line
from reidjax.export.inputs import INPUTS
from reidjax.extras import require
from reidjax.files import PathLike, read_bytes
from reidjax.retries import retried
from reidjax.threads import WORKERS

PRODUCER, INPUT = "reidjax", "images"


class Metadata(NamedTuple):
    """The defaults hold for a file without metadata."""

    tool: str = "reidjax"
    precision: str = "float32"
    model: dict[str, Any] | None = None
    """The identity of the model that was exported."""

    def properties(self) -> dict[str, str]:
        return {
            "reidjax.for": self.tool,
            "reidjax.input": INPUTS[self.tool].description,
            "reidjax.precision": self.precision,
            "reidjax.model": json.dumps(self.model),
        }

    @classmethod
    def from_properties(cls, properties: dict[str, str]) -> "Metadata":
        if "reidjax.for" not in properties:
            return cls()
        tool, precision, model = (properties[f"reidjax.{key}"] for key in ("for", "precision", "model"))
        return cls(tool, precision, json.loads(model))


def is_ours(file: IO[bytes]) -> bool:
    """The protocol buffer begins with its version and `producer_name`, so the weights need not be read."""
    return b"\x12\x07" + PRODUCER.encode() in file.read(16)


@retried
def is_onnx(path: PathLike) -> bool:
    """Whether `path` is a file that is named as ONNX, or that reidjax wrote as ONNX under any name."""
    file = epath.Path(path).expanduser()
    # Opening a pipe would wait for ever, and epath takes one for a file.
    if not (file.is_file() if "://" in str(file) else os.path.isfile(file)):
        return False
    with file.open("rb") as opened:
        return file.suffix.lower() == ".onnx" or is_ours(opened)


def runtime() -> Any:
    # ONNX Runtime otherwise reports its use to Microsoft, from the moment that it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime")


class Session:
    """Runs an export on the CPU, on images as reidjax decodes them, whichever tool it is for."""

    def __init__(self, content: bytes) -> None:
        options = runtime().SessionOptions()
        # `WORKERS` threads run a batch each. Only cores beyond those help within a batch.
        options.intra_op_num_threads = (os.cpu_count() or 1) - WORKERS + 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        self._session = runtime().InferenceSession(
            content, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        self.metadata = Metadata.from_properties(self._session.get_modelmeta().custom_metadata_map)
        self._input = INPUTS[self.metadata.tool]
        [images], [self.output] = self._session.get_inputs(), self._session.get_outputs()
        height, width = images.shape[1:3] if images.type == "tensor(uint8)" else images.shape[2:]
        self.size: tuple[int, int] = height, width
        self.embeds = self.output.name == "features"

    def __call__(self, images: UInt8[np.ndarray, "n height width 3"]) -> np.ndarray:
        return self._session.run(None, {INPUT: self._input.fed(images)})[0]


def open_export(path: PathLike) -> tuple[Session, dict[str, Any]]:
    """The file's session, and the identity of its model."""
    content = read_bytes(epath.Path(path).expanduser())
    if not is_ours(io.BytesIO(content)):
        raise UserError(
            f"{path} is not an ONNX file that reidjax wrote, so what it takes is unknown. "
            "As MODEL, name a model folder or a file from `reidjax export MODEL --format onnx`."
        )
    runtime()
    try:
        session = Session(content)
    # ONNX Runtime's errors have no base class of their own.
    except Exception as error:
        raise UserError(
            f"Cannot open {path}: {first_line(error)}\n"
            "It is damaged, or from a newer reidjax. Copy or export it again."
        ) from None
    return session, session.metadata.model or {"onnx_sha256": hashlib.sha256(content).hexdigest()}
