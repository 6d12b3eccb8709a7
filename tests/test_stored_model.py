import json
from pathlib import Path

import numpy as np
import pytest

import reidjax

VERSION1 = Path(__file__).parent / "fixtures" / "version1"


def test_a_model_of_version_1_embeds_as_it_did():
    expected = np.load(VERSION1 / "expected.npz")
    assert json.loads((VERSION1 / "model" / "model.json").read_text())["format_version"] == 1
    features = reidjax.load(VERSION1, "float32").embed(expected["images"])
    np.testing.assert_allclose(features, expected["features"], atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_embedding_does_not_depend_on_its_batch(precision):
    model, images = reidjax.load(VERSION1, precision), np.load(VERSION1 / "expected.npz")["images"]
    features, rng = model.embed(images), np.random.default_rng(0)
    for _ in range(5):
        own, place = rng.integers(len(images), size=2)
        batch = rng.integers(256, size=images.shape, dtype=np.uint8)
        batch[place] = images[own]
        assert np.array_equal(model.embed(batch)[place], features[own])
    # Another batch size may sum in another order.
    assert model.embed(images[0])[0] @ features[0] > 0.9999


def test_a_keypoint_model_of_version_1_works_as_it_did():
    model, expected = (
        reidjax.load(VERSION1 / "keypoints", "float32"),
        np.load(VERSION1 / "keypoints" / "expected.npz"),
    )
    np.testing.assert_allclose(model.locate(expected["images"]), expected["joints"], atol=1e-3)
    np.testing.assert_allclose(
        model.translate(expected["images"]).astype(int), expected["translated"], atol=1
    )
