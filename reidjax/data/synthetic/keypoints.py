"""Writing synthetic people with their joints, as COCO keypoint JSON."""

import pathlib

import numpy as np

from reidjax.data.synthetic.cameras import CAMERAS, Domain
from reidjax.data.synthetic.coco import write_coco
from reidjax.data.synthetic.crops import render_crop
from reidjax.data.synthetic.people import sample_person
from reidjax.data.synthetic.walk import JOINTS


def write_keypoint_set(folder: pathlib.Path, domain: Domain, *, seed: int = 0, train: int, test: int) -> None:
    """Writes `images/`, and `train.json` and `test.json` with that many. Each image shows another person."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for split, count in (("train", train), ("test", test)):
        people = []
        for number in range(count):
            rng = np.random.default_rng([seed, *f"{domain} {split}".encode(), number])
            image, places = render_crop(
                sample_person(rng), CAMERAS[domain][number % len(CAMERAS[domain])], rng
            )
            name = f"{split}_{number:06d}.jpg"
            image.save(folder / "images" / name, quality=90)
            people.append((name, image.size, np.c_[places, np.full(len(places), 2)]))
        if people:
            write_coco(folder / f"{split}.json", JOINTS, people, whole_images=True)
