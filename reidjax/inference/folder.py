"""The stored form of a model: `model.json` and `weights.safetensors`, and nothing else."""

import hashlib
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from etils import epath
from flax import traverse_util

from reidjax import files
from reidjax.errors import UserError
from reidjax.models.encoder import Architecture, Preprocessing
from reidjax.settings import Settings, build

FORMAT_VERSION = 1
CARD, WEIGHTS = "model.json", "weights.safetensors"


class Card(Settings):
    """The contents of `model.json`."""

    format_version: Literal[1]
    kind: Literal["reid"]
    architecture: Architecture
    preprocessing: Preprocessing
    weights_sha256: str


def write_model(
    folder: files.PathLike,
    architecture: Architecture,
    preprocessing: Preprocessing,
    variables: dict[str, Any],
) -> None:
    flat = traverse_util.flatten_dict(variables, sep="/")
    weights = safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in flat.items()})
    card = Card(
        format_version=1,
        kind="reid",
        architecture=architecture,
        preprocessing=preprocessing,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
    )
    files.write_bytes(epath.Path(folder) / WEIGHTS, weights)
    files.write_json(epath.Path(folder) / CARD, card.model_dump())


def find_model(path: files.PathLike) -> epath.Path | None:
    """`path` if it is a model folder, or the one inside a work folder or a checkpoint."""
    folder = epath.Path(path).expanduser()
    return next((each for each in (folder, folder / "model") if (each / CARD).exists()), None)


def read_model(path: files.PathLike) -> tuple[Card, dict[str, Any]]:
    folder = find_model(path)
    if folder is None:
        problem = f"has no {CARD}" if epath.Path(path).exists() else "does not exist"
        raise UserError(f"The model {path} {problem}. Name a finished run's model/ folder, or a checkpoint.")
    try:
        values = files.read_json(folder / CARD)
        newer = values["format_version"] > FORMAT_VERSION
        if not newer:
            card, weights = build(Card, values), (folder / WEIGHTS).read_bytes()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"The model {folder} is damaged: {error}") from None
    if newer:
        raise UserError(
            f"The model {folder} has format version {values['format_version']}, and this reidjax reads "
            f"up to {FORMAT_VERSION}. Upgrade reidjax."
        )
    if hashlib.sha256(weights).hexdigest() != card.weights_sha256:
        raise UserError(f"The model {folder} is damaged: {WEIGHTS} is not the file that {CARD} describes.")
    return card, traverse_util.unflatten_dict(safetensors.numpy.load(weights), sep="/")
