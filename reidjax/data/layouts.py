"""Recognises a data set from its folder, as it was downloaded."""

import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from reidjax.data.records import Dataset, Split
from reidjax.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
MARKET_FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
MARKET_NAME = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE)
CUHK03_NAME = re.compile(r"(\d)_(\d+)_(\d)_\d+\.")
MSMT17_FOLDERS = {"V1": ("train", "test"), "V2": ("mask_train_v2", "mask_test_v2")}
MSMT17_LINE = re.compile(r"(?P<path>.*?\d+_\d+_(?P<camera>\d+)_[^/]*?)[\s,;]+(?P<person>\d+)")
JUNK = -1


def read_dataset(folder: str | os.PathLike[str]) -> Dataset:
    """Reads the first layout that fits `folder`, or the one folder inside it that an archive unpacked to."""
    root = _existing_folder(folder)
    inside = [child for child in sorted(root.iterdir()) if child.is_dir() and not _hidden(child.name)]
    for reader in LAYOUTS:
        if dataset := reader(root):
            return dataset
    found = [dataset for child in inside for reader in LAYOUTS if (dataset := reader(child))]
    if len(found) > 1:
        raise UserError(
            f"{root} holds several data sets. Name one: {', '.join(each.root for each in found)}."
        )
    return found[0] if found else _plain(root)


def image_files(folder: str | os.PathLike[str], passed_over: Counter[str]) -> list[str]:
    """The images in and below `folder`, sorted. Other files are counted in `passed_over`."""
    paths = []
    for parent, folders, names in os.walk(_existing_folder(folder), onerror=_unreadable, followlinks=True):
        folders[:] = [name for name in folders if not _hidden(name)]
        for name in names:
            if _hidden(name) or not name.lower().endswith(IMAGE_SUFFIXES):
                passed_over["hidden, or not a JPEG, PNG, BMP or WebP file"] += 1
            else:
                paths.append(os.path.join(parent, name))
    if not paths:
        raise UserError(f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    return sorted(paths)


def _existing_folder(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise UserError(
            f"{folder} is not a folder." if path.exists() else f"The folder {folder} does not exist."
        )
    return path


def _unreadable(error: OSError) -> None:
    raise UserError(f"Cannot list {error.filename}: {error.strerror}.")


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _person_and_camera(path: str) -> tuple[int, int] | None:
    name = os.path.basename(path)
    if match := MARKET_NAME.match(name):
        return int(match[1]), int(match[2])
    if match := CUHK03_NAME.match(name):
        # People are numbered anew for each pair of cameras.
        pair, person, view = map(int, match.groups())
        return pair * 100_000 + person, 2 * (pair - 1) + view
    return None


def _named_split(paths: list[str], passed_over: Counter[str]) -> Split:
    names = [_person_and_camera(path) for path in paths]
    if None in names:
        raise UserError(
            f"{paths[names.index(None)]} is not named by person and camera, like 0001_c1s1_001051_00.jpg. "
            "Rename it or move it out."
        )
    people, cameras = np.array(names).T
    passed_over["junk (person -1)"] += int((people == JUNK).sum())
    return Split(paths, people, cameras).take(np.flatnonzero(people != JUNK))


def _market(root: Path) -> Dataset | None:
    """Market-1501, PersonX, and whatever else is packed like them."""
    children = {child.name.lower(): child for child in root.iterdir() if child.is_dir()}
    if not any(name.startswith("bounding_box_") for name in children):
        return None
    passed_over: Counter[str] = Counter()
    splits = {
        split: _named_split(image_files(children[name], passed_over), passed_over)
        for split, name in MARKET_FOLDERS.items()
        if name in children
    }
    return Dataset(str(root), "Market-1501", **splits, passed_over=+passed_over)


def _cuhk03(root: Path) -> Dataset | None:
    """CUHK03-NP holds the same people twice. Published scores are mostly for the detected boxes."""
    if (root / "detected").is_dir() and (found := _market(root / "detected")):
        layout = "CUHK03-NP, detected boxes"
        return Dataset(found.root, layout, found.train, found.query, found.gallery, found.passed_over)
    return None


def _msmt17(root: Path) -> Dataset | None:
    if not (root / "list_train.txt").exists():
        return None
    for version, (train, test) in MSMT17_FOLDERS.items():
        if (root / train).is_dir():
            return Dataset(
                str(root),
                f"MSMT17 {version}",
                train=_listed_split(root / train, "list_train.txt", "list_val.txt"),
                query=_listed_split(root / test, "list_query.txt"),
                gallery=_listed_split(root / test, "list_gallery.txt"),
            )
    raise UserError(f"{root} has MSMT17's lists, but neither a train nor a mask_train_v2 folder.")


def _listed_split(folder: Path, *lists: str) -> Split:
    paths, names = [], []
    for listing in (folder.with_name(name) for name in lists):
        try:
            lines = listing.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise UserError(f"Cannot read {listing} as UTF-8 text: {error}") from None
        for number, line in enumerate(lines, 1):
            if match := MSMT17_LINE.fullmatch(line.strip().replace("\\", "/")):
                paths.append(os.path.join(folder, match["path"]))
                names.append((int(match["person"]), int(match["camera"])))
            elif line.strip():
                example = "0000/0000_000_01_0303morning_0015_0.jpg 0"
                raise UserError(f"Line {number} of {listing} is not a path and a person, like '{example}'.")
    if not paths:
        raise UserError(f"{folder.with_name(lists[0])} lists no images.")
    return Split(paths, *np.array(names).T)


def _plain(root: Path) -> Dataset:
    """Crops to train on. They have people and cameras only if every name is in Market's style."""
    passed_over: Counter[str] = Counter()
    paths = image_files(root, passed_over)
    if all(MARKET_NAME.match(os.path.basename(path)) for path in paths):
        train = _named_split(paths, passed_over)
        return Dataset(
            str(root), "folder of crops named by person and camera", train, passed_over=+passed_over
        )
    return Dataset(str(root), "folder of unlabelled crops", Split(paths), passed_over=+passed_over)


LAYOUTS: tuple[Callable[[Path], Dataset | None], ...] = (_market, _cuhk03, _msmt17)
