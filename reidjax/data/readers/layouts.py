"""Recognises a data set from its manifest, or from its folder as it was downloaded."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from etils import epath

from reidjax import progress
from reidjax.data.prepared import is_prepared, read_prepared
from reidjax.data.readers.folders import (
    TABLE,
    distinct_folders,
    distinct_images,
    holds_images,
    holds_loose_images,
    subfolders,
)
from reidjax.data.readers.manifests import (
    MANIFEST_NAMES,
    MANIFEST_SUFFIXES,
    manifest_cameras,
    manifest_paths,
    read_manifest,
)
from reidjax.data.readers.names import compiled, person_and_camera
from reidjax.data.readers.own_folders import read_folder
from reidjax.data.readers.public_sets import MARKET_FOLDERS as MARKET_FOLDERS
from reidjax.data.readers.public_sets import cuhk03, market, msmt17, personx, unread_folders
from reidjax.data.readers.records import read_records
from reidjax.data.readers.splitting import all_scored, with_drawn_queries, with_drawn_split
from reidjax.data.readers.tfds import is_tfds_folder, tfds_sources
from reidjax.data.records import UNKNOWN_CAMERA, Dataset, ImageFile, Unsplit
from reidjax.data.sources import Field, RandomAccess, Records
from reidjax.errors import UserError

Data = str | os.PathLike[str] | RandomAccess | Mapping[str, RandomAccess] | Records


def read_dataset(
    data: Data,
    folders: str | None = None,
    pattern: str | None = None,
    score_all: bool = False,
) -> Dataset:
    """Reads records, a prepared set, a manifest, or a folder in the first layout that fits it or a child.

    Where no layout does, `folders` says what the subfolders are, and `pattern` finds labels in the paths: see
    `read_folder`. With `score_all`, every image is a test image.
    """
    expression = None if pattern is None else compiled(pattern)
    data, fields = (data.source, data.renamed()) if isinstance(data, Records) else (data, {})
    if not isinstance(data, str | os.PathLike):
        dataset = _with_own_labels(read_records(data, fields), folders, expression)
    elif fields:
        dataset = _with_own_labels(_tfds(_existing(data), fields), folders, expression)
    elif prepared := _prepared(data):
        # Its notes tell of the split that was drawn for it.
        dataset = all_scored(replace(prepared, notes=())) if score_all else prepared
        return _with_own_labels(dataset, folders, expression)
    else:
        dataset = _as_given(_existing(data), folders, expression)
    if score_all:
        return all_scored(dataset)
    return with_drawn_split(dataset) if isinstance(dataset, Unsplit) else with_drawn_queries(dataset)


def _as_given(root: Path, folders: str | None, pattern: re.Pattern[str] | None) -> Dataset:
    if not root.is_dir():
        if root.suffix.lower() not in MANIFEST_SUFFIXES:
            raise UserError(f"{root} is neither a folder nor a manifest ({', '.join(MANIFEST_SUFFIXES)}).")
        return _with_own_labels(read_manifest(root), folders, pattern)
    if is_tfds_folder(root):
        return _with_own_labels(_tfds(root, {}), folders, pattern)
    if dataset := _known_layout(root):
        return _with_own_labels(dataset, folders, pattern)
    inside = distinct_folders(subfolders(root))
    found = {child: dataset for child in inside if (dataset := _known_layout(child))}
    if not found:
        return read_folder(root, folders, pattern)
    names = ", ".join(each.root for each in found.values())
    if holds_loose_images(root) or any(holds_images(child) for child in inside if child not in found):
        # A manifest may list the images beside it, and so be what the user means.
        if any(each.layout == "manifest" for each in found.values()):
            raise UserError(
                f"{root} holds {names} and other folders or images. Name that manifest, or move it out."
            )
        if not (folders or pattern):
            raise UserError(
                f"{root} holds the data set {names} and other images. "
                "Name that set, or read the others with --folders or --pattern."
            )
        return read_folder(root, folders, pattern, list(found))
    if len(found) > 1:
        raise UserError(f"{root} holds several data sets. Name one: {names}.")
    return _with_own_labels(found.popitem()[1], folders, pattern)


def _tfds(root: Path, fields: Mapping[str, Field]) -> Dataset:
    if not is_tfds_folder(root):
        raise UserError(
            f"Fields are named for a TFDS set, and {root} has no dataset_info.json and features.json. "
            "Name the folder that holds them, such as NAME/1.0.0."
        )
    return replace(read_records(tfds_sources(root), fields, str(root)), layout="TFDS")


def _known_layout(root: Path) -> Dataset | None:
    return next((dataset for reader in LAYOUTS if (dataset := reader(root))), None)


def _with_own_labels(dataset: Dataset, folders: str | None, pattern: re.Pattern[str] | None) -> Dataset:
    """Says what of the user's options and folders a set with a layout of its own leaves unused."""
    flags = " or ".join(flag for flag, given in (("--folders", folders), ("--pattern", pattern)) if given)
    notes = [f"ignoring {flags}, since the set has a layout of its own"] if flags else []
    if not dataset.layout.startswith(("manifest", "prepared", "records", "TFDS")) and (
        unread := unread_folders(dataset)
    ):
        if flags:
            raise UserError(
                f"{dataset.root} holds the folders of {dataset.layout} and others, such as {unread[0]!r}. "
                f"Move them apart, or leave out {flags} to read the public set."
            )
        notes.append(
            f"folders that are not part of the set, and are not read: {', '.join(map(repr, unread))}"
        )
    return replace(dataset, notes=(*dataset.notes, *notes))


