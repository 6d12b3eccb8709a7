"""Frozen, typed settings. Whatever is misspelt or out of range fails here, at the edge."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import pydantic

from reidjax.errors import UserError

Count = Annotated[int, pydantic.Field(ge=1)]
Natural = Annotated[int, pydantic.Field(ge=0)]
Positive = Annotated[float, pydantic.Field(gt=0)]
Weight = Annotated[float, pydantic.Field(ge=0)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
InnerShare = Annotated[float, pydantic.Field(gt=0, lt=1)]

# On the command line, a list is text such as `32,64` or `(32, 64)`.
FROM_TEXT = pydantic.BeforeValidator(
    lambda value: re.findall(r"[^\s,()\[\]'\"]+", value) if isinstance(value, str) else value
)
Counts = Annotated[tuple[Count, ...], FROM_TEXT, pydantic.Field(min_length=1)]


class Settings(pydantic.BaseModel):
    """The base of every group of settings."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


Kind = TypeVar("Kind", bound=Settings)


def build(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """Settings from nested values. Text is converted to each setting's type."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, list(_names(kind)), n=1, cutoff=0.5)
        raise UserError(f"There is no setting '{name}'." + (f" Did you mean '{close[0]}'?" if close else ""))
    if error["type"] == "missing":
        raise UserError(f"The setting '{name}' is missing.")
    raise UserError(f"The setting '{name}' cannot be {error['input']!r}: {error['msg']}.")


def _names(kind: type[Settings]) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield name
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from (f"{name}.{inner}" for inner in _names(field.annotation))
