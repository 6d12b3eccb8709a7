"""Writes COCO keypoint JSON for images of one person each."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Float

from reidjax import files

_CHAIN = ("wrist", "elbow", "shoulder", "hip", "knee", "ankle")
LIMBS = [
    *((f"{side}_{one}", f"{side}_{other}") for side in ("left", "right") for one, other in pairwise(_CHAIN)),
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
    ("neck", "head_top"),
]

Person = tuple[str, tuple[int, int], Float[np.ndarray, "joints 3"]]
"""An image's name, its width and height, and each joint's x, y and visibility."""


def write_coco(
    file: files.PathLike, joints: Sequence[str], people: Iterable[Person], whole_images: bool
) -> None:
    """With `whole_images`, each image is its person's box. Otherwise the boxes are left to the reader."""
    images, annotations = [], []
    for number, (name, (width, height), labels) in enumerate(people, 1):
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        annotations.append(
            {
                "id": number,
                "image_id": number,
                "category_id": 1,
                "keypoints": labels.round(2).ravel().tolist(),
            }
            | ({"bbox": [0, 0, width, height]} if whole_images else {})
        )
    skeleton = [[joints.index(joint) + 1 for joint in limb] for limb in LIMBS if set(limb) <= set(joints)]
    category = {"id": 1, "name": "person", "keypoints": list(joints), "skeleton": skeleton}
    files.write_json(file, {"images": images, "annotations": annotations, "categories": [category]})