def image_files(images: str | os.PathLike[str], skipped: Counter[str]) -> Sequence[ImageFile]:
    """What an IMAGES argument names: an image, or those of a manifest, a prepared set or a folder's tree.

    A folder's other files are counted in `skipped`.
    """
    if prepared := _prepared(images):
        return [*prepared.train.paths, *prepared.query.paths, *prepared.gallery.paths]
    path = _existing(images)
    if path.is_dir():
        paths = distinct_images(path, skipped)
        # A folder's own manifest gives its images their labels, unless it cannot be read.
        with suppress(UserError, OSError):
            if skipped[TABLE] and _as_given(path, None, None).layout == "manifest":
                skipped -= Counter([TABLE])
        return paths
    return manifest_paths(path) if path.suffix.lower() in MANIFEST_SUFFIXES else [str(path)]


def image_cameras(
    images: str | os.PathLike[str], paths: Sequence[ImageFile], folders: str | None, pattern: str | None
) -> np.ndarray | None:
    """The camera of each of `paths`, which `image_files` listed, or None if none has one."""
    expression = None if pattern is None else compiled(pattern)
    prepared = _prepared(images)
    if not prepared and (root := _existing(images)).is_dir():
        cameras = _folder_cameras(root, list(map(str, paths)), folders, expression)
    elif folders or pattern:
        raise UserError(
            f"--folders and --pattern are for a folder of images, and {images} is not one. Leave them out."
        )
    elif prepared:
        cameras = [camera for _, camera in _with_cameras(prepared)]
    else:
        return manifest_cameras(root) if root.suffix.lower() in MANIFEST_SUFFIXES else None
    return np.array(cameras) if set(cameras) != {UNKNOWN_CAMERA} else None


def _folder_cameras(
    root: Path, paths: list[str], folders: str | None, pattern: re.Pattern[str] | None
) -> list[str]:
    known: dict[str, str] = {}
    told = bool(folders or pattern)
    # Any tree of images is a gallery, even one that is no data set.
    with nullcontext() if told else suppress(UserError, OSError):
        dataset = _as_given(root, folders, pattern)
        known = {os.path.abspath(str(path)): camera for path, camera in _with_cameras(dataset)}
        for note in dataset.notes if told else ():
            progress.say(note)

    def named(path: str) -> str:
        """A data set leaves out its junk, and a gallery does not."""
        labels = None if told else person_and_camera(path)
        return str(labels[1]) if labels else UNKNOWN_CAMERA

    return [known.get(os.path.abspath(path)) or named(path) for path in paths]


def _with_cameras(dataset: Dataset) -> Iterator[tuple[ImageFile, str]]:
    for split in (dataset.train, dataset.query, dataset.gallery):
        cameras = [UNKNOWN_CAMERA] * len(split) if split.cameras is None else split.cameras
        yield from zip(split.paths, map(str, cameras), strict=True)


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
    if not (path.is_dir() or path.is_file()):
        raise UserError(f"{name} is a pipe or a device. Save its contents to a file, and name that.")
    return path


def _manifest(root: Path) -> Dataset | None:
    files = sorted(
        name for name in os.listdir(root) if name.lower() in MANIFEST_NAMES and (root / name).is_file()
    )
    if len(files) > 1:
        raise UserError(f"{root} holds {' and '.join(files)}. Name one of them.")
    return read_manifest(root / files[0]) if files else None


LAYOUTS: tuple[Callable[[Path], Dataset | None], ...] = (_manifest, market, personx, cuhk03, msmt17)
