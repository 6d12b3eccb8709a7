"""Reads people's keypoints from COCO JSON, as annotation tools export it."""

import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic
from jaxtyping import Float

from reidjax import files
from reidjax.data.images import Crop
from reidjax.errors import UserError
from reidjax.keypoints.skeletons import plain_name

MOST_BYTES = 2**30
# Where there is no box, the joints' extent grows by this share of its longer side all round.
MARGIN = 0.1

Number = Annotated[float, pydantic.Field(allow_inf_nan=False, gt=-1e7, lt=1e7)]


class _Image(pydantic.BaseModel):
    id: int | str
    file_name: str
    width: pydantic.PositiveInt
    height: pydantic.PositiveInt


class _Annotation(pydantic.BaseModel):
    image_id: int | str
    category_id: int | str
    keypoints: list[Number] | None = None
    bbox: list[Number] | None = None
    iscrowd: bool | None = None


class _Category(pydantic.BaseModel):
    id: int | str
    name: str = ""
    keypoints: list[str] | None = None
    skeleton: list[tuple[int, int]] | None = None


class _File(pydantic.BaseModel):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


@dataclass(frozen=True)
class Poses:
    """The people of one file, each cropped to a box."""

    file: str
    crops: list[Crop]
    labels: Float[np.ndarray, "n joints 3"]
    """x and y in the whole image, and 1 for a joint that is labelled and within the box."""
    joints: tuple[str, ...]
    limbs: tuple[tuple[str, str], ...]
    identifiers: list[dict[str, int | str]]
    """Each person's `image_id`, `category_id` and `file_name`, as the file has them."""
    remarks: list[str] = field(default_factory=list)

    @property
    def boxes(self) -> Float[np.ndarray, "n 4"]:
        return np.array([crop.box for crop in self.crops], np.float32)


