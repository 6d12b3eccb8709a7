"""Whitening, and finding people on sites of any shape, on features whose people are known."""

import dense
import numpy as np
import pytest
from scipy import linalg
from sklearn.metrics import adjusted_rand_score

from reidjax.data.domains import TrackletLabels
from reidjax.reid.evidence import Evidence
from reidjax.reid.proxies import assign_proxies, memory_of
from reidjax.reid.pseudo_labelling import check
from reidjax.retrieval.people import Clustering, Site, find_people
from reidjax.retrieval.whitening import explained_by, whitening
from reidjax.training.stage import Collapse

WIDTH = 48


def features_of(people, cameras, noise=0.4, pose=0.0):
    """Each camera adds a vector of its own, and `pose` varies three directions within every person."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(people.max() + 1, WIDTH))[people] + noise * rng.normal(
        size=(len(people), WIDTH)
    )
    points += 0.7 * rng.normal(size=(cameras.max() + 1, WIDTH))[cameras]
    points[:, :3] += pose * rng.normal(size=(len(people), 3))
    return dense.unit(points).astype(np.float32)


def agreement(people, labels):
    return adjusted_rand_score(people, np.where(labels < 0, -1 - np.arange(len(labels)), labels))


def test_earlier_labels_teach_what_varies_within_a_person_even_where_they_split_people():
    people, cameras = np.arange(1200) // 12, np.arange(1200) % 2
    features, settings = features_of(people, cameras, pose=8), Clustering(k1=12, fit_k1=False)
    halves, alone = np.arange(1200) // 6, np.full(1200, -1)
    taught, untaught = (find_people(features, Site(cameras), settings, each) for each in (halves, alone))
    assert agreement(people, untaught.labels) < 0.1 and agreement(people, taught.labels) > 0.5


def test_with_many_people_whitening_gives_the_two_covariance_models_weights():
    """With diagonal covariances, each direction's weight is √(r / (r + 1) / w), where r is b / w."""
    rng, between, within = np.random.default_rng(0), np.array([4, 4, 0.2, 1]), np.array([1, 9, 1, 2])
    labels = np.arange(200_000) // 100
    vectors = (
        rng.normal(size=(2000, 4))[labels] * between**0.5 + rng.normal(size=(len(labels), 4)) * within**0.5
    )
    turn = linalg.qr(rng.normal(size=(4, 4)))[0]
    matrix = turn @ whitening((vectors @ turn).astype(np.float32), labels) @ turn.T
    ridged = within + 0.1 * within.mean()
    ratios = (between + within / 100) / ridged / (within / ridged).mean()
    expected = np.sqrt(ratios / (ratios + 1) / ridged)
    np.testing.assert_allclose(matrix, np.diag(expected / np.sqrt(np.mean(expected**2))), atol=0.04)


@pytest.mark.parametrize(("count", "strength", "most"), [(1, 1, 0), (3, 1, 0.15), (200, 0, 1e-5)])
def test_with_few_people_or_no_strength_whitening_is_near_the_identity(count, strength, most):
    people = np.arange(10 * count) // 10
    matrix = whitening(features_of(people, 0 * people, pose=3), people, strength=strength)
    assert np.abs(linalg.eigvalsh(matrix) - 1).max() <= most


def test_backgrounds_explain_cameras_and_not_people():
    people, cameras = np.arange(1200) // 12, np.arange(1200) % 4
    backgrounds = np.eye(4)[cameras] + 0.1 * np.random.default_rng(0).normal(size=(1200, 4))
    features = features_of(people, cameras)
    means = np.stack([features[cameras == camera].mean(0) for camera in range(4)])[cameras]
    assert np.square(explained_by(features, backgrounds) - means).sum() < 0.1 * np.square(means).sum()


@pytest.mark.parametrize(
    ("count", "images", "camera_of"),
    [
        (5, 100, lambda rows, people: rows % 4),
        (150, 4, lambda rows, people: rows % 4),
        (60, 12, lambda rows, people: (rows % 97 == 0) * (1 + rows % 3)),
        (60, 12, lambda rows, people: people % 4),
        (60, 12, lambda rows, people: rows * 7 % 20),
    ],
    ids=["few people", "few images", "one dominant camera", "nobody crossing", "many cameras"],
)
def test_people_are_found_on_a_site_of_any_shape(count, images, camera_of):
    rows = np.arange(count * images)
    people = rows // images
    cameras = camera_of(rows, people)
    found = find_people(features_of(people, cameras), Site(cameras), Clustering())
    assert agreement(people, found.labels) > 0.9
    assert found.headcount == pytest.approx(count, rel=0.15, abs=1)


