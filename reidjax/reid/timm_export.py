"""The backbone in timm's layout, and beside it each branch's linear layer with its neck folded in."""

import json
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from etils import epath

from reidjax import files
from reidjax.backbones.pretrained import load_pretrained
from reidjax.backbones.protocol import Tensors
from reidjax.export.check import check
from reidjax.export.graph import Runner
from reidjax.reid.encoder import Encoder, Preprocessing
from reidjax.reid.export import graph
from reidjax.reid.model import ReidModel
from reidjax.vectors import unit_length

BRANCHES = "branches.safetensors"


def write(model: ReidModel, out: epath.Path) -> str:
    encoder, backbone = model.encoder, model.encoder.backbone
    pool = "token" if encoder.architecture.pooling == "class" else "avg"
    tensors, config = backbone.to_timm(
        model.variables["params"][backbone.NAME], model.backbone_statistics, encoder.size, pool
    )
    contents = {
        "model.safetensors": _saved(tensors),
        BRANCHES: _saved(_branches(model)),
        "config.json": (json.dumps(_config(encoder, config), indent=2) + "\n").encode(),
    }
    with files.new_folder(out) as folder:
        for name, content in contents.items():
            files.write_bytes(folder / name, content)
        return check(graph(model), _read_back(str(folder), encoder))


def _saved(tensors: Tensors) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in tensors.items()})


def _branches(model: ReidModel) -> Tensors:
    gain, bias = model.neck_as_linear()
    return {"weight": model.variables["params"]["projection"].mT * gain[:, :, None], "bias": bias}


def _config(encoder: Encoder, backbone: dict[str, Any]) -> dict[str, Any]:
    architecture, places = encoder.architecture, np.arange(np.prod(encoder.grid)).reshape(encoder.grid)
    head = encoder.head_window()
    parts = [name for name in architecture.branches if name not in ("body", "head")]
    return backbone | {
        "num_classes": 0,
        "pretrained_cfg": {
            "input_size": (3, *encoder.size),
            "fixed_input_size": True,
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "mean": encoder.preprocessing.mean,
            "std": encoder.preprocessing.std,
            "num_classes": 0,
            **backbone["pretrained_cfg"],
        },
        "reidjax": {
            "branches": architecture.branches,
            "branch_weights": architecture.branch_weights,
            "pooling": architecture.pooling,
            "head_patches": places[head].ravel().tolist(),
            "head_pixels": [
                end * encoder.backbone.stride for side in head for end in (side.start, side.stop)
            ],
            "part_patches": {name: places[encoder.part_window(name)].ravel().tolist() for name in parts},
            **backbone.get("reidjax", {}),
        },
    }


def _read_back(folder: str, encoder: Encoder) -> Runner:
    """Embeds with the written files, read as any of timm's are, so that exporting needs no PyTorch."""
    pretrained, branches = load_pretrained(folder), safetensors.numpy.load_file(f"{folder}/{BRANCHES}")
    layout = files.read_json(f"{folder}/config.json")["reidjax"]
    backbone, gains = pretrained.backbone.with_options(layout), np.sqrt(layout["branch_weights"])[:, None]
    height, width = encoder.size
    encoder = encoder.clone(
        architecture=encoder.architecture.model_copy(update={"backbone": backbone}),
        preprocessing=Preprocessing(height=height, width=width, mean=pretrained.mean, std=pretrained.std),
    )
    variables = {
        "params": {backbone.NAME: pretrained.params, "projection": branches["weight"].mT},
        "batch_stats": {backbone.NAME: pretrained.statistics},
    }

    @jax.jit
    def embed(variables: dict[str, Any], images: np.ndarray) -> jax.Array:
        features: Any = encoder.apply(variables, images, method="features")
        return unit_length(jax.lax.collapse(unit_length(features + branches["bias"]) * gains, 1))

    return lambda images: np.asarray(embed(variables, images))
