"""Manifests, folders of people or cameras, drawn splits and thinned tracklets."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from runs import arguments, metrics
from test_layouts import labels, touch

from reidjax import UserError
from reidjax.data.domains import load_source, load_target, thinned
from reidjax.data.readers.layouts import image_files, read_dataset
from reidjax.data.readers.splitting import with_drawn_split
from reidjax.data.records import SPLITS, Dataset, Split

CLEAN = """path,person,camera,split
a/1.jpg,007,hall,train
a/2.jpg,7,door,train
b/3.jpg,Zoë,hall,query
b/4.jpg,Zoë,door,gallery
"""
SAVED = {
    "bom": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "backslashes": CLEAN.replace("/", "\\"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "case": CLEAN.replace("path,person", "Path,PERSON").replace("train", "Train"),
    "title": 'Crops; "March, with path and person,,,\n\n' + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "all at once": "\ufeffsep=;\r\nCrops;;;\r\n;;;\r\n"
    + CLEAN.replace("path", "PATH").replace(",", ";").replace("/", "\\").replace("\n", "\r\n;;;\r\n"),
}


def manifest(folder, text):
    touch(folder, "a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg")
    (folder / "manifest.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "manifest.csv"


def write_manifest(file, split, /, **columns):
    rows = zip(split.paths, *columns.values(), strict=True)
    file.write_text("\n".join(",".join(map(str, row)) for row in [("path", *columns), *rows]))
    return file


@pytest.mark.parametrize("text", [CLEAN, *SAVED.values()], ids=["clean", *SAVED])
def test_a_manifest_as_spreadsheets_save_it(tmp_path, text):
    dataset = read_dataset(manifest(tmp_path, text))
    assert dataset.train.paths == [str(tmp_path / "a/1.jpg"), str(tmp_path / "a/2.jpg")]
    assert labels(dataset.train) == [("007", "hall"), ("7", "door")]
    assert (labels(dataset.query), labels(dataset.gallery)) == ([("Zoë", "hall")], [("Zoë", "door")])
    assert dataset.train.counts()["people"] == 2
    assert not dataset.remarks()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("path", "file"), "no header with a column called path"),
        (CLEAN.replace("camera", "Person"), "two columns called person"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("path\n\n", "lists no images"),
        ("title\n\n" + CLEAN.replace("2.jpg", "9.jpg"), r"Line 5 .*'a/9.jpg'.*no such file \(1 of 4"),
        (CLEAN.replace("2.jpg", "1.jpg"), "Line 3 .* repeats the image of line 2"),
        (CLEAN.replace(",7,", ",,"), "Line 3 .* no person"),
        (CLEAN.replace(",7,", ",Doe, J,"), "Line 3 .* more cells"),
        (CLEAN.replace(",7,", ',"7,'), "Line 3 .* quotation marks"),
        (CLEAN.replace(",7,", f",{'7' * 256},"), "Line 3 .* over 255"),
        (CLEAN.replace("query", "val"), "Line 4 .* 'val'"),
    ],
    ids=range(12),
)
def test_a_manifests_mistakes_are_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_dataset(manifest(tmp_path, text))


def test_unlabelled_training_rows_beside_labelled_test_rows(tmp_path):
    text = "path,person,split,Cam\na/1.jpg,,train\na/2.jpg,,train\nb/3.jpg,x,test\nb/4.jpg,x,test\n"
    manifest(tmp_path / "crops", text)
    for folder in (tmp_path, tmp_path / "crops"):
        dataset = read_dataset(folder)
        assert [len(getattr(dataset, split)) for split in SPLITS] == [2, 1, 1]
        assert dataset.train.people is None
        assert "columns not used: 'cam'" in dataset.notes[0]


def test_subfolders_are_never_guessed_at(tmp_path, command):
    touch(tmp_path, "007/a.jpg", "007/monday/b.PNG", "7/a.jpg", "loose.jpg", "7/.DS_Store", "7/Thumbs.db")
    assert "--folders people, cameras or ignore" in command("inspect", tmp_path, status=2).err
    for meaning, counts in {"people": [3, 2, 0], "cameras": [3, 0, 2], "ignore": [4, 0, 0]}.items():
        found = json.loads(command("inspect", tmp_path, "--folders", meaning, "--json").out)
        assert list(found["train"].values()) == counts
        assert found["train"]["images"] + sum(found["passed_over"].values()) == 6


def test_two_levels_of_folders(tmp_path):
    touch(tmp_path, "x/hall/1.jpg", "x/door/1.jpg", "y/hall/1.jpg")
    pairs = [("x", "door"), ("x", "hall"), ("y", "hall")]
    assert labels(read_dataset(tmp_path, "people/cameras").train) == pairs
    assert labels(read_dataset(tmp_path, "cameras/people").train) == [pair[::-1] for pair in pairs]


def test_folders_named_as_splits(tmp_path):
    touch(
        tmp_path / "set",
        "Train/1.jpg",
        "Train/2.jpg",
        "query/x/1.jpg",
        "test/x/2.jpg",
        "test/y/1.jpg",
        "val/1.jpg",
    )
    dataset = read_dataset(tmp_path, "people")
    assert (len(dataset.train), dataset.train.people) == (2, None)
    assert (dataset.query.people.tolist(), dataset.gallery.people.tolist()) == (["x"], ["x", "y"])
    assert list(dataset.skipped.values()) == [1]


@pytest.mark.parametrize("others", [(), ("val/z/1.jpg",)])
def test_a_train_folder_is_not_a_person(tmp_path, others):
    touch(tmp_path, "train/x/1.jpg", "train/y/1.jpg", *others)
    assert read_dataset(tmp_path, "people").train.people.tolist() == ["x", "y"]


def test_a_folder_around_the_cameras_is_not_a_camera(tmp_path):
    touch(tmp_path, "crops/hall/1.jpg", "crops/door/1.jpg")
    with pytest.raises(UserError, match=r"one subfolder.*crops"):
        read_dataset(tmp_path, "cameras")


def test_one_subfolder_is_not_ambiguous_and_a_link_back_is_not_followed(tmp_path):
    touch(tmp_path, "images/1.jpg", "images/2.jpg")
    (tmp_path / "images" / "again").symlink_to(tmp_path)
    assert len(read_dataset(tmp_path).train) == 2


def test_a_folder_named_as_a_training_split_is_not_split_again(data):
    assert read_dataset(data.target / "bounding_box_train").train.counts()["people"] == 16
    assert read_dataset(data.target / "bounding_box_test").train.counts()["people"] == 6


@pytest.mark.parametrize("seed", range(30))
def test_a_drawn_split_is_fair_and_ignores_the_order_of_rows(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(30, 90)
    cameras = rng.integers(seed % 3 + 1, size=count).astype(str) if seed % 4 else None
    whole = Split([f"{row}.jpg" for row in range(count)], rng.integers(16, size=count).astype(str), cameras)
    drawn = with_drawn_split(Dataset("", "", whole))
    again = with_drawn_split(Dataset("", "", whole.take(rng.permutation(count))))
    assert sorted([*drawn.train.paths, *drawn.query.paths, *drawn.gallery.paths]) == sorted(whole.paths)
    assert all(set(getattr(drawn, name).paths) == set(getattr(again, name).paths) for name in SPLITS)
    assert set(drawn.query.people) == set(drawn.gallery.people)
    assert set(drawn.train.people).isdisjoint(drawn.gallery.people)
    assert 2 <= len(set(drawn.query.people)) <= 4
    if whole.counts()["cameras"] > 1:
        for person, camera in labels(drawn.query):
            assert any(who == person and where != camera for who, where in labels(drawn.gallery))


def test_people_who_never_change_camera_are_all_trained_on():
    people = np.repeat(list("abcdef"), 2)
    drawn = with_drawn_split(Dataset("", "", Split(list("0123456789AB"), people, people)))
    assert len(drawn.train) == 12
    assert "no one is held out" in drawn.notes[0]


def test_tracklets_are_thinned_evenly_within_their_camera():
    rows = [(f"{camera}{frame}", camera, "1") for frame in range(40) for camera in "ab"]
    rows += [(f"short{frame}", "a", "2") for frame in range(3)] + [(f"alone{n}", "a", "") for n in range(6)]
    paths, cameras, tracklets = zip(*rows, strict=True)
    kept = thinned(Split(paths, None, np.array(cameras), np.array(tracklets))).paths
    assert kept == [f"{camera}{frame}" for frame in (5, 15, 25, 35) for camera in "ab"] + list(paths[80:])


def test_a_target_is_thinned_and_a_source_is_not(data, tmp_path, command):
    train = read_dataset(data.target).train
    file = write_manifest(
        tmp_path / "a.csv", train, person=train.people, tracklet=train.people, split=["train"] * len(train)
    )
    assert len(load_target(read_dataset(file), (32, 16))) == 16 * 4
    assert len(load_source(read_dataset(file), (32, 16))) == len(train)
    assert f"takes 64 of the {len(train)}" in command("inspect", file).out


def test_a_targets_people_change_nothing_once_its_splits_are_given(data, tmp_path):
    train = read_dataset(data.target).train
    others = {"camera": train.cameras, "split": ["train"] * len(train)}
    fingerprints = {
        load_target(
            read_dataset(write_manifest(tmp_path / "a.csv", train, person=people, **others)), (32, 16)
        ).fingerprint
        for people in (train.people, np.random.default_rng(0).permutation(train.people), [""] * len(train))
    }
    assert fingerprints == {load_target(read_dataset(data.target), (32, 16)).fingerprint}


def test_names_stay_text_in_the_terminal(tmp_path, command):
    text = "path,person,\x1b[1m\na/1.jpg,<script>\na/2.jpg,=1+1\nb/3.jpg,\x1b[2J\n"
    shown = command("inspect", manifest(tmp_path / "\x1b[0m", text)).out
    assert "'<script>' 1, '=1+1' 1, '\\x1b[2J' 1" in shown
    assert "\x1b" not in shown


def test_images_are_listed_in_a_manifests_order(tmp_path):
    file = manifest(tmp_path, "path,person\nb/4.jpg,\na/1.jpg,x\n")
    assert image_files(file, Counter()) == [str(tmp_path / "b/4.jpg"), str(tmp_path / "a/1.jpg")]


def test_from_a_folder_per_person_to_scores_and_features(data, trained, tmp_path, command):
    train = read_dataset(data.source).train
    for row, (path, person) in enumerate(zip(train.paths, train.people, strict=True)):
        (tmp_path / "own" / f"person {person}").mkdir(parents=True, exist_ok=True)
        (tmp_path / "own" / f"person {person}" / f"{row}.jpg").write_bytes(Path(path).read_bytes())
    own = data._replace(source=tmp_path / "own", target=None)
    words = arguments("supervised", tmp_path / "run", trained, own, {"source.rounds": 1})
    assert "--source-folders" in command(*words, status=2).err
    assert "source: no splits are given, so 6 of 24 people" in command(*words, "--source-folders=people").err
    assert {row["queries"] for row in metrics(tmp_path / "run")["scores"].values()} == {6}
    listed = train.take(np.array([3, 1]))
    command("embed", trained, write_manifest(tmp_path / "a.csv", listed), "--out", tmp_path / "a.npz")
    assert np.load(tmp_path / "a.npz")["paths"].tolist() == listed.paths


def test_a_stray_manifest_or_name_takes_no_labels_away_unseen(tmp_path):
    touch(tmp_path / "a", "door/1.jpg", "hall/2.jpg", "checked/3.jpg")
    (tmp_path / "a/checked/manifest.csv").write_text("path\n3.jpg\n")
    with pytest.raises(UserError, match="and other folders"):
        read_dataset(tmp_path / "a", "cameras")
    touch(tmp_path / "b", "0001_c1_1.jpg", "0001_c2_1.jpg", "preview.png")
    with pytest.raises(UserError, match=r"preview\.png is not named"):
        read_dataset(tmp_path / "b")
    touch(tmp_path / "c", "20240301_c1_0.jpg", "20240302_c2_0.jpg")
    assert read_dataset(tmp_path / "c").train.people is None