def test_whitening_finds_people_whom_a_strong_pose_hides():
    people, cameras = np.arange(1500) // 15, np.zeros(1500, int)
    features = features_of(people, cameras, pose=5)
    plain = dense.dbscan(dense.jaccard(features, 20, 6), 0.5)
    assert (
        agreement(people, plain)
        < 0.6
        < 0.9
        < agreement(people, find_people(features, Site(cameras), Clustering()).labels)
    )


def test_a_tracklet_is_one_person_and_two_at_once_are_two():
    """Persons 0 and 1 are twins, whom each camera sees together. Person 2 passes one camera, once."""
    numbers = np.repeat(np.arange(120), 4)
    people, cameras = numbers // 4, numbers % 4
    kept = (people != 2) | (cameras == 0)
    people, cameras, numbers = people[kept], cameras[kept], np.unique(numbers[kept], return_inverse=True)[1]
    features = features_of(np.maximum(people, 1), cameras, noise=0.6)
    starts = np.maximum(people, 1)[np.unique(numbers, return_index=True)[1]]
    for spans, twins_share in ((None, True), (np.stack([starts, starts + 0.5], 1), False)):
        labels = find_people(
            features, Site(cameras, None, TrackletLabels(numbers, spans)), Clustering(k1=36, fit_k1=False)
        ).labels
        assert len(set(zip(numbers, labels, strict=True))) == numbers.max() + 1 and labels.min() == 0
        assert agreement(people[people > 2], labels[people > 2]) > 0.9
        for camera in range(4):
            assert (len(set(labels[(people < 2) & (cameras == camera)])) == 1) == twins_share


@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_a_handful_of_images_or_copies_is_no_error(count):
    for features in (
        features_of(np.arange(count), np.zeros(count, int)),
        np.ones((count, WIDTH), np.float32),
    ):
        found = find_people(features, Site(np.arange(count) % 2), Clustering())
        assert len(found.labels) == count and found.supported <= 2


@pytest.mark.parametrize("seed", range(5))
def test_every_clustered_image_has_a_proxy_of_its_own_cluster(seed):
    rng = np.random.default_rng(seed)
    labels, cameras = np.arange(200) // 5 - 1, rng.integers([2, 60][seed % 2], size=200)
    proxies = assign_proxies(labels, cameras, 101)
    assert np.array_equal(proxies >= 0, labels >= 0) and proxies.max() < 101
    owners = memory_of(np.ones((200, 1, 2), np.float32), labels, cameras, proxies, 101)[1]["proxies"]
    assert np.array_equal(owners["clusters"][proxies[5:]], labels[5:])
    for proxy in range(proxies.max() + 1):
        seen_by = np.bincount(cameras[proxies == proxy])
        assert seen_by[owners["cameras"][proxy]] == seen_by.max()
    crossing = [len(set(cameras[labels == label])) > 1 for label in labels[5:]]
    assert owners["crossing"][proxies[5:]].tolist() == crossing


def test_one_cluster_of_nearly_all_images_is_a_collapse():
    with pytest.raises(Collapse, match="one cluster holds nearly all"):
        check(np.repeat([0, 1], [3996, 4]), {})


def test_fewer_clusters_are_a_collapse_only_at_the_same_reach():
    rows = np.arange(3200)
    before = check(rows // 4, {}, 5) | {"k1": np.array(5)}
    assert check(rows // 24, before, 20)["peaks"].tolist() == [200, 3200]
    with pytest.raises(Collapse, match="800 clusters have merged into 134"):
        check(rows // 24, before, 5)


def test_a_model_moves_further_with_more_people_and_on_a_newer_site():
    shares = np.array(
        [[Evidence(people, novelty, 0.2, 1).share for people in (5, 100, 200, 2000)] for novelty in (0.1, 1)]
    )
    assert (shares[:, 0] == 0).all() and shares[1, -1] == 1
    assert Evidence(2000, 1, 0.7, 1).share == 0
    assert (
        0
        < Evidence(2000, 1, 0.2, 0.1).kept
        < Evidence(2000, 1, 0.2, 0.6).kept
        < Evidence(2000, 1, 0.2, 0.9).kept
        == 1
    )
    assert (np.diff(shares[1]) > 0).all() and (shares[0, 1:] < shares[1, 1:]).all()
