"""Recognises a data set from its manifest, or from its folder as it was downloaded."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from etils import epath

from reidjax.data.prepared import is_prepared, read_prepared
from reidjax.data.readers.folders import hidden, images_below, named_split, read_folder
from reidjax.data.readers.manifests import MANIFEST_NAMES, MANIFEST_SUFFIXES, manifest_paths, read_manifest
from reidjax.data.readers.splitting import with_drawn_queries
from reidjax.data.records import Dataset, ImageFile, Split
from reidjax.errors import UserError

MARKET_FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
MSMT17_FOLDERS = {"V1": ("train", "test"), "V2": ("mask_train_v2", "mask_test_v2")}
MSMT17_LINE = re.compile(r"(?P<path>.*?\d+_\d+_(?P<camera>\d+)_[^/]*?)[\s,;]+(?P<person>\d+)")


def read_dataset(data: str | os.PathLike[str], folders: str | None = None) -> Dataset:
    """Reads a prepared set, a manifest, or a folder in the first layout that fits it or one folder inside it.

    `folders` says what the subfolders are, where no layout does: see `read_folder`.
    """
    if prepared := _prepared(data):
        return prepared
    root = _existing(data)
    if not root.is_dir():
        if root.suffix.lower() not in MANIFEST_SUFFIXES:
            raise UserError(f"{data} is neither a folder nor a manifest ({', '.join(MANIFEST_SUFFIXES)}).")
        return read_manifest(root)
    for reader in LAYOUTS:
        if dataset := reader(root):
            return dataset
    inside = [child for child in sorted(root.iterdir()) if child.is_dir() and not hidden(child.name)]
    found = [dataset for child in inside for reader in LAYOUTS if (dataset := reader(child))]
    if len(found) > 1:
        raise UserError(
            f"{root} holds several data sets. Name one: {', '.join(each.root for each in found)}."
        )
    if found and found[0].layout == "manifest" and len(inside) > 1:
        raise UserError(
            f"{root} holds {found[0].root} and other folders. Name that manifest, or move it out."
        )
    return found[0] if found else read_folder(root, folders)


def image_files(images: str | os.PathLike[str], skipped: Counter[str]) -> Sequence[ImageFile]:
    """What an IMAGES argument names: an image, or those of a manifest, a prepared set or a folder's tree.

    A folder's other files are counted in `skipped`.
    """
    if prepared := _prepared(images):
        return [*prepared.train.paths, *prepared.query.paths, *prepared.gallery.paths]
    path = _existing(images)
    if path.is_dir():
        return images_below(path, skipped)
    return manifest_paths(path) if path.suffix.lower() in MANIFEST_SUFFIXES else [str(path)]


def _prepared(name: str | os.PathLike[str]) -> Dataset | None:
    remote = "://" in str(name)
    if remote and not str(name).startswith("gs://"):
        raise UserError(f"{name} is neither on this machine nor on gs://. Download it first.")
    folder = epath.Path(os.path.expanduser(name))
    if is_prepared(folder):
        return read_prepared(folder)
    if remote:
        raise UserError(
            f"There is no prepared set at {name}. Make one with: reidjax prepare DATA --out {name}"
        )
    return None


def _existing(name: str | os.PathLike[str]) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(f"{name} does not exist.")
    return path


def _manifest(root: Path) -> Dataset | None:
    files = sorted(name for name in os.listdir(root) if name.lower() in MANIFEST_NAMES)
    if len(files) > 1:
        raise UserError(f"{root} holds {' and '.join(files)}. Name one of them.")
    return read_manifest(root / files[0]) if files else None


def _market(root: Path) -> Dataset | None:
    """Market-1501, PersonX, and whatever else is packed like them."""
    children = {child.name.lower(): child for child in root.iterdir() if child.is_dir()}
    if not {MARKET_FOLDERS["train"], MARKET_FOLDERS["gallery"]} & children.keys():
        return None
    skipped: Counter[str] = Counter()
    splits = {
        split: named_split(images_below(children[name], skipped), skipped)
        for split, name in MARKET_FOLDERS.items()
        if name in children
    }
    return with_drawn_queries(Dataset(str(root), "Market-1501", **splits, skipped=+skipped, notes=()))


def _cuhk03(root: Path) -> Dataset | None:
    """CUHK03-NP holds the same people twice. Published scores are mostly for the detected boxes."""
    if (root / "detected").is_dir() and (found := _market(root / "detected")):
        return replace(found, layout="CUHK03-NP, detected boxes")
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


LAYOUTS: tuple[Callable[[Path], Dataset | None], ...] = (_manifest, _market, _cuhk03, _msmt17)
