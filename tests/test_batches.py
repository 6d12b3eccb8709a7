import jax
import numpy as np
import pytest

from reidjax.data.pipeline import batches
from reidjax.data.sampling import BatchStream, by_identity, shuffled
from reidjax.reid.augmentation import Augmentation, augment, rotated_squares

NONE = {"flip": 0, "shift": 0, "erase": 0, "grayscale": 0, "zoom": 0}
IMAGE = np.random.default_rng(0).integers(1, 256, size=(20, 10, 3), dtype=np.uint8)
KEYS = jax.random.split(jax.random.key(0), 400)


def augmented(**settings):
    images = np.broadcast_to(IMAGE, (len(KEYS), *IMAGE.shape))
    return np.asarray(jax.jit(augment, static_argnums=2)(images, KEYS, Augmentation(**NONE | settings)))


@pytest.mark.parametrize("seed", range(5))
def test_identity_batches(seed):
    rng = np.random.default_rng(seed)
    labels, cameras = 2 * rng.integers(-1, 12, size=90), rng.integers(3, size=90)
    labels[labels < 0] = -1
    sampler, people = by_identity(labels, cameras, 4, 5, (seed,)), []
    for step in range(3):
        assert (sampler(step) == sampler(step)).all()
        for rows in sampler(step).reshape(4, 5):
            [person] = set(labels[rows])
            assert len(set(rows)) == min(5, (labels == person).sum())
            assert set(cameras[rows]) == set(cameras[labels == person])
            people.append(person)
    assert set(people) == set(labels) - {-1}


def test_too_few_labels_or_images_repeat():
    rows = by_identity(np.array([0, -1, 1]), np.zeros(3, int), 4, 2, (0,))(7)
    assert sorted(rows) == [0] * 4 + [2] * 4
    assert sorted(shuffled(3, 6, (0,))(1)) == [0, 0, 1, 1, 2, 2]


def test_batches_do_not_depend_on_where_reading_starts():
    streams = {"a": BatchStream(shuffled(10, 4, (1,)), {"rows": np.arange(10)})}
    whole = np.concatenate([batch["a"]["rows"][0] for batch in batches(streams, range(0, 6, 2))])
    [rest] = batches(streams, range(3, 6, 3))
    assert (rest["a"]["rows"][0] == whole[3:]).all()
    assert sorted(whole.ravel()[:10]) == list(range(10))


def test_no_augmentation_changes_nothing():
    assert (augmented() == IMAGE).all()


def test_flip_and_grayscale_come_at_their_rates():
    assert (augmented(flip=0.5) == IMAGE[:, ::-1]).all((1, 2, 3)).mean() == pytest.approx(0.5, abs=0.08)
    grey = np.isclose(augmented(grayscale=0.2), (IMAGE @ [0.299, 0.587, 0.114])[..., None], atol=1e-3)
    assert grey.all((1, 2, 3)).mean() == pytest.approx(0.2, abs=0.06)


def test_pad_and_crop_reaches_every_shift():
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0)))
    shifts = {padded[y : y + 20, x : x + 10].tobytes() for y in range(5) for x in range(5)}
    assert {view.astype(np.uint8).tobytes() for view in augmented(shift=0.1)} == shifts


def test_zoom_keeps_the_middle_in_place():
    dot = np.zeros((len(KEYS), 21, 11, 3), np.uint8)
    dot[:, 8:13, 5] = 255
    masses = np.asarray(augment(dot, KEYS, Augmentation(**NONE | {"zoom": 0.2}))).sum((2, 3))
    np.testing.assert_allclose(masses @ np.arange(21) / masses.sum(1), 10, atol=1e-3)
    assert masses.sum(1).min() < 0.9 * dot[0].sum() < dot[0].sum() / 0.9 < masses.sum(1).max()


def test_erasing_paints_one_rectangle():
    for erased in (augmented(erase=1) != IMAGE).any(-1):
        assert 0 < erased.mean() < 0.45
        assert erased.sum() == erased.any(0).sum() * erased.any(1).sum()


def test_rotation_shows_in_the_content_alone():
    """Turned back, each square is an untouched window, and where it was cut says nothing of the turn."""
    images = np.broadcast_to(IMAGE, (len(KEYS), *IMAGE.shape))
    squares, quarters = map(np.asarray, rotated_squares(images, KEYS))
    windows = [IMAGE[top : top + 10].tobytes() for top in range(11)]
    tops = np.array(
        [
            windows.index(np.rot90(square, turn).tobytes())
            for square, turn in zip(squares, quarters, strict=True)
        ]
    )
    for turn in range(4):
        assert np.mean(quarters == turn) == pytest.approx(0.25, abs=0.07)
        assert tops[quarters == turn].mean() == pytest.approx(5, abs=1)
    # With nothing in the picture, there is nothing to tell the turns apart by.
    assert (rotated_squares(np.full_like(images, 9), KEYS)[0] == 9).all()
