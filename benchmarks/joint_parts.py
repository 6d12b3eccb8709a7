"""Whether parts that follow a person's joints beat fixed ones, with no gradient step.

    python benchmarks/joint_parts.py REID_MODEL KEYPOINT_MODEL DATA

The ReID model has the branches body, upper and lower, and the keypoint model has Leeds Sports Pose's joints.
Every row keeps the model's projections and re-estimates its necks on the gallery. A head is a square window
that is encoded on its own, as a fourth branch. The mean pose shows what is owed to a part's shape alone.
"""

import argparse

import jax
import numpy as np

import reidjax
from reidjax.backbones.protocol import Window
from reidjax.data.readers.layouts import read_dataset
from reidjax.data.streams import Stream
from reidjax.reid.encoder import HEAD_HEIGHT
from reidjax.vectors import unit_length

PARTS = (("top", "shoulder", "elbow", "hip"), ("hip", "knee", "ankle"))
SPREAD = 0.1
"""Of the Gaussian around a joint, as a share of the height."""


def in_batches(function, images):
    return np.concatenate([function(images[start : start + 32]) for start in range(0, len(images), 32)])


def split_at(heights, grid):
    """Weights for the cells above and below each height. A row that it runs through is shared."""
    above = (heights[:, None] - np.arange(grid[0])).clip(0, 1)
    return np.stack([above, 1 - above], 1)[..., None].repeat(grid[1], -1)


def around(joints, grid):
    """Weights for the cells near each part's joints."""
    centres = np.indices(grid).transpose(1, 2, 0)[..., ::-1] + 0.5

    def near(names):
        places = np.concatenate([joints[name] for name in names], 1)
        squares = np.square(places[:, :, None, None] - centres).sum(-1)
        return np.exp(-squares / (2 * (SPREAD * grid[0]) ** 2)).max(1)

    return np.stack([near(names) for names in PARTS], 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("reid_model", "keypoint_model", "data"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    model, pose = reidjax.load(arguments.reid_model), reidjax.load(arguments.keypoint_model)
    dataset, encoder, params = read_dataset(arguments.data), model.encoder, model.variables["params"]
    query, gallery, grid = dataset.query, dataset.gallery, encoder.grid
    paths = [*query.paths, *gallery.paths]
    images = Stream(paths, model.size)[:]

    # In cells of the feature map.
    found = pose.peaks(Stream(paths, pose.size))[..., :2] / pose.size[::-1] * grid[::-1]
    kinds = np.array([name.rpartition("_")[2] for name in pose.joints])
    joints = {kind: found[:, kinds == kind] for kind in kinds}
    mean_pose = {kind: np.broadcast_to(places.mean(0), places.shape) for kind, places in joints.items()}

    def encode(encoder, images):
        [output] = encoder.network(encoder._normalised(images), [Window()])
        cells = jax.lax.collapse(output.feature_map, 1, 3)
        return jax.numpy.concatenate([encoder._pooled("body", [output])[:, None], cells], 1)

    encoded = jax.jit(lambda images: encoder.apply(model.variables, images, method=encode))
    body, cells = np.split(in_batches(encoded, images), [1], 1)

    def necked(features):
        known = features[len(query.paths) :]
        return (features - known.mean(0)) / known.std(0)

    def pooled(weights):
        weights = weights.reshape(len(cells), 2, -1).astype(np.float32) + 1e-6
        features = np.concatenate([body, weights / weights.sum(-1, keepdims=True) @ cells], 1)
        projected = (features.swapaxes(0, 1) @ params["projection"]).swapaxes(0, 1)
        return necked(projected) * params["neck_norm"]["scale"]

    def with_head(joints):
        side = round(HEAD_HEIGHT * grid[0]) * encoder.backbone.stride
        centres = (joints["top"] + joints["neck"])[:, 0] / 2 * encoder.backbone.stride
        corners = np.rint(centres - side / 2).clip(0, np.array(model.size[::-1]) - side).astype(int)
        crops = [image[y : y + side, x : x + side] for image, (x, y) in zip(images, corners, strict=True)]
        return np.concatenate([halves, necked(in_batches(encoded, np.stack(crops))[:, :1])], 1)

    halves = pooled(split_at(np.full(len(paths), grid[0] // 2), grid))
    rows = {
        "Fixed halves": halves,
        "Halves that meet at the hips": pooled(split_at(joints["hip"][..., 1].mean(1), grid)),
        "Parts around the joints": pooled(around(joints, grid)),
        "Parts around the mean pose": pooled(around(mean_pose, grid)),
        "Fixed halves, and a head placed by its joints": with_head(joints),
        "Fixed halves, and a head placed by the mean pose": with_head(mean_pose),
    }
    print("| Pooling | mAP | rank-1 |\n|---|---|---|")
    for name, branches in rows.items():
        features = np.split(unit_length(branches).reshape(len(paths), -1), [len(query.paths)])
        scores = reidjax.evaluate_retrieval(
            *features, query.people, gallery.people, query.cameras, gallery.cameras
        )
        print(f"| {name} | {scores.map:.1f} | {scores.rank1:.1f} |")


if __name__ == "__main__":
    main()
