"""What `reidjax keypoints` writes: COCO keypoint results, and pictures with skeletons."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from reidjax import progress
from reidjax.data.images import Crop, in_colour, upright
from reidjax.data.records import ImageFile
from reidjax.keypoints.model import KeypointModel
from reidjax.keypoints.skeletons import rearranged, shared_joints
from reidjax.threads import threaded

Found = Float[np.ndarray, "n joints 3"]

_START = b'[\n{"image_id": '


def is_results(file: IO[bytes]) -> bool:
    """Whether `write_results` wrote it, unlike annotations and a model's own files."""
    return file.read(len(_START)) == _START


def joint_order(own: Sequence[str], wanted: Sequence[str], file: str) -> dict[int, int]:
    """The model's joint for each place in a file's category, since COCO results are compared by place."""
    order = {place: joint for joint, place in shared_joints(own, wanted, file).items()}
    if lacking := [name for place, name in enumerate(wanted) if place not in order]:
        progress.say(f"the model has no joints called {lacking}, so they are written as 0, 0, 0")
    return order


def write_results(
    file: IO[bytes],
    identifiers: Sequence[Mapping[str, Any]],
    found: Found,
    order: dict[int, int],
    places: int,
) -> None:
    """A list with a line for each person. Its `score` is the mean confidence of the joints in `order`."""
    numbers = rearranged(found, order, places).astype(float)
    people = zip(
        identifiers,
        numbers.round(3).reshape(len(found), -1).tolist(),
        numbers[:, list(order), 2].mean(1).round(3),
        strict=True,
    )
    lines = (json.dumps({**own, "keypoints": joints, "score": score}) for own, joints, score in people)
    file.write(("[\n" + ",\n".join(lines) + "\n]\n").encode())


def write_overlays(
    folder: Path, model: KeypointModel, paths: Sequence[ImageFile | Crop], found: Found
) -> None:
    """A PNG for each image, with all its people. Names start with a number, since two may be alike."""
    people: dict[ImageFile, list[int]] = {}
    for row, path in enumerate(paths):
        people.setdefault(path.path if isinstance(path, Crop) else path, []).append(row)

    def draw(item: tuple[int, ImageFile]) -> None:
        number, path = item
        picture = model.overlay(np.asarray(in_colour(upright(path))), found[people[path]])
        Image.fromarray(picture).save(
            folder / f"{number:06d}-{Path(str(path)).stem[:50]}.png", compress_level=1
        )

    with progress.bar("drawing", len(people)) as bar:
        for _ in threaded(draw, enumerate(people, 1)):
            bar.update()
