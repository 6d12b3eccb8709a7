"""A fingerprint of the user's code in a config, so that a work folder does not answer for edited code."""

import dis
import functools
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from reidjax.settings import Settings

_LIBRARIES = sysconfig.get_path("stdlib"), Path(__file__).parents[1]


def code_fingerprint(*roots: Any) -> str | None:
    """Of the bytecode that these reach outside installed packages, and of the constants that it reads.

    A notebook's classes have no source to read. Comments, layout and the file's path do not count.
    """
    facts = list(_facts(roots, {}))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16] if facts else None


def _facts(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, str | bytes | int | float | np.generic):
        yield value
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif id(value) not in seen:
        # Holding the value keeps another from getting its id.
        seen[id(value)] = value
        for part in _parts(value):
            yield from _facts(part, seen)


def _parts(value: Any) -> list[Any]:
    """Lists and dicts are left out, since they may be logs that grow as the code runs."""
    match value:
        case tuple():
            return list(value)
        case CodeType():
            return [value.co_code, *value.co_names, *value.co_consts]
        case functools.partial():
            return [value.func, *value.args, *value.keywords.values()]
        case MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget]
        case Settings():
            # `config.json` has the other values.
            return [type(value), *(each for _, each in value if callable(each) or isinstance(each, Settings))]
        case type():
            return [*value.__bases__, *_members(value)] if _is_own(value) else []
        case staticmethod() | classmethod():
            return [value.__func__]
        case FunctionType() if _is_own(value):
            return _function_parts(value)
        case _ if _is_own(type(value)):
            return [type(value), *_members(value)]
    # What `jax.jit`, Flax and other libraries have wrapped.
    return [vars(value)["__wrapped__"]] if "__wrapped__" in getattr(value, "__dict__", ()) else []


def _function_parts(function: FunctionType) -> list[Any]:
    parts = [function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            parts.append(cell.cell_contents)
    return parts + list(_globals_read(function.__code__, function.__globals__))


def _globals_read(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """Of a module of the user's, only the attributes that are read."""
    value = None
    for each in dis.get_instructions(code):
        if each.opname == "LOAD_GLOBAL" and not each.argval.startswith("__"):
            value = names.get(each.argval)
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType) and _is_own(value):
            value = vars(value).get(each.argval)
        else:
            value = None
        yield value
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner, names)


def _members(owner: Any) -> list[Any]:
    members = getattr(owner, "__dict__", {}).items()
    return [each for name, each in members if not name.startswith("__") or name in ("__init__", "__call__")]


def _is_own(part: Any) -> bool:
    """A notebook has no file, and a config file is no module once it has run."""
    name = part.__name__ if isinstance(part, ModuleType) else part.__module__
    if name == "__main__" or name not in sys.modules:
        return True
    file = getattr(sys.modules[name], "__file__", None)
    if not file or {"site-packages", "dist-packages"} & set(Path(file).parts):
        return False
    return not any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
