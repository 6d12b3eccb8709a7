import json

import pytest

from reidjax import UserError
from reidjax.data.readers.layouts import read_dataset


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def labels(split):
    return list(zip(split.people.tolist(), split.cameras.tolist(), strict=True))


def market(root):
    return touch(
        root,
        "bounding_box_train/0002_c1s1_000451_03.jpg",
        "bounding_box_train/0007_c12s3_077419_03.JPG",
        "bounding_box_train/Thumbs.db",
        "bounding_box_train/._0002_c1s1_000451_03.jpg",
        "query/0001_c1s1_001051_00.jpg.jpg",
        "bounding_box_test/-1_c1s1_000401_03.jpg",
        "bounding_box_test/0000_c1s1_000151_01.jpg",
        "bounding_box_test/0001_c2s1_000301_01.jpg",
    )


def test_market_inside_the_folder_that_it_unpacks_to(tmp_path):
    market(tmp_path / "Market-1501-v15.09.15")
    dataset = read_dataset(tmp_path)
    assert labels(dataset.train) == [(2, 1), (7, 12)]
    assert labels(dataset.query) == [(1, 1)]
    assert labels(dataset.gallery) == [(0, 1), (1, 2)]
    assert sorted(dataset.skipped.values()) == [1, 1, 1]


def test_inspect_counts_each_split(tmp_path, command):
    counts = json.loads(command("inspect", market(tmp_path), "--json").out)
    assert counts["train"] == {"images": 2, "people": 2, "cameras": 2}
    assert counts["query"] == {"images": 1, "people": 1, "cameras": 1}
    assert "junk" in command("inspect", tmp_path).out


@pytest.mark.parametrize(
    ("version", "train", "test"), [("V1", "train", "test"), ("V2", "mask_train_v2", "mask_test_v2")]
)
@pytest.mark.parametrize("style", ["{} {}\n", "\ufeff\r\n{}\t{} \r\n\r\n"])
def test_msmt17(tmp_path, version, train, test, style):
    for split, folder, person, camera in (
        ("train", train, 0, 1),
        ("val", train, 3, 15),
        ("query", test, 0, 2),
        ("gallery", test, 0, 11),
    ):
        name = f"{person:04d}/{person:04d}_000_{camera:02d}_0303morning_0015_0.jpg"
        touch(tmp_path / folder, name)
        (tmp_path / f"list_{split}.txt").write_text(style.format(name, person), "utf-8")
    dataset = read_dataset(tmp_path)
    assert dataset.layout == f"MSMT17 {version}"
    assert [labels(each) for each in (dataset.train, dataset.query, dataset.gallery)] == [
        [(0, 1), (3, 15)],
        [(0, 2)],
        [(0, 11)],
    ]
    assert dataset.gallery.paths == [str(tmp_path / test / name)]
    (tmp_path / "list_val.txt").write_text("\nnonsense\n")
    with pytest.raises(UserError, match=r"Line 2 of .*list_val"):
        read_dataset(tmp_path)


def test_cuhk03_np_keeps_camera_pairs_apart(tmp_path):
    names = "1_001_1_01.png", "1_001_2_06.png", "2_001_1_01.png"
    touch(
        tmp_path / "cuhk03-np",
        *(f"{kind}/bounding_box_train/{name}" for kind in ("detected", "labeled") for name in names),
    )
    dataset = read_dataset(tmp_path)
    assert "detected" in dataset.layout
    assert dataset.train.counts() == {"images": 3, "people": 2, "cameras": 3}
    assert "labeled" in read_dataset(tmp_path / "cuhk03-np" / "labeled").train.paths[0]


def test_a_plain_folder_has_no_labels(tmp_path):
    train = read_dataset(
        touch(tmp_path, "a.png", "monday/b.WEBP", "0001_c1.jpg", "notes.txt"), "ignore"
    ).train
    assert (len(train), train.people, train.cameras) == (3, None, None)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UserError, match="nowhere does not exist"):
        read_dataset(tmp_path / "nowhere")
    with pytest.raises(UserError, match="holds no images"):
        read_dataset(tmp_path)
    (market(tmp_path / "a") / "query" / "0001_c1s1_001051_00.jpg.jpg").unlink()
    with pytest.raises(UserError, match="query holds no images"):
        read_dataset(tmp_path / "a")
    with pytest.raises(UserError, match=r"holiday\.jpg is not named"):
        read_dataset(touch(tmp_path / "a", "query/holiday.jpg"))
    for name in ("one", "two"):
        market(tmp_path / "both" / name)
    with pytest.raises(UserError, match="several data sets"):
        read_dataset(tmp_path / "both")
