"""COCO files in, and the commands that use a keypoint model."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from runs import arguments, experiment, keypoint_arguments, keypoint_config, metrics, typed_config

import reidjax
from reidjax.data.readers.layouts import read_dataset
from reidjax.data.synthetic import JOINTS
from reidjax.errors import UserError
from reidjax.export.onnx_file import runtime
from reidjax.keypoints import coco
from reidjax.keypoints.coco import read_poses
from reidjax.keypoints.coco_layout import coco_files
from reidjax.keypoints.domains import labelled_crops


@pytest.fixture
def edited(poses, tmp_path):
    """A copy of the target's test file, after `change(content)`."""
    folder = shutil.copytree(poses.target, tmp_path / "set")

    def edit(change, encoding="utf-8"):
        content = json.loads((poses.target / "test.json").read_text())
        change(content)
        (folder / "test.json").write_text(json.dumps(content), encoding)
        return folder / "test.json"

    return edit


@pytest.fixture
def scene(poses, tmp_path):
    """Two of the test people at twice their size in one picture, and the same two as crops."""
    plain, picture, people = read_poses(poses.target / "test.json"), Image.new("RGB", (400, 300)), []
    for row, corner in enumerate([(10, 20), (250, 30)]):
        picture.paste(Image.open(plain.crops[row].path).resize((128, 256), Image.Resampling.BICUBIC), corner)
        joints = plain.labels[row] * (2, 2, 2) + (*corner, 0)
        people.append(
            {
                "image_id": 7,
                "category_id": 3,
                "bbox": [*corner, 128, 256],
                "keypoints": joints.ravel().tolist(),
            }
        )
    picture.save(tmp_path / "scene.png")
    content = {
        "images": [{"id": 7, "file_name": "scene.png", "width": 400, "height": 300}],
        "annotations": people,
        "categories": [{"id": 0, "name": "people"}, {"id": 3, "name": "walker", "keypoints": JOINTS}],
    }
    (tmp_path / "scene.json").write_text(json.dumps(content))
    return tmp_path / "scene.json", plain


