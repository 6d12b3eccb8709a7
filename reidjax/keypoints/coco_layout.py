"""Where annotation tools put their COCO files and the images."""

import os
import re
from pathlib import Path

from reidjax import files
from reidjax.data.readers.folders import hidden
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


def coco_files(data: files.PathLike) -> dict[str, Path]:
    """The `train` and `test` files at `data`, of which a lone file may be either. Empty if it holds none."""
    root = Path(data).expanduser()
    if root.suffix.lower() == ".json" and not root.is_dir():
        return {"train": root}
    if not root.is_dir():
        return {}
    folders = [root, *(child for child in root.iterdir() if child.is_dir() and not hidden(child.name))]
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
        words = re.findall("[a-z]+", str(file.relative_to(root)).lower())
        by_split.setdefault(next((_SPLITS[word] for word in words if word in _SPLITS), "train"), []).append(
            file
        )
    for split, several in by_split.items():
        if len(several) > 1:
            raise UserError(
                f"{' and '.join(map(str, several[:2]))} could both be the {split} set. Name one file, "
                "or keep one each with train, val and test in its name."
            )
    chosen = {"train": by_split.get("train"), "test": by_split.get("val") or by_split.get("test")}
    return {split: several[0] for split, several in chosen.items() if several}


def _looks_like_coco(file: Path) -> bool:
    """A folder of crops may hold other JSON. Tools put the categories first or last."""
    if not file.is_file():
        return False
    with file.open("rb") as content:
        start = content.read(2**20)
        content.seek(max(0, file.stat().st_size - 2**20))
        ends = start + content.read()
    return b'"categories"' in ends and (b'"keypoints"' in ends or b'"bbox"' in ends)


def image_folder(file: Path, names: list[str]) -> Path:
    """Tools put the images beside the file, in `images`, or in a folder named after the subset."""
    subset, here = file.stem.removeprefix("person_keypoints_"), file.absolute().parent
    folders = [
        base / inner for base in (here, here.parent) for inner in (f"images/{subset}", subset, "", "images")
    ]
    folder = max(folders, key=lambda each: sum(os.path.isfile(each / name) for name in names[:20]))
    if missing := [name for name in dict.fromkeys(names) if not os.path.isfile(os.path.join(folder, name))]:
        raise UserError(
            f"{file} names the image {missing[0]!r}, and there is no such file ({len(missing):,} missing). "
            "Images go beside it, or in a folder `images` beside it or its folder."
        )
    return folder
