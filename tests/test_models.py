import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from reidjax import UserError
from reidjax.models import layers
from reidjax.models.encoder import Architecture, Encoder, Preprocessing
from reidjax.models.layers import Arithmetic
from reidjax.models.pretrained import load_pretrained, resample_positions
from reidjax.models.vit import Backbone, Noise, ViT, Window

PRETRAINED = Path(__file__).parent / "fixtures" / "pretrained"
SHAPE = Backbone(patch=4, width=16, depth=2, heads=2, hidden=32)


@pytest.mark.parametrize("name", ["timm_vit", "timm_dinov2", "transformers_vit", "transformers_dinov2"])
def test_vit_matches_pytorch(name):
    shape, params, mean, std = load_pretrained(str(PRETRAINED / name))
    expected = np.load(PRETRAINED / name / "expected.npz")
    images = ((expected["images"] / 255 - mean) / std).astype(np.float32)
    grid = images.shape[1] // shape.patch, images.shape[2] // shape.patch
    params["positions"] = resample_positions(params["positions"], grid)
    [(summary, patches)] = jax.jit(lambda: ViT(shape, grid).apply({"params": params}, images, [Window()]))()
    np.testing.assert_allclose(np.hstack([summary[:, None], patches]), expected["tokens"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors | {"reg_token": np.zeros(2)}, "unknown tensor reg_token"),
        (
            lambda tensors: {key: value for key, value in tensors.items() if key != "norm.bias"},
            "lacks 'norm.bias'",
        ),
    ],
)
def test_other_networks_are_refused(tmp_path, change, message):
    folder = shutil.copytree(PRETRAINED / "timm_vit", tmp_path / "weights")
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    with pytest.raises(UserError, match=message):
        load_pretrained(str(folder))


def test_bfloat16_weights_load(tmp_path):
    folder = shutil.copytree(PRETRAINED / "timm_vit", tmp_path / "weights")
    tensors = {
        key: value.astype(ml_dtypes.bfloat16)
        for key, value in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors")
    scale = load_pretrained(str(folder)).params["norm"]["scale"]
    assert scale.dtype == np.float32
    assert (scale == tensors["norm.weight"]).all()


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (layers.gelu, lambda x: jax.nn.gelu(x, approximate=False)),
        (lambda x: layers.standardise(x, 1e-3), lambda x: jax.nn.standardize(x, epsilon=1e-3)),
    ],
)
def test_written_gradients_equal_autodiff(ours, plain):
    x, cotangent = 2 * np.random.default_rng(0).standard_normal((2, 5, 12), np.float32)
    (y, pull), (expected, expected_pull) = jax.vjp(ours, x), jax.vjp(plain, x)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_allclose(pull(cotangent)[0], expected_pull(cotangent)[0], atol=1e-5)


@pytest.fixture(scope="module")
def images():
    return np.random.default_rng(0).integers(256, size=(4, 40, 16, 3), dtype=np.uint8)


def encoder(branches=("body", "head"), arithmetic=None, **settings):
    architecture = Architecture(backbone=SHAPE, branches=branches, **settings)
    return Encoder(architecture, Preprocessing(height=40, width=16), arithmetic or Arithmetic())


def features_of(network, images):
    variables = jax.jit(network.init)(jax.random.key(0), images)
    return jax.jit(lambda images: network.apply(variables, images, method="features"))


@pytest.mark.parametrize(
    ("arithmetic", "tolerance"), [(Arithmetic("bfloat16"), 0.03), (Arithmetic(recompute=True), 1e-5)]
)
def test_other_arithmetic_gives_the_same_gradients(images, arithmetic, tolerance):
    variables = jax.jit(encoder().init)(jax.random.key(0), images)
    noise = Noise(jax.random.split(jax.random.key(1), len(images)), 0.3)

    def gradient(network):
        def loss(params):
            return jnp.sin(network.apply({"params": params}, images, noise, method="features") + 1).sum()

        return jax.tree.leaves(jax.jit(jax.grad(loss))(variables["params"]))

    for ours, exact in zip(gradient(encoder(arithmetic=arithmetic)), gradient(encoder()), strict=True):
        assert np.linalg.norm(ours - exact) <= tolerance * np.linalg.norm(exact)


@pytest.mark.parametrize(("head_width", "columns"), [(1.0, slice(0, 16)), (0.5, slice(4, 12))])
def test_the_head_branch_sees_the_top_three_tenths_alone(images, head_width, columns):
    features = features_of(encoder(head_width=head_width), images)
    only_head = np.zeros_like(images)
    only_head[:, :12, columns] = images[:, :12, columns]
    np.testing.assert_allclose(features(only_head)[:, 1], features(images)[:, 1], atol=1e-6)
    assert not np.allclose(features(only_head)[:, 0], features(images)[:, 0], atol=1e-2)
    only_head[:, 11, columns] = 0
    assert not np.allclose(features(only_head)[:, 1], features(images)[:, 1], atol=1e-2)


def test_the_body_is_the_mean_of_its_halves(images):
    body, upper, lower = features_of(encoder(("body", "upper", "lower")), images)(images).swapaxes(0, 1)
    np.testing.assert_allclose(body, (upper + lower) / 2, atol=1e-6)
    assert not np.allclose(upper, lower, atol=1e-2)
