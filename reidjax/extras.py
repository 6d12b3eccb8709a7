"""The libraries that only some commands need."""

import importlib
from typing import Any

from reidjax.errors import UserError

_EXTRAS = {
    "av": ("video", "Reading and writing video"),
    "trackeval": ("scoring", "Scoring tracks"),
    "onnx": ("onnx", "Exporting to ONNX"),
    "onnxruntime": ("onnx", "An ONNX file"),
    "tensorflow_datasets": ("tfds", "Preparing a set, or reading another TFDS set,"),
    "torch": ("detector", "A Transformers detector other than a plain DETR"),
    "transformers": ("detector", "A Transformers detector other than a plain DETR"),
}


def require(module: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra, purpose = _EXTRAS[module]
        raise UserError(
            f'{purpose} needs {module} ({error}). In your clone of reidjax, run: pip install ".[{extra}]"'
        ) from None
