"""Sparse average linkage, and head counts on features whose people are known."""

import dense
import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score, silhouette_score

import reidjax
from reidjax.retrieval.grouping import NOBODY_APART
from reidjax.retrieval.linkage import average_linkage
from reidjax.retrieval.silhouette import silhouette

ROWS, WIDTH = 240, 128


def views(people, noise=0.6, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(people.max() + 1, WIDTH))[people] + noise * rng.normal(
        size=(len(people), WIDTH)
    )
    return dense.unit(points).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_linkage_on_all_pairs_is_scipys(seed):
    vectors = views(np.arange(60) % 9, noise=1.5, seed=seed)
    tree = average_linkage(vectors, vectors, np.array(np.triu_indices(60, 1)), NOBODY_APART, -np.inf)
    expected = linkage(vectors, "average", "cosine")
    np.testing.assert_allclose(np.sort(1 - tree.similarities), expected[:, 2], atol=1e-5)
    assert adjusted_rand_score(tree.cut(0.3), fcluster(expected, 0.7, "distance")) == 1


def test_the_silhouette_is_scikit_learns():
    labels = np.append(np.arange(50) % 7, [7, 8])
    vectors = views(labels, noise=1.5)
    assert silhouette(vectors, labels) == pytest.approx(
        silhouette_score(vectors, labels, metric="cosine"), abs=1e-5
    )


@pytest.mark.parametrize("count", [1, 2, 3, 10, 60, ROWS])
def test_the_head_count_is_right_from_one_person_to_everybody_seen_once(count):
    people = np.arange(ROWS) % count
    cameras = np.random.default_rng(1).integers(4, size=ROWS)
    labels = reidjax.group_people(views(people), cameras)
    assert labels.tolist() == people.tolist()
    assert reidjax.link_tracklets(views(people), cameras).tolist() == people.tolist()


def test_runs_of_near_copies_and_exact_copies_are_no_people_of_their_own():
    runs = np.arange(ROWS) // 10
    frames = views(np.arange(24) % 4)[runs] + 0.1 * views(np.arange(ROWS), seed=1)
    labels = reidjax.group_people(np.concatenate([frames, frames[:50]]))
    assert labels.tolist() == [*runs % 4, *runs[:50] % 4]


def test_a_model_that_sees_everybody_alike_still_counts_those_seen_together():
    people, starts = np.arange(ROWS) % 4, np.arange(ROWS) // 2
    features = views(people) + 2 * views(np.zeros(1, int), seed=1)
    labels = reidjax.link_tracklets(features, np.zeros(ROWS), np.stack([starts, starts + 0.5], 1))
    assert labels.tolist() == people.tolist()


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_handful_of_rows(count):
    assert reidjax.group_people(views(np.arange(count))).tolist() == list(range(count))
    assert not reidjax.group_people(views(np.zeros(count, int))).any()
    assert not reidjax.link_tracklets(np.ones((count, WIDTH)), range(count)).any()
