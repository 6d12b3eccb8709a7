"""COCO files as annotation tools export them, and results that go with them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reidjax import UserError
from reidjax.keypoints.coco import read_poses
from reidjax.keypoints.model import KeypointModel, load

MODEL = Path(__file__).parent / "fixtures/version1/keypoints/model"


def export(root, file, names, images, joints=("left_knee", "right_knee"), size=(60, 120), points=2):
    for name in (file, *images):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name in images:
        Image.new("RGB", (60, 120)).save(root / name)
    person = {"category_id": 1, "bbox": [0, 0, 60, 120], "keypoints": [20, 80, 2] * points}
    content = {
        "images": [
            {"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(names)
        ],
        "annotations": [person | {"image_id": n} for n in range(len(names))],
        "categories": [{"id": 1, "name": "person", "keypoints": joints}],
    }
    (root / file).write_text(json.dumps(content))
    return root / file


@pytest.mark.parametrize(
    ("file", "name", "images"),
    [
        ("result.json", "..\\..\\media\\upload\\7\\a.png", ["images/a.png"]),
        ("result.json", "/data/local-files/?d=x%2Fa%20b.png", ["images/x/a b.png", "images/y/a b.png"]),
        ("result.json", "https://example.org/a.png?token=1", ["images/a.png"]),
        ("labels.json", "Zo\u00eb.png", ["data/Zoe\u0308.png"]),
        ("annotations/val.json", "C:\\crops\\a.png", ["JPEGImages/val/a.png", "JPEGImages/train/a.png"]),
    ],
)
def test_images_are_found_where_the_export_has_them(tmp_path, file, name, images):
    assert read_poses(export(tmp_path, file, [name], images)).crops[0].path == str(tmp_path / images[0])


@pytest.mark.parametrize(
    ("names", "images", "cause"),
    [
        (["/up/a.png"], ["x/a.png", "y/a.png"], "could be"),
        (["/up/1/a.png", "/up/2/a.png"], ["images/a.png"], "could both be"),
        (["a.png"], ["train/a.png"], "no such file"),
        (["a.png", "b.png"], ["images/a.png", "old/b.png"], "no such file"),
        (["/up/x/a.png", "/up/x/b.png"], ["x/a.png", "y/b.png"], "no such file"),
    ],
)
def test_a_namesake_is_not_taken_for_the_image(tmp_path, names, images, cause):
    with pytest.raises(UserError, match=cause):
        read_poses(export(tmp_path, "val.json", names, images))


@pytest.mark.parametrize("size", [(None, None), (0, 0)])
def test_sizes_that_are_left_out_come_from_the_image(tmp_path, size):
    assert read_poses(export(tmp_path, "a.json", ["a.png"], ["a.png"], size=size)).crops[0].whole == (60, 120)


def test_joints_without_names_leave_the_boxes(tmp_path, command):
    file = export(tmp_path, "a.json", ["a.png"], ["a.png"], joints=None)
    poses = read_poses(file)
    assert poses.crops[0].box == (0, 0, 60, 120) and "lists no names" in poses.remarks[0]
    assert "the joints' names" in command("evaluate", MODEL, file, status=2).err


def test_results_follow_the_files_order_of_joints(tmp_path, command, monkeypatch):
    own = load(MODEL).joints
    found = np.arange(1.0, 3 * len(own) + 1).reshape(1, -1, 3)
    monkeypatch.setattr(KeypointModel, "locate_readable", lambda *_: (found, {}))
    file = export(tmp_path, "a.json", ["a.png"], ["a.png"], [own[3].upper(), "tail", own[0]], points=3)
    command("keypoints", MODEL, file, "--out", tmp_path / "found.json")
    [result] = json.loads((tmp_path / "found.json").read_text())
    assert (result["keypoints"], result["score"]) == ([10, 11, 12, 0, 0, 0, 1, 2, 3], 7.5)
