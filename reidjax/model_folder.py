"""The stored form of a model: `model.json` and `weights.safetensors`, and nothing else."""

import hashlib
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import safetensors.numpy
from etils import epath
from flax import traverse_util

from reidjax import files
from reidjax.errors import MissingCode, UserError
from reidjax.retries import retried
from reidjax.settings import Settings, build

FORMAT_VERSION = 1
CARD, WEIGHTS = "model.json", "weights.safetensors"


class Card(Settings):
    """The contents of `model.json`. Each kind of model adds its own fields."""

    TRAINED_BY: ClassVar[str]
    """A config that trains this kind of model."""

    format_version: Literal[1] = 1
    kind: str
    weights_sha256: str = ""

    def abstract_variables(self, stored: dict[str, Any]) -> dict[str, Any]:
        """The variables that the card describes, as shapes. `stored` says which optional parts there are."""
        return stored


Kind = TypeVar("Kind", bound=Card)


def write_model(folder: files.PathLike, card: Card, variables: dict[str, Any]) -> None:
    flat = traverse_util.flatten_dict(variables, sep="/")
    weights = safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in flat.items()})
    files.write_bytes(epath.Path(folder) / WEIGHTS, weights)
    digest = {"weights_sha256": hashlib.sha256(weights).hexdigest()}
    files.write_json(epath.Path(folder) / CARD, card.model_dump() | digest)


@retried
def find_model(path: files.PathLike) -> epath.Path | None:
    """`path` if it is a model folder, or the one inside a work folder or a checkpoint."""
    folder = epath.Path(path).expanduser()
    found = [each for each in (folder, folder / "model") if (each / CARD).exists()]
    if len(found) > 1:
        raise UserError(
            f"{path} is a model, and holds another in model/. Name {found[1]} for that one, "
            f"or move {CARD} and {WEIGHTS} to a folder of their own."
        )
    return found[0] if found else None


def _why_no_model(path: epath.Path) -> str:
    wanted = "MODEL is a finished run's work folder, its model/ folder or a checkpoint."
    if not path.exists():
        return f"The model {path} does not exist. {wanted}"
    if path.name in (CARD, WEIGHTS):
        return f"{path} is only a part of a model. Name its folder, {path.parent}."
    if not path.is_dir():
        return f"{path} is a file, not a model. Was MODEL left out? It comes first.\n{wanted}"
    if (path / "checkpoints").is_dir() and (path / "data.json").exists():
        return f"The run in {path} has no model yet. Repeat its command to finish it, or name a checkpoint."
    if (path / WEIGHTS).exists() or (path / "model" / WEIGHTS).exists():
        return f"The model {path} is damaged: it has no {CARD}. Copy it again."
    if any(path.glob("*.safetensors")):
        return f"{path} holds weights, but no reidjax model. Train from them with --config.model.weights."
    return f"{path} is not a model: it has no {CARD}. Was MODEL left out? It comes first.\n{wanted}"


@retried
def _read_card(path: files.PathLike) -> tuple[dict[str, Any], epath.Path]:
    """The contents of the card of the model at `path`, and the folder that it is in."""
    folder = find_model(path)
    if folder is None:
        raise UserError(_why_no_model(epath.Path(path).expanduser()))
    try:
        values = files.read_json(folder / CARD)
        if values["format_version"] <= FORMAT_VERSION:
            return values | {"kind": str(values["kind"])}, folder
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"The model {folder} is damaged: {error}") from None
    raise UserError(
        f"The model {folder} has format version {values['format_version']}, and this reidjax reads "
        f"up to {FORMAT_VERSION}. Upgrade reidjax."
    )


def model_kind(path: files.PathLike) -> str:
    return _read_card(path)[0]["kind"]


def model_identity(path: files.PathLike) -> dict[str, Any]:
    """All that decides a model's outputs."""
    card = _read_card(path)[0]
    return {key: card[key] for key in ("weights_sha256", "architecture", "preprocessing") if key in card}


def read_model(path: files.PathLike, kind: type[Kind]) -> tuple[Kind, dict[str, Any]]:
    """The card and the variables of a model, which has to be of this kind. Any kind is a plain `Card`."""
    values, folder = _read_card(path)
    if kind is Card:
        values = {name: value for name, value in values.items() if name in Card.model_fields}
    elif values["kind"] != (wanted := kind.model_fields["kind"].default):
        raise UserError(
            f"The model {path} is of the kind {values['kind']!r}. "
            f"This needs a {wanted!r} model, as --config {kind.TRAINED_BY} trains."
        )
    try:
        card, weights = build(kind, values), files.read_bytes(folder / WEIGHTS)
    except MissingCode:
        raise
    except (OSError, UserError) as error:
        raise UserError(f"The model {folder} is damaged: {error}") from None
    if hashlib.sha256(weights).hexdigest() != card.weights_sha256:
        raise UserError(f"The model {folder} is damaged: {WEIGHTS} is not the file that {CARD} describes.")
    variables = traverse_util.unflatten_dict(safetensors.numpy.load(weights), sep="/")
    if misfit := _misfit(card, variables):
        raise UserError(
            f"The model {folder} is damaged: {CARD} does not fit the weights. {misfit} "
            f"Restore the {CARD} that was saved with them."
        )
    return card, variables


def _misfit(card: Card, variables: dict[str, Any]) -> str | None:
    """The first difference in a name or a shape. Flax itself ignores weights that it does not need."""
    try:
        described = card.abstract_variables(variables)
    except (TypeError, ValueError, ZeroDivisionError):
        return "Its sizes make no network."
    wanted, found = (
        {name: leaf.shape for name, leaf in traverse_util.flatten_dict(tree, sep="/").items()}
        for tree in (described, variables)
    )
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            return f"{name} should be {wanted.get(name, 'absent')}, and is {found.get(name, 'absent')}."
    return None
