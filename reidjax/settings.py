"""Frozen, typed settings. Whatever is misspelt or out of range fails here, at the edge."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic.fields import FieldInfo

from reidjax.errors import UserError

Count = Annotated[int, pydantic.Field(ge=1)]
Natural = Annotated[int, pydantic.Field(ge=0)]
Positive = Annotated[float, pydantic.Field(gt=0)]
Weight = Annotated[float, pydantic.Field(ge=0)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
InnerShare = Annotated[float, pydantic.Field(gt=0, lt=1)]
Location = Annotated[
    str, pydantic.BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)
]

# On the command line, a list is text such as `32,64` or `(32, 64)`.
FROM_TEXT = pydantic.BeforeValidator(
    lambda value: re.findall(r"[^\s,()\[\]'\"]+", value) if isinstance(value, str) else value
)
Counts = Annotated[tuple[Count, ...], FROM_TEXT, pydantic.Field(min_length=1)]


class Settings(pydantic.BaseModel):
    """The base of every group of settings. A field's docstring is its meaning in `reidjax config`."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


FIELD_WORDS = {
    ("lr", "learning_rate", "base_lr"): ("rate",),
    ("batch", "batch_size", "batchsize"): ("people", "images"),
    ("epoch", "epochs", "num_epochs", "max_epochs"): ("rounds", "passes"),
    ("iters", "iterations", "num_steps", "max_steps"): ("rounds", "steps"),
    ("num_instances", "instances"): ("images",),
    ("wd", "weight_decay"): ("decay",),
    ("optimizer",): ("optimiser",),
}
"""What other libraries call some settings, and the settings that decide the same here."""

Kind = TypeVar("Kind", bound=Settings)


def build(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """Settings from nested values. Text is converted to each setting's type."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
    if isinstance(cause := error.get("ctx", {}).get("error"), UserError):
        raise cause
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        raise UserError(no_such_setting(kind, name))
    if error["type"] == "missing":
        raise UserError(f"The setting '{name}' is missing.")
    raise _bad_value(name, error)


def converted(kind: type[Settings], name: str, value: Any, path: str) -> Any:
    """One setting's value in its own type. `path` is what a message calls the setting."""
    try:
        return pydantic.TypeAdapter(kind.model_fields[name].rebuild_annotation()).validate_python(value)
    except pydantic.ValidationError as failure:
        raise _bad_value(path, failure.errors()[0]) from None


def _bad_value(name: str, error: Mapping[str, Any]) -> UserError:
    return UserError(f"The setting '{name}' cannot be {error['input']!r}: {error['msg']}.")


def no_such_setting(kind: type[Settings], name: str) -> str:
    """The message for an unknown name, with the settings that were probably meant."""
    paths = [path for path, _ in fields(kind)]
    group, _, word = name.rpartition(".")
    ours = next((ours for theirs, ours in FIELD_WORDS.items() if word.lower() in theirs), (word,))
    meant = [path for path in paths if path.rpartition(".")[2] in ours]
    meant = [path for path in meant if path.rpartition(".")[0] == group] or meant
    meant = meant or difflib.get_close_matches(name, paths, n=1, cutoff=0.5)
    hint = f" Did you mean {' or '.join(map(repr, meant))}?" if meant else ""
    return f"There is no setting '{name}'.{hint}"


def group_of(field: FieldInfo) -> type[Settings] | None:
    kind = field.annotation
    return kind if isinstance(kind, type) and issubclass(kind, Settings) else None


def fields(kind: type[Settings]) -> Iterator[tuple[str, FieldInfo]]:
    """Every group and setting, by its dotted name."""
    for name, field in kind.model_fields.items():
        yield name, field
        if group := group_of(field):
            yield from ((f"{name}.{path}", inner) for path, inner in fields(group))


def described(settings: Settings) -> Iterator[tuple[str, str | None, str]]:
    """Each setting's name, its value as a command line gives it, and its meaning. A group has no value."""
    values = settings.model_dump(mode="json")
    # Plain settings come before the groups, so that none seems to belong to the group above it.
    for name, field in sorted(type(settings).model_fields.items(), key=lambda each: bool(group_of(each[1]))):
        meaning = " ".join((field.description or "").split())
        if group_of(field):
            yield name, None, meaning
            yield from (
                (f"{name}.{path}", text, words) for path, text, words in described(getattr(settings, name))
            )
        else:
            yield name, _as_text(values[name]), meaning


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool | None) else str(value)
