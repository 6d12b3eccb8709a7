"""Writes settings.md and api.md from the code: `make reference`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import reidjax
from reidjax.config import resolve
from reidjax.keypoints.model import KeypointModel
from reidjax.reid.model import ReidModel
from reidjax.settings import described

SIZES = "tiny", "small", "base"
REID = "adapt", "calibrate", "supervised", "vitreid", "adversarial"
MEMBERS = {
    ReidModel: ["embed", "apply", "size", "dimensions", "save"],
    KeypointModel: ["locate", "apply", "translate", "overlay", "size", "joints", "save"],
    reidjax.OwnBackbone: ["module", "initial"],
}
"""For these classes, the members that are for users. Of other classes, all documented public methods are."""
NOTICE = "<!-- Generated from the code by `make reference`. -->"


def settings_page() -> Iterator[str]:
    yield f"# Settings\n\n{NOTICE}\n"
    yield "Set any of these as `--config.NAME=VALUE`, or as `config.NAME = VALUE` [in Python](research.md)."
    yield "`reidjax config NAME:SIZE` prints one config's. Where three defaults are given, they are those of"
    yield "`tiny`, `small` and `base`. [Methods](methods.md) has the papers' equations.\n"
    first = _rows(REID[0])
    yield from _tables(REID[0], first)
    for name in REID[1:]:
        rows = _rows(name)
        lacking = [
            f"`{path}`" for path in first if path not in rows and path.rpartition(".")[0] in ("", *rows)
        ]
        note = f"As `{REID[0]}`, without {', '.join(lacking)}, and with these differences."
        yield from _tables(name, {path: row for path, row in rows.items() if row != first.get(path)}, note)
    yield from _tables("regcyclegan", _rows("regcyclegan"))


def _rows(name: str) -> dict[str, tuple[str, str]]:
    """Each setting's defaults and meaning."""
    rows = {}
    for each in zip(*(described(resolve(f"{name}:{size}").settings) for size in SIZES), strict=True):
        (path, _, meaning), values = each[0], [value for _, value, _ in each]
        if not meaning:
            raise ValueError(f"The setting {path} of {name} needs a docstring.")
        shown = values if len(set(values)) > 1 else values[:1]
        rows[path] = " / ".join(f"`{value}`" for value in shown if value is not None), meaning
    return rows


def _tables(name: str, rows: dict[str, tuple[str, str]], note: str = "") -> Iterator[str]:
    yield f"## {name}\n" + (note and f"\n{note}\n")
    yield "| Setting | Default | Meaning |\n|---|---|---|"
    for path, (values, meaning) in rows.items():
        yield f"| `{path}` | {values} | {meaning} |" if values else f"| **{path}** | | **{meaning}** |"
    yield ""


def api_page() -> Iterator[str]:
    yield f"# Python API\n\n{NOTICE}\n"
    yield "[Research](research.md) shows these at work. `reidjax.__version__` is the release.\n"
    for name in sorted(reidjax.__all__, key=lambda name: (name[0].isupper(), name)):
        yield from _entry("##", f"reidjax.{name}", getattr(reidjax, name))
    for kind in (ReidModel, KeypointModel):
        yield f"## {kind.__name__}\n\nWhat `load` and `train` return. Its weights are in `variables`.\n"
        yield from _members(kind)


def _entry(level: str, name: str, thing: Any) -> Iterator[str]:
    yield f"{level} {name}\n"
    if callable(thing) and not (
        isinstance(thing, type) and issubclass(thing, Exception | reidjax.OwnBackbone)
    ):
        # Annotations are left out, since their text differs between versions of Python.
        signature = inspect.signature(thing)
        bare = [
            each.replace(annotation=each.empty)
            for each in signature.parameters.values()
            if each.name != "self"
        ]
        # Ruff formats the manual's code too, and wants double quotes.
        yield f"```python\n{name}{inspect.Signature(bare)}\n```\n".replace("'", '"')
    if not (text := inspect.getdoc(thing)):
        raise ValueError(f"{name} needs a docstring.")
    text, _, arguments = text.partition("\nArgs:\n")
    yield text.strip() + "\n"
    if arguments:
        yield (
            re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", arguments, flags=re.M).replace("\n        ", "\n  ")
            + "\n"
        )
    if isinstance(thing, type):
        yield from _members(thing)


def _members(kind: type) -> Iterator[str]:
    own = [name for name, each in vars(kind).items() if inspect.isfunction(each) and each.__doc__]
    for name in MEMBERS.get(kind, [name for name in own if name[0] != "_"]):
        yield from _entry("###", f"{kind.__name__}.{name}", getattr(kind, name))


def pages() -> dict[Path, str]:
    lines = {"settings.md": settings_page(), "api.md": api_page()}
    return {Path(__file__).with_name(name): "\n".join(each) for name, each in lines.items()}


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
