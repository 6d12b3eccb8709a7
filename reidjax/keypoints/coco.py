"""Reads people's keypoints from COCO JSON, as annotation tools export it."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pydantic
from jaxtyping import Float

from reidjax import files
from reidjax.data.images import Crop, upright
from reidjax.errors import UserError
from reidjax.keypoints.coco_layout import image_paths
from reidjax.keypoints.skeletons import plain_name

MOST_BYTES = 2**30
# Where there is no box, the joints' extent grows by this share of its longer side all round.
MARGIN = 0.1

Number = Annotated[float, pydantic.Field(allow_inf_nan=False, gt=-1e7, lt=1e7)]


class _Image(pydantic.BaseModel):
    id: int | str
    file_name: str
    width: pydantic.NonNegativeInt | None = None
    height: pydantic.NonNegativeInt | None = None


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


class _Person(NamedTuple):
    image: _Image
    crop: Crop
    keypoints: list[float]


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


def read_poses(file: Path) -> Poses:
    """A file with no annotations gives each whole image as a person without labels."""
    content = _parsed(file)
    category = _people_category(file, content)
    joints = tuple(category.keypoints or ())
    people, remarks = _people(file, content, category)
    crops = [person.crop for person in people]
    labels = np.array([person.keypoints for person in people], np.float32).reshape(
        len(people), len(joints), 3
    )
    boxes, labelled = np.array([crop.box for crop in crops])[:, None], labels[..., 2] > 0
    inside = ((labels[..., :2] >= boxes[..., :2]) & (labels[..., :2] <= boxes[..., 2:])).all(-1)
    labels[..., 2] = labelled & inside
    remarks["skipped {:,} joints outside their person's box or image"] = int((labelled & ~inside).sum())
    return Poses(
        str(file),
        crops,
        labels,
        joints,
        _limbs(joints, category.skeleton or []),
        [
            {"image_id": each.image.id, "category_id": category.id, "file_name": each.image.file_name}
            for each in people
        ],
        [remark.format(count) for remark, count in remarks.items() if count],
    )


def _people(file: Path, content: _File, category: _Category) -> tuple[list[_Person], Counter[str]]:
    """The people who can be cropped, and how often each remark applies."""
    images, numbers = {str(image.id): image for image in content.images}, 3 * len(category.keypoints or ())
    if len(images) < len(content.images):
        raise UserError(f"Two images of {file} have the same id. Give each its own.")
    annotations = content.annotations or [
        _Annotation(image_id=each.id, category_id=category.id) for each in content.images
    ]
    own = [each for each in annotations if not each.iscrowd and str(each.category_id) == str(category.id)]
    people, remarks = [], Counter[str]()
    remarks["skipped {:,} annotations of crowds or of other categories"] = len(annotations) - len(own)
    if unlisted := [each.image_id for each in own if str(each.image_id) not in images]:
        raise UserError(f"{file} annotates the image {unlisted[0]!r}, which is not listed under `images`.")
    paths = image_paths(file, (images[str(each.image_id)].file_name for each in own))
    for annotation in own:
        image, values = images[str(annotation.image_id)], annotation.keypoints or [0.0] * numbers
        path = paths[image.file_name]
        if not (image.width and image.height):
            image.width, image.height = upright(path).size
        if len(values) != numbers and (numbers or len(values) % 3):
            raise UserError(
                f"An annotation of {image.file_name!r} in {file} has {len(values)} keypoint numbers, where "
                + (f"its category's joints need {numbers}." if numbers else "each joint needs three.")
            )
        unnamed = "the joints of {:,} people are not used, since their category lists no names in `keypoints`"
        remarks[unnamed] += len(values) > numbers
        whole = image.width, image.height
        edges, drawn = _edges(annotation.bbox if content.annotations else [0, 0, *whole], values)
        if box := edges and _fitted(edges, whole):
            people.append(_Person(image, Crop(path, box, whole), values[:numbers]))
            remarks["{:,} boxes are made from the joints, which flatters scores"] += not drawn
        else:
            remarks["skipped {:,} annotations with no box or joint within the image"] += 1
    if not people:
        raise UserError(f"{file} has no person with a box or a labelled joint within the image.")
    remarks["skipped {:,} images with no annotated person"] = len(images) - len(
        {each.image.id for each in people}
    )
    return people, remarks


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


def _people_category(file: Path, content: _File) -> _Category:
    used = {str(each.category_id) for each in content.annotations}
    categories = [each for each in content.categories if str(each.id) in used] or content.categories
    skeletons = [each for each in categories if each.keypoints]
    skeletons = [each for each in skeletons if each.name.lower() == "person"] or skeletons
    if len(skeletons) > 1:
        raise UserError(f"{file} has several categories with keypoints. Call the one to use `person`.")
    # Boxes alone serve as a target, and for finding keypoints.
    people = skeletons or [each for each in categories if each.name.lower() == "person"] or categories
    if len(people) > 1:
        raise UserError(
            f"{file} has several categories of boxes. Call the one to use, and no other, `person`."
        )
    category = people[0] if people else _Category(id=1)
    if len(set(map(plain_name, category.keypoints or []))) < len(category.keypoints or []):
        raise UserError(f"Two joints of {file} have the same name. Rename one of {category.keypoints}.")
    return category


def _limbs(joints: tuple[str, ...], skeleton: list[tuple[int, int]]) -> tuple[tuple[str, str], ...]:
    """COCO counts joints from 1, and some tools from 0."""
    names = dict(enumerate(joints, 0 if any(0 in pair for pair in skeleton) else 1))
    return tuple((names[one], names[other]) for one, other in skeleton if one in names and other in names)


def _edges(bbox: list[float] | None, keypoints: list[float]) -> tuple[list[float], bool]:
    """Left, top, right and bottom if there are any, and whether they are those of a drawn box."""
    drawn = (
        [*bbox[:2], bbox[0] + bbox[2], bbox[1] + bbox[3]]
        if bbox and len(bbox) == 4 and min(bbox[2:]) > 0
        else []
    )
    seen = [keypoints[start : start + 2] for start in range(0, len(keypoints), 3) if keypoints[start + 2] > 0]
    extent = [pick(along) for pick in (min, max) for along in zip(*seen, strict=True)]
    # Some tools give the joints' extent as the box.
    if not extent or (drawn and math.dist(drawn, extent) > 2):
        return drawn, True
    left, top, right, bottom = extent
    margin = MARGIN * max(right - left, bottom - top)
    return [left - margin, top - margin, right + margin, bottom + margin], False


def _fitted(edges: list[float], whole: tuple[int, int]) -> tuple[int, int, int, int] | None:
    """In whole pixels within the image, and at least half as wide as high, as a ReID crop is."""
    left, top, right, bottom = edges
    spare = max(0, (bottom - top) / 2 - (right - left)) / 2
    left, top = max(0, math.floor(left - spare)), max(0, math.floor(top))
    right, bottom = min(whole[0], math.ceil(right + spare)), min(whole[1], math.ceil(bottom))
    return (left, top, right, bottom) if min(right - left, bottom - top) > 1 else None
