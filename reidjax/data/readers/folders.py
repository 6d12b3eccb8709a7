"""Folders of crops: flat, or with a subfolder for each person, camera or split."""

import os
import re
from collections import Counter
from pathlib import Path

import numpy as np

from reidjax.data.readers.splitting import with_drawn_queries, with_drawn_split
from reidjax.data.records import SPLIT_NAMES, Dataset, Split
from reidjax.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
# A longer number is a date, not a person.
MARKET_NAME = re.compile(r"(-?\d{1,6})_c(\d+)", re.IGNORECASE)
CUHK03_NAME = re.compile(r"(\d)_(\d+)_(\d)_\d+\.")
JUNK = -1
VALIDATION_NAMES = ("val", "valid", "validation")


def images_below(folder: Path, skipped: Counter[str]) -> list[str]:
    """The images in and below `folder`, sorted. Other files are counted in `skipped`."""
    paths = []
    for parent, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        folders[:] = [name for name in folders if not hidden(name) and not _leads_back(parent, name)]
        for name in names:
            if hidden(name):
                skipped["hidden"] += 1
            elif name.lower().endswith(IMAGE_SUFFIXES):
                paths.append(os.path.join(parent, name))
            elif name.lower().endswith((".csv", ".tsv")):
                skipped["a table, which is read only if you name it in place of the folder"] += 1
            else:
                skipped["not JPEG, PNG, BMP or WebP"] += 1
    if not paths:
        raise UserError(f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    return sorted(paths)


def hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _leads_back(parent: str, name: str) -> bool:
    """Whether a link points to a folder above it, whose images would be listed again and again."""
    child = Path(parent, name)
    return child.is_symlink() and any(child.samefile(above) for above in child.parents)


def _unreadable(error: OSError) -> None:
    raise UserError(f"Cannot list {error.filename}: {error.strerror}.")


def named_split(paths: list[str], skipped: Counter[str]) -> Split:
    """Takes people and cameras from file names in the style of Market-1501 or CUHK03."""
    names = [_person_and_camera(path) for path in paths]
    if None in names:
        raise UserError(
            f"{paths[names.index(None)]} is not named by person and camera, like 0001_c1s1_001051_00.jpg. "
            "Rename it or move it out."
        )
    people, cameras = np.array(names).T
    skipped["junk (person -1)"] += int((people == JUNK).sum())
    return Split(paths, people, cameras).take(np.flatnonzero(people != JUNK))


def _person_and_camera(path: str) -> tuple[int, int] | None:
    name = os.path.basename(path)
    if match := MARKET_NAME.match(name):
        return int(match[1]), int(match[2])
    if match := CUHK03_NAME.match(name):
        # People are numbered anew for each pair of cameras.
        pair, person, view = map(int, match.groups())
        return pair * 100_000 + person, 2 * (pair - 1) + view
    return None


def read_folder(root: Path, meaning: str | None) -> Dataset:
    """`meaning` says what subfolders are: `people`, `cameras`, both joined by a slash, or `ignore`."""
    skipped: Counter[str] = Counter()
    paths = images_below(root, skipped)
    parts = _split_folders(root, paths, skipped)
    splits, layouts = {}, {}
    for name, (folder, inside) in (parts or {"train": (root, paths)}).items():
        splits[name], layouts[name] = _labelled(folder, inside, meaning, skipped)
    layout = "; ".join(f"{name}: {each}" for name, each in layouts.items()) if parts else layouts["train"]
    dataset = Dataset(str(root), layout, **splits, skipped=+skipped, notes=())
    if parts or _shared_folder(paths).name.lower() in ("train", "bounding_box_train"):
        return with_drawn_queries(dataset)
    return with_drawn_split(dataset)


def _shared_folder(paths: list[str]) -> Path:
    return Path(os.path.commonpath({os.path.dirname(path) for path in paths}))


def _steps(folder: Path, paths: list[str]) -> list[tuple[str, ...]]:
    """The subfolders on the way from `folder` to each image."""
    parents = [os.path.dirname(path) for path in paths]
    steps = {parent: Path(parent).relative_to(folder).parts for parent in set(parents)}
    return [steps[parent] for parent in parents]


def _split_folders(root: Path, paths: list[str], skipped: Counter[str]) -> dict[str, tuple[Path, list[str]]]:
    """Each split's folder and images, where two subfolders, or all of them, are named as splits."""
    base = _shared_folder(paths)
    if base != root and base.name.lower() in SPLIT_NAMES:
        base = base.parent
    children: dict[str, list[str]] = {}
    for path, steps in zip(paths, _steps(base, paths), strict=True):
        children.setdefault(steps[0] if steps else "", []).append(path)
    parts: dict[str, tuple[Path, list[str]]] = {}
    for child, inside in children.items():
        if split := SPLIT_NAMES.get(child.lower()):
            if split in parts:
                raise UserError(f"{parts[split][0]} and {base / child} are both the {split}. Move one out.")
            parts[split] = base / child, inside
    named = sum(child.lower() in (*SPLIT_NAMES, *VALIDATION_NAMES) for child in children)
    if not parts or named < min(2, len(children)):
        return {}
    skipped["outside the train, query and gallery folders"] += len(paths) - sum(
        len(inside) for _, inside in parts.values()
    )
    return {split: parts[split] for split in SPLIT_NAMES if split in parts}


def _labelled(
    folder: Path, paths: list[str], meaning: str | None, skipped: Counter[str]
) -> tuple[Split, str]:
    """The images with whatever labels their folders or names give, and that layout in words."""
    steps = _steps(folder, paths)
    if meaning not in (None, "ignore") and any(steps):
        levels = str(meaning).split("/")
        layout = f"subfolders as {', then '.join(levels)}"
        rows = [row for row, each in enumerate(steps) if len(each) >= len(levels)]
        if not rows:
            raise UserError(f"No image of {folder} is two folders deep, as {meaning} says.")
        skipped[f"not inside the {layout}"] += len(paths) - len(rows)
        names = {level: np.array([steps[row][depth] for row in rows]) for depth, level in enumerate(levels)}
        if len(levels) == 1 and len(set(names[levels[0]])) == 1 < len({steps[row] for row in rows}):
            inner = folder / steps[rows[0]][0]
            raise UserError(f"{folder} has one subfolder. If the {meaning} are inside it, name {inner}.")
        kept = [paths[row] for row in rows]
        if "cameras" not in names and (matches := _market_names(kept)):
            names["cameras"] = np.array([int(match[2]) for match in matches])
            layout += ", with cameras from file names"
        return Split(kept, names.get("people"), names.get("cameras")), layout
    if _market_names(paths):
        return named_split(paths, skipped), "crops named by person and camera"
    if meaning is None and len(set(steps)) > 1:
        raise _ambiguous(folder, paths)
    return Split(paths), "unlabelled crops"


def _market_names(paths: list[str]) -> list[re.Match[str]]:
    """A match for every file name, or none at all."""
    matches = [match for path in paths if (match := MARKET_NAME.match(os.path.basename(path)))]
    if len(paths) / 2 < len(matches) < len(paths):
        odd = next(path for path in paths if not MARKET_NAME.match(os.path.basename(path)))
        raise UserError(
            f"{odd} is not named by person and camera, as most others are. Rename it or move it out."
        )
    return matches if len(matches) == len(paths) else []


def _ambiguous(folder: Path, paths: list[str]) -> UserError:
    base = _shared_folder(paths)
    names = sorted({steps[0] for steps in _steps(base, paths) if steps})
    shown = ", ".join(map(repr, names[:3])) + ", ..." * (len(names) > 3)
    return UserError(
        f"The subfolders of {base} ({shown}) could be people or cameras. "
        f"{'Add' if base == folder else 'Name that folder, and add'} --folders people, cameras or ignore "
        "(for train: --source-folders or --target-folders)."
    )
