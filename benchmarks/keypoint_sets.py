"""Lays out the sets of the keypoint benchmarks as COCO keypoint JSON.

    python benchmarks/keypoint_sets.py lspet LSPET OUT
    python benchmarks/keypoint_sets.py market MARKET ANNOTATIONS OUT [--holdout]
    python benchmarks/keypoint_sets.py synthetic OUT [--seed 0]

OUT gets a link to the images. Market's joints are model-labelled, by OpenPose. With --holdout its test set is
a tenth of its training people, to tune on. The scores of always guessing the mean pose are printed.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
import scipy.io
from PIL import Image

from reidjax.data.synthetic import CAMERAS, JOINTS, write_keypoint_set
from reidjax.data.synthetic.coco import write_coco
from reidjax.keypoints.coco import read_poses
from reidjax.keypoints.scores import keypoint_scores

# OpenPose's second to fourteenth joints are its neck and these. Its neck lies lower than Leeds Sports Pose's.
LIMB_JOINTS = [
    f"{side}_{joint}"
    for limb in (("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle"))
    for side in ("right", "left")
    for joint in limb
]


def lspet(folder: Path, out: Path) -> None:
    (out / "images").symlink_to((folder / "images").resolve())
    labels = scipy.io.loadmat(folder / "joints.mat")["joints"].transpose(2, 0, 1)
    # MATLAB puts the first pixel's centre at 1.
    labels = (labels - (0.5, 0.5, 0)) * (1, 1, 2) * (labels[..., 2:] > 0)
    images = sorted((folder / "images").glob("*.jpg"))
    people = [(file.name, Image.open(file).size, own) for file, own in zip(images, labels, strict=True)]
    write_coco(out / "train.json", JOINTS, people, whole_images=False)


def market(folder: Path, annotations: Path, out: Path, holdout: bool) -> None:
    (out / "images").symlink_to(folder.resolve())
    splits = {}
    for split in ("train", "test"):
        with (annotations / f"market-annotation-{split}.csv").open() as file:
            rows = sorted(list(csv.reader(file, delimiter=":"))[1:])
        splits[split] = []
        for name, down, across in rows:
            places = np.array([json.loads(across), json.loads(down)]).T[2:14]
            labels = np.c_[places + 0.5, np.full(len(places), 2)] * (places[:, :1] >= 0)
            splits[split].append((f"bounding_box_{split}/{name}", (64, 128), labels))
    # Junk boxes and distractors are not whole people.
    splits["test"] = [each for each in splits["test"] if int(Path(each[0]).name.split("_")[0]) > 0]
    if holdout:
        held = [Path(name).name[3] == "0" for name, _, _ in splits["train"]]
        splits = {
            split: [each for each, out in zip(splits["train"], held, strict=True) if out == (split == "test")]
            for split in splits
        }
    for split, people in splits.items():
        write_coco(out / f"{split}.json", LIMB_JOINTS, people, whole_images=True)


def mean_pose(folder: Path) -> dict[str, float]:
    """The scores of always guessing where the training set's joints are on average. It needs their labels."""
    train, test = (read_poses(folder / f"{split}.json") for split in ("train", "test"))
    mean = (train.labels * train.labels[..., 2:]).sum(0) / train.labels[..., 2:].sum(0)
    scored = test.labels[..., 2].any(1)
    labels, sides = test.labels[scored], test.boxes[scored, 2:].max(1)
    return keypoint_scores(np.broadcast_to(mean, labels.shape), labels, sides, 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=("lspet", "market", "synthetic"))
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--holdout", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    out = arguments.folders[-1]
    out.mkdir(parents=True)
    if arguments.name == "lspet":
        lspet(*arguments.folders)
    elif arguments.name == "market":
        market(*arguments.folders, arguments.holdout)
        print("The mean pose:", mean_pose(out))
    else:
        for domain in CAMERAS:
            write_keypoint_set(out / domain, domain, seed=arguments.seed, train=2000, test=1000)
            print(f"The mean pose in {domain}:", mean_pose(out / domain))


if __name__ == "__main__":
    main()
