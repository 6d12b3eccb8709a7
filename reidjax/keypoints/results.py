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
from reidjax.errors import UserError
from reidjax.keypoints.model import KeypointModel
from reidjax.threads import threaded

Found = Float[np.ndarray, "n joints 3"]

_START = b'[\n{"image_id": '


def check_replaceable(out: Path) -> None:
    """Only earlier results are replaced, which keeps annotations and a model's own files safe."""
    if out.exists():
        with open(out, "rb") as file:
            if file.read(len(_START)) != _START:
                raise UserError(f"{out} holds something other than keypoint results. Choose another --out.")


def write_results(file: IO[bytes], identifiers: Sequence[Mapping[str, Any]], found: Found) -> None:
    """A list with a line for each person. Its `score` is the mean of the joints' confidences."""
    numbers = found.astype(float)
    people = zip(
        identifiers,
        numbers.round(3).reshape(len(found), -1).tolist(),
        numbers[..., 2].mean(1).round(3),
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
