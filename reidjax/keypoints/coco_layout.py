"""Where annotation tools put their COCO files and the images."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from reidjax import files
from reidjax.data.readers.folders import distinct_folders, subfolders, walk_images
from reidjax.data.readers.spelling import canonical, existing_file
from reidjax.errors import UserError

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
# Hidden files, and what lies beside the keypoints in COCO's own download.
_OTHER_JSON = re.compile(r"\.|captions_|instances_|image_info_")
_ANNOTATIONS = re.compile(r"ann\w*|labels?|json", re.IGNORECASE)


def coco_files(data: files.PathLike) -> dict[str, Path]:
    """The `train` and `test` files at `data`, of which a lone file may be either. Empty if it holds none."""
    root = Path(data).expanduser()
    if root.suffix.lower() == ".json" and not root.is_dir():
        return {"train": root}
    if not root.is_dir():
        return {}
    folders = distinct_folders([root, *subfolders(root)])
    found = sorted(
        Path(folder, name)
        for folder in folders
        for name in os.listdir(folder)
        if name.lower().endswith(".json")
        and not _OTHER_JSON.match(name)
        and _looks_like_coco(Path(folder, name))
    )
    by_split: dict[str, list[Path]] = {}
    for file in found:
        by_split.setdefault(_split_in(str(file.relative_to(root))) or "train", []).append(file)
    for split, several in by_split.items():
        if len(several) > 1:
            raise UserError(
                f"{' and '.join(map(str, several[:2]))} could both be the {split} set. Name one file, "
                "or keep one each with train, val and test in its name."
            )
    chosen = {"train": by_split.get("train"), "test": by_split.get("val") or by_split.get("test")}
    return {split: several[0] for split, several in chosen.items() if several}


def _split_in(path: str) -> str | None:
    return next((_SPLITS[word] for word in re.findall("[a-z]+", path.lower()) if word in _SPLITS), None)


def _looks_like_coco(file: Path) -> bool:
    """A folder of crops may hold other JSON. Tools put the categories first or last."""
    if not file.is_file():
        return False
    with file.open("rb") as content:
        start = content.read(2**20)
        content.seek(max(0, file.stat().st_size - 2**20))
        ends = start + content.read()
    return b'"categories"' in ends and (b'"keypoints"' in ends or b'"bbox"' in ends)


def image_paths(file: Path, names: Iterable[str]) -> dict[str, str]:
    """Each image's path, by its `file_name`.

    Tools put the images beside the file, in `images`, or in a folder named after the subset.
    """
    names = list(dict.fromkeys(names))
    subset, here = file.stem.removeprefix("person_keypoints_"), file.absolute().parent
    folders = [
        base / inner for base in (here, here.parent) for inner in (f"images/{subset}", subset, "", "images")
    ]
    folder = max(folders, key=lambda each: sum(bool(existing_file(each, name)) for name in names[:20]))
    paths = {name: path for name in names if (path := existing_file(folder, name))}
    if len(paths) < len(names):
        # Where a folder's other images are in place, a namesake elsewhere would be another picture.
        in_place = {_steps(name)[:-1] for name in paths}
        paths |= _by_last_steps(file, [name for name in names if _steps(name)[:-1] not in in_place], paths)
    if missing := [name for name in names if name not in paths]:
        raise UserError(
            f"{file} names the image {missing[0]!r}, and there is no such file ({len(missing):,} missing). "
            "Images go beside it, or in a folder `images` beside it or its folder."
        )
    return paths


def _by_last_steps(file: Path, names: list[str], placed: dict[str, str]) -> dict[str, str]:
    """Finds images whose `file_name` is a path or an address on the machine where they were annotated."""
    here = file.absolute().parent
    split = _split_in(file.name) or _split_in(here.name)
    # The folder above may be a whole home folder, unless this one is plainly a part of an export.
    trees = [here.parent] if _ANNOTATIONS.fullmatch(here.name) else [here, here.parent / "images"]
    namesakes: dict[str, dict[str, str | None]] = {}
    for tree in filter(Path.is_dir, trees if names else []):
        for entry in walk_images(tree, Counter()):
            inner = os.path.dirname(entry.path).removeprefix(str(tree))
            namesakes.setdefault(canonical(entry.name), {})[entry.path] = _split_in(inner)

    def ranks(name: str) -> dict[str, tuple[int, bool]]:
        """How many steps at its end each namesake shares, and whether it lies in this file's split."""
        steps, ranked = _steps(name), {}
        own = namesakes.get(steps[-1]) or namesakes.get(canonical(unquote(steps[-1].partition("?")[0])), {})
        for path, its_split in own.items():
            shared = sum(takewhile(bool, map(str.__eq__, steps[-2::-1], _steps(path)[-2::-1])))
            if shared or None in (split, its_split) or split == its_split:
                ranked[path] = shared, split == its_split
        return ranked

    ranked = {name: ranks(name) for name in names}
    best: dict[tuple[str, ...], tuple[int, bool]] = {}
    for name, own in ranked.items():
        best[_steps(name)[:-1]] = max([best.get(_steps(name)[:-1], (0, False)), *own.values()])
    owners = {os.path.abspath(path): name for name, path in placed.items()}
    paths = {}
    for name, own in ranked.items():
        likely = sorted(path for path, rank in own.items() if rank == best[_steps(name)[:-1]])
        if len(likely) > 1:
            raise UserError(
                f"The image {name!r} of {file} could be {likely[0]} or {likely[1]}. "
                "Move one away, or write its path in `file_name`."
            )
        for path in likely:
            if _steps(other := owners.setdefault(os.path.abspath(path), name)) != _steps(name):
                raise UserError(
                    f"The images {other!r} and {name!r} of {file} could both be {path}. "
                    "Write their paths in `file_name`."
                )
            paths[name] = path
    return paths


def _steps(name: str) -> tuple[str, ...]:
    # Label Studio writes local files as `/data/local-files/?d=folder/a.jpg`, with or without escapes.
    return tuple(re.split(r"[/\\]|%2F|%5C|\?d=", canonical(name)))