def test_people_are_cropped_with_their_joints(scene):
    cropped, plain = (
        labelled_crops(each, JOINTS, (64, 32), "set") for each in (read_poses(scene[0]), scene[1])
    )
    np.testing.assert_allclose(cropped.labels, plain.labels[:2], atol=1e-3)
    np.testing.assert_allclose(plain.labels[..., :2], scene[1].labels[..., :2] / 2, atol=1e-4)
    assert np.abs(cropped.pixels - plain.pixels[:2].astype(int)).mean() < 2


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/person_keypoints_val2017.json", "val2017"),
        ("annotations/person_keypoints_Validation.json", "images/Validation"),
        ("valid/_annotations.coco.json", "valid"),
        ("annotations/TEST.JSON", "images"),
        ("annotations/person_keypoints_my_test.json", "images/my_test"),
    ],
)
def test_layouts_of_annotation_tools(file, images, poses, tmp_path):
    shutil.copytree(poses.target / "images", tmp_path / images)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    shutil.copy(poses.target / "test.json", tmp_path / file)
    (tmp_path / file).with_name("notes.json").write_text("{}")
    assert coco_files(tmp_path) == {"test": tmp_path / file}
    assert read_poses(tmp_path / file).crops[0].path == str(tmp_path / images / "test_000000.jpg")
    shutil.copy(tmp_path / file, (tmp_path / file).with_stem("2_" + (tmp_path / file).stem))
    with pytest.raises(UserError, match="could both be"):
        coco_files(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_names_order_and_encoding_change_no_score(encoding, edited, keypoint_run, command):
    def as_another_tool(content):
        content["categories"][0]["keypoints"] = [name.title().replace("_", "") for name in JOINTS[::-1]]
        for person, image in zip(content["annotations"], content["images"], strict=True):
            person["keypoints"] = np.reshape(person["keypoints"], (-1, 3))[::-1].ravel().tolist()
            image["id"], image["file_name"] = str(image["id"]), "images\\" + image["file_name"]

    scores = json.loads(
        command(
            "evaluate",
            keypoint_run,
            edited(as_another_tool, encoding),
            "--json",
            "--precision=float32",
        ).out
    )
    assert scores == metrics(keypoint_run)["scores"]["adapted"]


def test_unlabelled_crops_outside_joints_and_lacking_joints_are_left_out(edited, keypoint_run, command):
    def spoil(content):
        people = content["annotations"]
        people[0]["keypoints"] = [0] * 42
        people[1]["keypoints"][:3] = [-5, 500, 2]
        people[2]["iscrowd"] = 1
        people[3]["bbox"] = [900, 900, 10, 10]
        del people[4]["bbox"]
        content["categories"][0]["keypoints"][-1] = "<script>"

    file = edited(spoil)
    read = read_poses(file)
    assert (
        not read.labels[0, :, 2].any()
        and list(read.labels[1, :2, 2]) == [0, 1]
        and read.labels[2, :, 2].all()
    )
    assert len(labelled_crops(read, JOINTS, (32, 16), "set")) == 21
    printed = command("evaluate", keypoint_run, file, "--report", file.with_suffix(".html"))
    assert "21 people and 13 joints" in printed.out and "neck" in file.with_suffix(".html").read_text()
    assert "1 annotations of crowds" in printed.err and "1 annotations with no box" in printed.err
    assert "2 images with no annotated" in printed.err and "1 boxes are made from the joints" in printed.err
    assert "skipped 1 joints outside" in printed.err
    assert json.loads(command("inspect", file.parent, "--json").out)["test"]["people"] == 22


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["images"][3].update(file_name="gone.jpg"), "'gone.jpg', and there is no such file"),
        (
            lambda c: c["images"][3].update(width=640),
            "it is 64×128 pixels, and its annotations are for 640×128",
        ),
        (lambda c: c["images"].pop(), "which is not listed"),
        (lambda c: c["images"][1].update(id=1), "the same id"),
        (lambda c: c["annotations"][0]["keypoints"].pop(), "41 keypoint numbers"),
        (lambda c: c["annotations"][0].update(bbox=[float("nan")] * 4), "annotations.0.bbox.0"),
        (lambda c: c["categories"][0].update(keypoints=list("abcdefghijkmno")), "share no name"),
        (lambda c: c["categories"][0].update(keypoints=["hip"] * 14), "the same name"),
        (lambda c: c.pop("annotations"), "no labelled joint"),
        (lambda c: c.pop("images"), "not COCO keypoint JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(change, message, edited, keypoint_run, command):
    assert message in command("evaluate", keypoint_run, edited(change), status=2).err


def test_a_file_past_the_limit_is_not_read(poses, monkeypatch):
    monkeypatch.setattr(coco, "MOST_BYTES", 100)
    with pytest.raises(UserError, match="over 100 bytes"):
        read_poses(poses.source / "train.json")


def test_keypoints_are_in_the_original_pixels(scene, keypoint_run, tmp_path, command):
    file, plain = scene
    model, out = reidjax.load(keypoint_run, "float32"), tmp_path / "found.json"
    small = model.locate([str(crop) for crop in plain.crops[:2]])
    assert small.shape == (2, 14, 3) and model.locate([]).shape == (0, 14, 3)
    assert (small[..., :2] % 1 != 0).all() and small[..., 1].max() > 64
    stretched = model.locate(np.asarray(Image.open(plain.crops[0].path).resize((192, 128))))
    assert np.median(np.abs(stretched[0] / (3, 1, 1) - small[0])) < 0.3
    command(
        "keypoints", keypoint_run, file, "--out", out, "--overlays", tmp_path / "drawn", "--precision=float32"
    )
    results = json.loads(out.read_text())
    assert [(each["image_id"], each["category_id"], each["file_name"]) for each in results] == [
        (7, 3, "scene.png")
    ] * 2
    found = np.reshape([each["keypoints"] for each in results], (2, 14, 3))
    assert np.median(np.abs(found - (small * (2, 2, 1) + [[(10, 20, 0)], [(250, 30, 0)]]))[..., :2]) < 0.5
    assert results[0]["score"] == pytest.approx(found[0, :, 2].mean(), abs=1e-3)
    [drawn] = (tmp_path / "drawn").iterdir()
    changed = (np.asarray(Image.open(drawn)) != np.asarray(Image.open(tmp_path / "scene.png"))).any(-1)
    confident = found[found[..., 2] > 0.21].astype(int)
    assert len(confident) and changed[confident[:, 1], confident[:, 0]].all() and changed.mean() < 0.1


def test_keypoints_replaces_only_its_own_results(poses, keypoint_run, tmp_path, command):
    out, images = tmp_path / "found.json", shutil.copytree(poses.target / "images", tmp_path / "images")
    for _ in range(2):
        command("keypoints", keypoint_run, images, "--out", out)
    before = out.read_text()
    assert [each["file_name"] for each in json.loads(before)] == sorted(map(str, images.iterdir()))
    labels = shutil.copy(poses.target / "test.json", tmp_path)
    assert (
        "not a file of keypoint results"
        in command("keypoints", keypoint_run, labels, "--out", labels, status=2).err
    )
    assert (
        "in use"
        in command("keypoints", keypoint_run, images, "--out", out, "--overlays", images, status=2).err
    )
    for path in images.iterdir():
        path.write_bytes(b"no")
    (images / "broken.jpg").write_bytes(b"no")
    assert (
        "broken.jpg"
        in command(
            "keypoints", keypoint_run, images, "--out", out, "--overlays", tmp_path / "o", status=2
        ).err
    )
    assert "people's boxes" in command("keypoints", keypoint_run, poses.target, "--out", out, status=2).err
    assert out.read_text() == before
    assert sorted(each.name for each in tmp_path.iterdir()) == ["found.json", "images", "test.json"]


def test_a_translated_set_keeps_its_labels_and_trains(data, keypoint_run, tmp_path, command):
    command("translate", keypoint_run, data.source, "--out", tmp_path / "styled")
    before, after = read_dataset(data.source), read_dataset(tmp_path / "styled")
    for name in ("train", "query", "gallery"):
        old, new = getattr(before, name), getattr(after, name)
        assert list(new.people) == list(map(str, old.people)) and list(new.cameras) == list(
            map(str, old.cameras)
        )
    styled = reidjax.load(keypoint_run).translate(before.query.paths)
    written = np.stack([Image.open(path) for path in after.query.paths])
    errors = np.abs(written[:, None] - styled.astype(int)).mean((2, 3, 4))
    assert errors.diagonal().max() < 5 and list(errors.argmin(1)) == list(range(len(styled)))
    # The target is darker.
    assert styled.mean() < np.mean([Image.open(path) for path in before.query.paths]) - 3
    command(
        *arguments(
            "supervised",
            tmp_path / "run",
            "none",
            data._replace(source=tmp_path / "styled", target=None),
            {"source.rounds": 1},
        )
    )
    assert "in use" in command("translate", keypoint_run, data.source, "--out", data.source, status=2).err


def test_labels_stay_text_in_a_translated_manifest(data, keypoint_run, tmp_path, command):
    names = ["=1+1", "+x", "@home", "-1", "-1+2", "007", "O'Hara, B"]
    with open(tmp_path / "own.csv", "w", newline="") as file:
        paths = sorted((data.source / "query").iterdir())
        csv.writer(file).writerows(
            [
                ("path", "person", "split"),
                *((path, name, "train") for path, name in zip(paths, names, strict=False)),
            ]
        )
    command("translate", keypoint_run, tmp_path / "own.csv", "--out", tmp_path / "styled")
    cells = [row["person"] for row in csv.DictReader((tmp_path / "styled" / "manifest.csv").open())]
    assert [cell for cell in cells if cell[0] in "=+-@"] == ["-1"]
    assert list(read_dataset(tmp_path / "own.csv").train.people) == names
    assert list(read_dataset(tmp_path / "styled").train.people) == names


def test_a_model_of_the_wrong_kind_is_named_so(trained, keypoint_run, data, poses, tmp_path, command):
    assert (
        "of the kind 'keypoints'. This needs a 'reid' model"
        in command("embed", keypoint_run, data.source, "--out", tmp_path / "a.npz", status=2).err
    )
    assert (
        "of the kind 'reid'. This needs a 'keypoints' model"
        in command("keypoints", trained, data.source, "--out", tmp_path / "a.json", status=2).err
    )
    assert "no COCO keypoint JSON" in command("evaluate", keypoint_run, data.source, status=2).err
    assert (
        "has no timm export"
        in command("export", keypoint_run, "--format=timm", "--out", tmp_path / "t", status=2).err
    )
    command(*keypoint_arguments(tmp_path / "alone", "none", poses._replace(target=None)))
    assert (
        "no generator"
        in command("translate", tmp_path / "alone", data.source, "--out", tmp_path / "s", status=2).err
    )
    assert [each.name for each in tmp_path.iterdir()] == ["alone"]


@pytest.mark.parametrize("kind", ["onnx", "stablehlo"])
def test_an_export_finds_the_same_joints(kind, keypoint_run, poses, tmp_path, command):
    out = tmp_path / f"model.{kind}"
    assert "joints within" in command("export", keypoint_run, "--format", kind, "--out", out).out
    images = np.stack(
        [Image.open(path).resize((16, 32)) for path in sorted((poses.target / "images").iterdir())[:64]]
    )
    expected = reidjax.load(keypoint_run, "float32").locate(images)
    for count in (1, 3, 64):
        if kind == "onnx":
            [found] = runtime().InferenceSession(out).run(["keypoints"], {"images": images[:count]})
        else:
            found = jax.export.deserialize(bytearray(out.read_bytes())).call(images[:count])
        np.testing.assert_allclose(found, expected[:count], atol=0.01)


def test_a_target_with_joints_for_scoring_alone(poses, keypoint_run, tmp_path):
    shutil.copytree(poses.target, tmp_path / "val", ignore=shutil.ignore_patterns("train*"))
    (tmp_path / "val" / "test.json").rename(tmp_path / "val" / "joints.json")
    config = typed_config(keypoint_config(keypoint_run))
    with pytest.raises(UserError, match="train does not exist"):
        experiment(config, poses.source, tmp_path)
    shutil.copytree(poses.target / "images", tmp_path / "train", ignore=shutil.ignore_patterns("test*"))
    job = experiment(config, poses.source, tmp_path)
    assert len(job.data["target"]) == 64 and job.evaluation and job.stages[1].name == "target"


def test_a_box_around_the_joints_alone_gets_a_margin(edited):
    def tighten(content):
        places = np.reshape(content["annotations"][0]["keypoints"], (-1, 3))[:, :2]
        content["annotations"][0]["bbox"] = [*places.min(0), *np.ptp(places, axis=0)]

    without = read_poses(edited(lambda content: content["annotations"][0].pop("bbox")))
    assert read_poses(edited(tighten)).crops[0].box == without.crops[0].box
