"""What is given as MODEL is a whole model, or the message says what it is instead."""

import json
import shutil
from pathlib import Path

import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

import reidjax
from reidjax.cli import main

VERSION1 = Path(__file__).parent / "fixtures" / "version1"


@pytest.mark.parametrize(
    ("model", "key", "value"),
    [
        ("model", "architecture.backbone.depth", 1),
        ("model", "architecture.backbone.depth", 3),
        ("model", "architecture.backbone.heads", 7),
        ("model", "architecture.branches", ["body"]),
        ("model", "preprocessing.height", 128),
        ("model", "preprocessing.height", 1),
        ("keypoints/model", "architecture.joints", ["nose"]),
        ("keypoints/model", "architecture.generator_blocks", 0),
    ],
)
def test_a_card_that_does_not_fit_the_weights_is_refused(model, key, value, tmp_path):
    card = shutil.copytree(VERSION1 / model, tmp_path / "model") / "model.json"
    values = flatten_dict(json.loads(card.read_text()), sep=".") | {key: value}
    card.write_text(json.dumps(unflatten_dict(values, sep=".")))
    with pytest.raises(reidjax.UserError, match=r"damaged: model\.json does not fit the weights"):
        reidjax.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("poses/images/train_000000.jpg", "is a file, not a model. Was MODEL left out?"),
        ("poses/images", "is not a model: it has no model.json. Was MODEL left out?"),
        ("model/weights.safetensors", "Name its folder"),
        ("runs/adapt", "has no model yet"),
        ("../pretrained/timm_vit", "--config.model.weights"),
    ],
)
def test_what_is_no_model_is_named(name, cause):
    with pytest.raises(reidjax.UserError) as refusal:
        reidjax.load(VERSION1 / name)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("embed crops --out out.npz", "only one of MODEL and IMAGES"),
        ("evaluate crops", "only one of MODEL and DATA"),
        ("search --gallery crops --query a.jpg", "required: MODEL"),
    ],
)
def test_a_forgotten_model_is_named_where_an_argument_is_missing(words, message, capsys):
    with pytest.raises(SystemExit):
        main(words.split())
    assert message in capsys.readouterr().err


def test_a_folder_with_two_models_answers_with_neither(tmp_path):
    for folder in (tmp_path, tmp_path / "model"):
        shutil.copytree(VERSION1 / "model", folder, dirs_exist_ok=True)
    with pytest.raises(reidjax.UserError, match="holds another in model/"):
        reidjax.load(tmp_path)
    assert reidjax.load(tmp_path / "model").size == reidjax.load(VERSION1).size
