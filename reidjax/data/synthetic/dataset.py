"""Writing a synthetic data set in Market-1501's layout."""

import pathlib

import numpy as np

from reidjax.data.synthetic.cameras import CAMERAS, Domain
from reidjax.data.synthetic.crops import render_crop
from reidjax.data.synthetic.people import sample_person


def write_dataset(
    folder: pathlib.Path,
    domain: Domain,
    *,
    seed: int = 0,
    train_people: int,
    test_people: int,
    images_per_camera: int = 4,
) -> None:
    """Writes `bounding_box_train/` and, if there are test people, `bounding_box_test/` and `query/`.

    People are numbered from 1, the training people first. Each has `images_per_camera` images from every
    camera, and a test person also has one query from each. An image depends only on the seed, the domain
    and the person, camera and frame in its name. The two domains share numbers, but not people.
    """

    def stream(*key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*domain.encode(), *key)))

    # The query is frame 0, so that it does not change with the size of the gallery.
    frames = range(1, images_per_camera + 1)
    train = dict.fromkeys(frames, "bounding_box_train")
    test = {0: "query"} | dict.fromkeys(frames, "bounding_box_test")
    for number in range(1, train_people + test_people + 1):
        person = sample_person(stream(number))
        for frame, split in (train if number <= train_people else test).items():
            (folder / split).mkdir(parents=True, exist_ok=True)
            for camera_number, camera in enumerate(CAMERAS[domain], start=1):
                image, _ = render_crop(person, camera, stream(number, camera_number, frame))
                image.save(folder / split / f"{number:04d}_c{camera_number}s1_{frame:06d}_00.jpg", quality=90)
