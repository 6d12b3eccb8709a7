"""Public data sets, in their folders as they unpack. A reader gives None for another layout."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from reidjax.data.readers.folders import distinct_folders, holds_images, subfolders, walk_images
from reidjax.data.readers.names import crops_below, named_split, person_and_camera
from reidjax.data.records import SPLITS, Dataset, Split, joined
from reidjax.errors import UserError

MARKET_FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
MSMT17_FOLDERS = {"V1": ("train", "test"), "V2": ("mask_train_v2", "mask_test_v2")}
MSMT17_LINE = re.compile(r"(?P<path>.*?\d+_\d+_(?P<camera>\d+)_[^/]*?)[\s,;]+(?P<person>\d+)")
# What the downloads hold beside their splits, and the copy that a popular script makes.
_EXTRAS = ("gt_bbox", "gt_query", "labeled", "pytorch")


def market(root: Path) -> Dataset | None:
    """Market-1501, and whatever else is packed and named like it."""
    children = {child.name.lower(): child for child in subfolders(root)}
    if not {MARKET_FOLDERS["train"], MARKET_FOLDERS["gallery"]} & children.keys():
        return None
    folders = {split: children[name] for split, name in MARKET_FOLDERS.items() if name in children}
    images = (entry for folder in folders.values() for entry in walk_images(folder, Counter()))
    if not any(person_and_camera(entry.name) for entry in images):
        return None
    skipped: Counter[str] = Counter()
    splits = {split: named_split(crops_below(folder, skipped)) for split, folder in folders.items()}
    return Dataset(str(root), "Market-1501", **splits, skipped=+skipped, notes=())


def personx(root: Path) -> Dataset | None:
    """Numbered folders in Market's layout, one for each camera. Folds of one set would share cameras."""
    parts = []
    for folder in distinct_folders(child for child in subfolders(root) if child.name.isdecimal()):
        if not (part := market(folder)):
            return None
        parts.append(part)
    if len(parts) < 2:
        return None
    splits = [[getattr(part, name) for name in SPLITS] for part in parts]
    cameras = [{camera for split in own if len(split) for camera in split.cameras.tolist()} for own in splits]
    if sum(map(len, cameras)) > len(set().union(*cameras)):
        if max(map(len, cameras)) > 1:
            return None
        splits = [
            [replace(split, cameras=np.full(len(split), int(Path(part.root).name))) for split in own]
            for part, own in zip(parts, splits, strict=True)
        ]
    train, query, gallery = map(joined, zip(*splits, strict=True))
    skipped = sum((Counter(part.skipped) for part in parts), Counter[str]())
    return Dataset(str(root), "PersonX", train, query, gallery, skipped)


def cuhk03(root: Path) -> Dataset | None:
    """CUHK03-NP holds the same people twice. Published scores are mostly for the detected boxes."""
    if (root / "detected").is_dir() and (found := market(root / "detected")):
        return replace(found, layout="CUHK03-NP, detected boxes")
    return None


def msmt17(root: Path) -> Dataset | None:
    if not (root / "list_train.txt").is_file():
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


def unread_folders(dataset: Dataset) -> list[str]:
    """The folders of images in a public set's own folder that are no part of it."""
    paths = [str(path) for name in SPLITS for path in getattr(dataset, name).paths]
    root = Path(dataset.root)
    used = {path.removeprefix(os.path.join(root, "")).partition(os.sep)[0] for path in paths}
    real = {os.path.realpath(root / name) for name in used}
    others = (child for child in subfolders(root) if os.path.realpath(child) not in real)
    return [child.name for child in others if child.name.lower() not in _EXTRAS and holds_images(child)]
