"""How well `link_tracklets` and `group_people` find the people of a labelled set, among few and among many.

    python benchmarks/head_count.py MODEL DATA [--split gallery|train]

Each cell has the pairwise F1, and the people found over the true number, as means over random draws.
Tracklets come from the labels and have no times. Tune on `train`.
"""

import argparse

import numpy as np
from sklearn.metrics.cluster import pair_confusion_matrix

import reidjax
from reidjax.data.readers.layouts import read_dataset
from reidjax.data.records import members, numbered

DRAWS = {3: 40, 10: 20, 50: 10, 750: 1}


def linked(features, people, cameras, length):
    """Each tracklet's person and label. It has up to `length` of a person's images in one camera."""
    views = members(people * (cameras.max() + 1) + cameras)
    tracklets = [rows[start : start + length] for rows in views for start in range(0, len(rows), length)]
    firsts = [rows[0] for rows in tracklets]
    fused = [reidjax.fuse_frames(features[rows]) for rows in tracklets]
    return people[firsts], reidjax.link_tracklets(fused, cameras[firsts])


def seen_once(features, people, cameras):
    """Every other person passes one camera only."""
    first_camera = cameras[np.unique(people, return_index=True)[1]][np.unique(people, return_inverse=True)[1]]
    kept = (people % 2 == 0) | (cameras == first_camera)
    return linked(features[kept], people[kept], cameras[kept], len(people))


CASES = {
    "One tracklet a camera": lambda *site: linked(*site, len(site[0])),
    "Tracklets of two images": lambda *site: linked(*site, 2),
    "Half of the people seen once": seen_once,
    "Images with cameras": lambda features, people, cameras: (
        people,
        reidjax.group_people(features, cameras),
    ),
    "Images without": lambda features, people, _: (people, reidjax.group_people(features)),
}


def scores(people, labels):
    (_, wrong), (missed, right) = pair_confusion_matrix(people, labels)
    f1 = 200 * right / (2 * right + wrong + missed) if right + wrong + missed else 100
    return f1, (labels.max() + 1) / len(set(people))


def draw(features, people, cameras, count, seed):
    rows = np.isin(people, np.random.default_rng(seed).permutation(np.unique(people))[:count])
    return features[rows], people[rows], cameras[rows]


def print_table(features, people, cameras):
    print(f"| People | {' | '.join(map(str, DRAWS))} |\n{'|---' * (1 + len(DRAWS))}|")
    for name, case in CASES.items():
        cells = []
        for count, draws in DRAWS.items():
            sites = (draw(features, people, cameras, count, seed) for seed in range(draws))
            f1, found = np.mean([scores(*case(*site)) for site in sites], 0)
            cells.append(f"{f1:.1f}, {found:.2f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", choices=("gallery", "train"), default="gallery")
    arguments = parser.parse_args()
    split = getattr(read_dataset(arguments.data), arguments.split)
    # Market-1501 calls its distractors person 0.
    split = split.take(np.flatnonzero(split.people != 0))
    labels = (numbered(each, len(split)) for each in (split.people, split.cameras))
    print_table(reidjax.load(arguments.model).embed(split.paths), *labels)


if __name__ == "__main__":
    main()