def coco_files(data: files.PathLike) -> dict[str, Path]:
    """The `train` and `test` files at `data`, of which a lone file may be either. Empty if it holds none."""
    root = Path(data).expanduser()
    if root.suffix.lower() == ".json" and not root.is_dir():
        return {"train": root}
    folders = [root, *(child for child in root.iterdir() if child.is_dir())] if root.is_dir() else []
    found = sorted(
        Path(folder, name)
        for folder in folders
        for name in os.listdir(folder)
        if name.lower().endswith(".json")
        and not _OTHER_JSON.match(name)
        and _has_keypoints(Path(folder, name))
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


def _has_keypoints(file: Path) -> bool:
    """A folder of crops may hold other JSON. Tools put the categories first or last."""
    with file.open("rb") as content:
        start = content.read(2**20)
        content.seek(max(0, file.stat().st_size - 2**20))
        ends = start + content.read()
    return b'"keypoints"' in ends and b'"categories"' in ends


def read_poses(file: Path) -> Poses:
    """A file with no annotations gives each whole image as a person without labels."""
    content = _parsed(file)
    category = _people_category(file, content.categories)
    joints, images = tuple(category.keypoints or ()), {str(image.id): image for image in content.images}
    if len(images) < len(content.images):
        raise UserError(f"Two images of {file} have the same id. Give each its own.")
    people = [each for each in content.annotations if str(each.category_id) == str(category.id)]
    if not content.annotations:
        people = [
            _Annotation(image_id=each.id, category_id=category.id, bbox=[0, 0, each.width, each.height])
            for each in content.images
        ]
    kept = []
    for person in people:
        image, values = images.get(str(person.image_id)), person.keypoints or [0, 0, 0] * len(joints)
        if image is None:
            raise UserError(
                f"An annotation of {file} is for the image {person.image_id!r}, which is not listed."
            )
        if len(values) != 3 * len(joints):
            raise UserError(
                f"An annotation of {image.file_name!r} in {file} has {len(values)} keypoint numbers, "
                f"where its {len(joints)} joints need {3 * len(joints)}."
            )
        seen = [values[start : start + 2] for start in range(0, len(values), 3) if values[start + 2] > 0]
        if not person.iscrowd and (box := _box(person.bbox, seen, image)):
            kept.append((image, box, values))
    if not kept:
        raise UserError(f"{file} has no person with a box or a labelled joint within the image.")
    names = [image.file_name.replace("\\", "/") for image, _, _ in kept]
    folder = _image_folder(file, names)
    crops = [
        Crop(os.path.join(folder, name), box, (image.width, image.height))
        for name, (image, box, _) in zip(names, kept, strict=True)
    ]
    labels = np.array([values for _, _, values in kept], np.float32).reshape(len(kept), len(joints), 3)
    boxes = np.array([crop.box for crop in crops])[:, None]
    inside = ((labels[..., :2] >= boxes[..., :2]) & (labels[..., :2] <= boxes[..., 2:])).all(-1)
    outside = np.count_nonzero((labels[..., 2] > 0) & ~inside)
    labels[..., 2] = (labels[..., 2] > 0) & inside
    counts = {
        "annotations of crowds, of other categories or with nothing in the image": max(
            0, len(content.annotations) - len(kept)
        ),
        "joints outside their person's box or image": outside,
    }
    return Poses(
        str(file),
        crops,
        labels,
        joints,
        _limbs(joints, category.skeleton or []),
        [
            {"image_id": image.id, "category_id": category.id, "file_name": image.file_name}
            for image, _, _ in kept
        ],
        [f"passed over {count:,} {what}" for what, count in counts.items() if count],
    )


def _parsed(file: Path) -> _File:
    if not file.is_file():
        raise UserError(f"{file} does not exist.")
    if file.stat().st_size > MOST_BYTES:
        raise UserError(f"{file} has over {MOST_BYTES:,} bytes. Keep only the people's annotations in it.")
    try:
        return _File.model_validate(files.read_json(file))
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
        problem = f"{'.'.join(map(str, error['loc'])) or 'the top level'}: {error['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise UserError(f"{file} is not COCO keypoint JSON ({problem}). Export it as COCO Keypoints.")


def _people_category(file: Path, categories: list[_Category]) -> _Category:
    skeletons = [each for each in categories if each.keypoints]
    skeletons = [each for each in skeletons if each.name.lower() == "person"] or skeletons
    if len(skeletons) > 1:
        raise UserError(f"{file} has several categories with keypoints. Call the one to use `person`.")
    # Boxes alone serve as a target, and for finding keypoints.
    people = skeletons or [each for each in categories if each.name.lower() == "person"] or categories
    if len(people) > 1:
        raise UserError(f"No category of {file} has keypoints or is called `person`.")
    category = people[0] if people else _Category(id=1)
    if len(set(map(plain_name, category.keypoints or []))) < len(category.keypoints or []):
        raise UserError(f"Two joints of {file} have the same name. Rename one of {category.keypoints}.")
    return category


def _limbs(joints: tuple[str, ...], skeleton: list[tuple[int, int]]) -> tuple[tuple[str, str], ...]:
    """COCO counts joints from 1, and some tools from 0."""
    names = dict(enumerate(joints, 0 if any(0 in pair for pair in skeleton) else 1))
    return tuple((names[one], names[other]) for one, other in skeleton if one in names and other in names)


def _box(
    bbox: list[float] | None, seen: list[list[float]], image: _Image
) -> tuple[int, int, int, int] | None:
    """In whole pixels within the image, and at least half as wide as high, as a ReID crop is."""
    if bbox and len(bbox) == 4 and min(bbox[2:]) > 0:
        left, top, right, bottom = bbox[0], bbox[1], bbox[0] + bbox[2], bbox[1] + bbox[3]
    elif seen:
        (left, top), (right, bottom) = (map(pick, zip(*seen, strict=True)) for pick in (min, max))
        margin = MARGIN * max(right - left, bottom - top)
        left, top, right, bottom = left - margin, top - margin, right + margin, bottom + margin
    else:
        return None
    spare = max(0, (bottom - top) / 2 - (right - left)) / 2
    left, top = max(0, math.floor(left - spare)), max(0, math.floor(top))
    right, bottom = min(image.width, math.ceil(right + spare)), min(image.height, math.ceil(bottom))
    return (left, top, right, bottom) if min(right - left, bottom - top) > 1 else None


def _image_folder(file: Path, names: list[str]) -> Path:
    """Tools put the images beside the file, in `images`, or in a folder named after the subset."""
    subset, here = file.stem.rpartition("_")[2], file.absolute().parent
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
