import re
from collections import Counter
from math import pi

import numpy as np
import pytest
from PIL import Image

from reidjax.data import synthetic

PEOPLE = [synthetic.sample_person(np.random.default_rng(seed)) for seed in range(12)]


def written(folder, domain="source", *, train_people=2, test_people=1, **options):
    synthetic.write_dataset(folder, domain, train_people=train_people, test_people=test_people, **options)
    return {path.name: path.read_bytes() for path in folder.glob("*/*")}


def test_an_image_does_not_depend_on_the_size_of_the_set(tmp_path):
    small = written(tmp_path / "small", images_per_camera=1)
    large = written(tmp_path / "large", train_people=1, test_people=3, images_per_camera=2)
    assert small.items() < large.items()


def test_no_image_repeats_within_or_across_seeds_and_domains(tmp_path):
    sets = [written(tmp_path / "a"), written(tmp_path / "b", seed=1), written(tmp_path / "c", "target")]
    assert len({image for images in sets for image in images.values()}) == 3 * (3 * 4 * 4 + 4)


def test_every_camera_sees_everyone_and_the_splits_are_disjoint(tmp_path):
    written(tmp_path, "target", test_people=2, images_per_camera=3)
    splits = [("bounding_box_train", (1, 2), 3), ("bounding_box_test", (3, 4), 3), ("query", (3, 4), 1)]
    for split, people, count in splits:
        names = [re.fullmatch(r"(\d{4})_c(\d)s1_\d{6}_00\.jpg", p.name) for p in (tmp_path / split).iterdir()]
        seen = Counter((int(name[1]), int(name[2])) for name in names)
        assert seen == {(person, camera): count for person in people for camera in (1, 2, 3, 4)}


def test_without_test_people_there_is_only_a_training_folder(tmp_path):
    written(tmp_path, test_people=0)
    assert [path.name for path in tmp_path.iterdir()] == ["bounding_box_train"]


@pytest.mark.parametrize("heading", np.linspace(0, 2 * pi, 8, endpoint=False))
def test_joints_lie_on_the_figure(heading):
    for phase, person in enumerate(PEOPLE):
        canvas = Image.new("RGB", (300, 260), "#ff00ff")
        joints = synthetic.draw_person(canvas, person, phase, heading, (180, 240), 200)
        assert all(canvas.getpixel((round(x), round(y))) != (255, 0, 255) for x, y in joints)


def test_a_crops_joints_are_in_its_own_pixels():
    blue = {"wall": "#0000ff", "ground": "#0000ff", "clutter": 0}
    camera = synthetic.CAMERAS["source"][0]._replace(**blue)
    for seed, person in enumerate(PEOPLE):
        image, joints = synthetic.render_crop(person, camera, np.random.default_rng(seed))
        assert image.size == (64, 128)
        assert ((joints >= 0) & (joints < image.size)).all()
        # Only the person has any red. The top of the head is on the outline, so it is left out.
        assert all(image.getpixel((int(x), int(y)))[0] > 10 for x, y in joints[:-1])


def test_the_walk_is_a_smooth_cycle():
    poses = np.array([synthetic.walking_joints(PEOPLE[0], p, pi / 2) for p in np.linspace(0, 2 * pi, 101)])
    np.testing.assert_allclose(poses[0], poses[-1], atol=1e-9)
    assert np.abs(np.diff(poses, axis=0)).max() < 0.025
    ankle, wrist = (poses[:, synthetic.JOINTS.index(name), 0] for name in ("right_ankle", "right_wrist"))
    assert np.ptp(ankle) > 0.2
    assert np.corrcoef(ankle, wrist)[0, 1] < -0.5


def test_left_and_right_are_the_persons_own():
    shoulder = synthetic.JOINTS.index("right_shoulder")
    front, side, back = (synthetic.walking_joints(PEOPLE[0], 0, h)[shoulder] for h in (0, pi / 2, pi))
    assert front[0] < 0 < back[0]
    assert side[2] > 0
