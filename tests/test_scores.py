import dense
import numpy as np
import pytest
from sklearn import metrics

from reidjax import UserError, evaluate_retrieval, fuse_frames
from reidjax.retrieval.scores import Protocol
from reidjax.retrieval.verification import trial_pairs, verify


def split(seed, people, images, queries, **settings):
    """Query and gallery features, then their people, then their cameras."""
    return [
        half
        for each in dense.people_features(seed, people, images, **settings)
        for half in np.split(each, [queries])
    ]


def assert_same(scores, expected):
    for name in ("map", "minp", "rank1", "rank5", "rank10", "queries"):
        assert getattr(scores, name) == pytest.approx(expected[name], abs=1e-3), name


@pytest.mark.parametrize("with_cameras", [True, False])
@pytest.mark.parametrize(("people", "images", "queries"), [(1, 6, 1), (3, 14, 4), (90, 400, 150)])
def test_scores_equal_a_full_sort(people, images, queries, with_cameras):
    query, gallery, *labels = split(people, people, images, queries, noise=1)
    labels = labels if with_cameras else labels[:2]
    expected = dense.scores(dense.squared_distances(query, gallery), *labels)
    scores = evaluate_retrieval(query, gallery, *labels)
    assert_same(scores, expected)
    assert scores.skipped_queries == queries - expected["queries"]
    official = evaluate_retrieval(query, gallery, *labels, ap_formula="trapezoid")
    assert official.map == pytest.approx(expected["trapezoid"], abs=1e-3)
    assert (scores.ap_formula, official.ap_formula) == ("hits", "trapezoid")


@pytest.mark.parametrize(("people", "images", "queries"), [(3, 14, 4), (20, 300, 140)])
def test_reranking_equals_the_dense_form(people, images, queries):
    query, gallery, *labels = split(0, people, images, queries, noise=1)
    assert_same(
        evaluate_retrieval(query, gallery, *labels, rerank=True),
        dense.scores(dense.reranked(query, gallery), *labels),
    )


def test_a_ranking_worked_out_by_hand():
    # By angle: ignored, wrong, match, wrong, match.
    gallery = [[np.cos(angle), np.sin(angle)] for angle in (0.1, 0.2, 0.3, 0.4, 0.5)]
    scores = evaluate_retrieval(
        [[1, 0], [0, 1]], gallery, ["007", "9"], ["007", "7", "007", "7", "007"], [1, 1], [1, 1, 2, 2, 2]
    )
    assert (scores.map, scores.rank1, scores.rank5, scores.minp) == (50, 0, 100, 50)
    assert (scores.queries, scores.skipped_queries) == (1, 1)


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("value", [0, 0.3])
def test_identical_features_get_the_worst_score(rerank, value):
    people = np.repeat(np.arange(40), 3)
    scores = evaluate_retrieval(
        np.full((40, 7), value), np.full((120, 7), value), np.arange(40), people, rerank=rerank
    )
    assert scores.rank10 == 0
    assert scores.map == pytest.approx(100 * np.mean([1 / 118, 2 / 119, 3 / 120]))


def test_copies_in_the_gallery_tie():
    query, gallery, query_ids, gallery_ids, _, _ = split(0, 10, 80, 20)
    gallery, gallery_ids = np.tile(gallery, (2, 1)), np.concatenate([gallery_ids, gallery_ids + 1])
    expected = dense.scores(dense.squared_distances(query, gallery), query_ids, gallery_ids)
    assert_same(evaluate_retrieval(query, gallery, query_ids, gallery_ids), expected)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"query": [[np.inf, 0, 0]] * 3}, "query"),
        ({"gallery": []}, "gallery"),
        ({"gallery": np.ones((3, 4))}, "gallery"),
        ({"query_ids": [1]}, "query_ids"),
        ({"gallery_ids": [7, 8, 9]}, "gallery_ids"),
        ({"query_cameras": [1, 2, 3]}, "gallery_cameras"),
        ({"query_cameras": [1, 2, 3], "gallery_cameras": [1]}, "gallery_cameras"),
        ({"ap_formula": "area"}, "ap_formula"),
    ],
)
def test_bad_arguments_are_named(change, named):
    arguments = {"query": np.eye(3), "gallery": np.eye(3), "query_ids": [1, 2, 3], "gallery_ids": [1, 2, 3]}
    with pytest.raises(UserError, match=f"`{named}`"):
        evaluate_retrieval(**arguments | change)


def test_trial_pairs_cross_cameras_and_keep_the_halves_apart():
    _, _, query_ids, gallery_ids, query_cameras, gallery_cameras = split(0, 20, 400, 100)
    protocol = Protocol(query_ids, gallery_ids, query_cameras, gallery_cameras)
    halves = trial_pairs(protocol)
    for pairs, again in zip(halves, trial_pairs(protocol), strict=True):
        assert (pairs.same == (query_ids[pairs.query] == gallery_ids[pairs.gallery])).all()
        assert (query_cameras[pairs.query] != gallery_cameras[pairs.gallery]).all()
        assert pairs.same.mean() == 0.5
        assert np.array_equal(pairs, again)
    first, second = ({*query_ids[pairs.query], *gallery_ids[pairs.gallery]} for pairs in halves)
    assert not first & second
    assert trial_pairs(Protocol(np.arange(3), np.arange(3))) is None


def test_verification_agrees_with_scikit_learn_and_with_counting():
    query, gallery, *labels = split(1, 20, 400, 100, noise=1.2)
    tuning, scored = trial_pairs(Protocol(*labels))
    result = verify(query, gallery, tuning, scored)
    tuned, cosines = ((query[pairs.query] * gallery[pairs.gallery]).sum(1) for pairs in (tuning, scored))
    best = max(np.mean((tuned >= threshold) == tuning.same) for threshold in tuned)
    assert np.mean((tuned >= result.threshold) == tuning.same) == pytest.approx(best)
    for name in ("accuracy", "recall", "precision", "f1"):
        expected = getattr(metrics, f"{name}_score")(scored.same, cosines >= result.threshold)
        assert getattr(result, name) == pytest.approx(100 * expected)
    assert result.auc == pytest.approx(
        100 * np.mean(cosines[scored.same][:, None] > cosines[~scored.same]), abs=0.01
    )


def test_fusion_weighs_frames_equally():
    np.testing.assert_allclose(fuse_frames([[10, 0], [0, 1]]), [0.5**0.5, 0.5**0.5], rtol=1e-6)
