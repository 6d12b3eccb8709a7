"""A user's own folders of crops: flat, or with a subfolder for each person, camera or split."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reidjax.data.readers.folders import walk_images
from reidjax.data.readers.names import GROUPS, JUNK, JUNK_REASON, crops_below, market_named, matched_split
from reidjax.data.readers.spelling import canonical
from reidjax.data.readers.split_folders import PLAIN_NAMES, names_splits, split_folders
from reidjax.data.records import Dataset, Split, Unsplit
from reidjax.errors import UserError

_ON_TRAIN = "(for train: --source-folders or --target-folders)"


def read_folder(
    root: Path, meaning: str | None, pattern: re.Pattern[str] | None, other_sets: Sequence[Path] = ()
) -> Dataset:
    """`meaning` says what subfolders are: `people`, `cameras`, both joined by a slash, or `ignore`.

    `other_sets` are subfolders that hold data sets of their own, and are skipped.
    """
    reader = _Reader(root, meaning, pattern)
    parts = split_folders(root, meaning)
    if any(part.is_relative_to(other) for part in parts.values() for other in other_sets):
        parts = {}
    folders = parts or {"train": root}
    paths = {name: reader.crops(folder, other_sets) for name, folder in folders.items()}
    if parts:
        reader.count_outside(list(parts.values()))
    splits, layouts = {}, {}
    for name, folder in folders.items():
        splits[name], layouts[name] = reader.labelled(folder, paths[name])
    reader.check_levels_were_found(len(folders))
    if parts:
        layout = "; ".join(f"{name}: {each}" for name, each in layouts.items())
        splits = _spelt_alike(splits)
    else:
        layout = layouts["train"]
    is_train = PLAIN_NAMES.get(os.path.basename(os.path.abspath(root)).lower()) == "train"
    kind = Dataset if parts or is_train else Unsplit
    return kind(str(root), layout, **splits, skipped=+reader.skipped, notes=reader.notes)


class _Reader:
    """Labels the folders of one set, and keeps what it skipped and decided."""

    def __init__(self, root: Path, meaning: str | None, pattern: re.Pattern[str] | None) -> None:
        self.root, self.meaning, self.pattern = root, meaning, pattern
        self.levels = meaning.split("/") if meaning and meaning != "ignore" else []
        self.skipped: Counter[str] = Counter()
        self.notes: tuple[str, ...] = ()
        self._flat: list[Path] = []
        for group in pattern.groupindex if pattern else ():
            if GROUPS.get(group) in self.levels:
                raise UserError(f"--pattern and --folders both give the {GROUPS[group]}. Keep one of them.")
            if group not in GROUPS:
                self.notes += (f"the pattern's group {group!r} is not used: only {', '.join(GROUPS)} are",)

    def crops(self, folder: Path, other_sets: Sequence[Path]) -> list[str]:
        paths = crops_below(folder, self.skipped)
        for other in other_sets if folder == self.root else ():
            start, count = os.path.join(folder, other.name, ""), len(paths)
            paths = [path for path in paths if not path.startswith(start)]
            self.skipped[f"in {other.name!r}, which is a data set of its own"] += count - len(paths)
        if not paths:
            raise UserError(f"{folder} holds only other data sets. Name one, such as {other_sets[0]}.")
        return paths

    def count_outside(self, parts: list[Path]) -> None:
        starts = tuple(os.path.join(os.path.realpath(part), "") for part in parts)
        parents = Counter(entry.path.rpartition(os.sep)[0] for entry in walk_images(self.root, Counter()))
        self.skipped["outside the train, query and gallery folders"] += sum(
            count
            for parent, count in parents.items()
            if not any(Path(parent).is_relative_to(part) for part in parts)
            and not os.path.join(os.path.realpath(parent), "").startswith(starts)
        )

    def labelled(self, folder: Path, paths: list[str]) -> tuple[Split, str]:
        """The images with whatever labels their folders or names give, and that layout in words."""
        if self.pattern:
            split, layout = matched_split(self.root, paths, self.pattern, self.skipped), "labels by pattern"
            if self.levels:
                split, by_folder = self._by_subfolder(folder, split)
                layout += f", and {by_folder}"
        elif self.levels:
            split, layout = self._by_subfolder_or_name(folder, paths)
        elif self.meaning:
            split, layout = Split(paths), "unlabelled crops"
        else:
            split, layout = _unaided(folder, paths)
        if split.people is None:
            return split, layout
        kept = split.people.astype(str) != JUNK
        self.skipped[JUNK_REASON] += int((~kept).sum())
        if not kept.any():
            raise UserError(f"{folder} holds only {JUNK_REASON}. Name another folder, or another person.")
        return split.take(np.flatnonzero(kept)), layout

    def check_levels_were_found(self, folders: int) -> None:
        """A flat, unlabelled split may stand beside one that has subfolders."""
        if len(self._flat) == folders:
            raise UserError(
                f"{self._flat[0]} has no subfolders with images, so they cannot be {self.meaning}. "
                f"Leave out --folders {_ON_TRAIN}, or read the file names with --pattern."
            )
        self.notes += tuple(f"{flat.name!r} has no subfolders, so no {self.meaning}" for flat in self._flat)

    def _by_subfolder_or_name(self, folder: Path, paths: list[str]) -> tuple[Split, str]:
        if not any(_steps(folder, paths)) and (named := market_named(paths)):
            self.notes += (f"{folder.name!r} has no subfolders, so file names give the {self.meaning}",)
            if "people" in self.levels:
                return named, "crops named by person and camera"
            return replace(named, people=None), "crops named by camera"
        split, layout = self._by_subfolder(folder, Split(paths))
        if split.cameras is None and (named := market_named(list(map(str, split.paths)))):
            return replace(split, cameras=named.cameras), f"{layout}, with cameras from file names"
        return split, layout

    def _by_subfolder(self, folder: Path, split: Split) -> tuple[Split, str]:
        steps, levels = _steps(folder, list(map(str, split.paths))), self.levels
        if not any(steps):
            self._flat.append(folder)
            return split, "unlabelled crops"
        layout = f"subfolders as {', then '.join(levels)}"
        rows = [row for row, each in enumerate(steps) if len(each) >= len(levels)]
        if not rows:
            raise UserError(f"No image of {folder} is two folders deep, as {self.meaning} says.")
        self.skipped[f"not inside the {layout}"] += len(steps) - len(rows)
        names = {level: np.array([steps[row][depth] for row in rows]) for depth, level in enumerate(levels)}
        if len(levels) == 1 and len(set(names[levels[0]])) == 1 < len({steps[row] for row in rows}):
            inner = folder / steps[rows[0]][0]
            raise UserError(f"{folder} has one subfolder. If the {self.meaning} are inside it, name {inner}.")
        split = split.take(np.array(rows))
        people, cameras = names.get("people", split.people), names.get("cameras", split.cameras)
        return replace(split, people=people, cameras=cameras), layout


def _unaided(folder: Path, paths: list[str]) -> tuple[Split, str]:
    """What a folder is taken for when the user says nothing."""
    ways = set(_steps(folder, paths))
    if named := market_named(paths):
        if names_splits({step for way in ways for step in way}):
            raise UserError(
                f"Some folders in {folder} are named like splits, which pooling would mix. "
                "Put the splits side by side as train, query and gallery, or pool them with --pattern."
            )
        return named, "crops named by person and camera"
    if len(ways) > 1:
        raise _ambiguous(folder, paths)
    return Split(paths), "unlabelled crops"


def _spelt_alike(splits: dict[str, Split]) -> dict[str, Split]:
    """Where one split's file names give person 7, another's folder `0007` is that person."""
    people = _as_numbers([split.people for split in splits.values()])
    cameras = _as_numbers([split.cameras for split in splits.values()])
    return {
        name: replace(split, people=people[place], cameras=cameras[place])
        for place, (name, split) in enumerate(splits.items())
    }


def _as_numbers(columns: list[np.ndarray | None]) -> list[np.ndarray | None]:
    """Where some columns hold numbers and some text, all as text without leading zeros."""
    if len({names.dtype.kind for names in columns if names is not None}) < 2:
        return columns
    plain = np.vectorize(lambda text: str(int(text)) if text.isdecimal() else text)
    return [None if names is None else plain(names.astype(str)) for names in columns]


def _steps(folder: Path, paths: list[str]) -> list[tuple[str, ...]]:
    """The subfolders on the way from `folder` to each image."""
    parents = [path.rpartition(os.sep)[0] for path in paths]
    steps = {
        parent: tuple(map(canonical, Path(parent).parts[len(folder.parts) :])) for parent in set(parents)
    }
    return [steps[parent] for parent in parents]


def _ambiguous(folder: Path, paths: list[str]) -> UserError:
    base = Path(os.path.commonpath({os.path.dirname(path) for path in paths}))
    names = sorted({steps[0] for steps in _steps(base, paths) if steps})
    shown = ", ".join(map(repr, names[:3])) + ", ..." * (len(names) > 3)
    return UserError(
        f"The subfolders of {base} ({shown}) could be people or cameras. "
        f"{'Add' if base == folder else 'Name that folder, and add'} --folders people, cameras or ignore "
        f"{_ON_TRAIN}."
    )
