"""The backbone in timm's layout, and beside it each branch's linear layer with its neck folded in."""

import json
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from etils import epath

from reidjax import files
from reidjax.errors import UserError
from reidjax.inference.export.check import Exported, check
from reidjax.inference.loading import AnyModel
from reidjax.inference.model import Model
from reidjax.models.encoder import Encoder, Preprocessing, unit_length
from reidjax.models.pretrained import LINEAR_LAYERS, Tensors, load_pretrained
from reidjax.models.vit import Backbone

BRANCHES = "branches.safetensors"


def write(model: AnyModel, out: epath.Path) -> str:
    if not isinstance(model, Model):
        raise UserError("timm has no network like a keypoint model's. Use --format onnx or stablehlo.")
    contents = {
        "model.safetensors": _saved(
            _backbone(model.variables["params"]["vit"], model.encoder.architecture.backbone)
        ),
        BRANCHES: _saved(_branches(model)),
        "config.json": (json.dumps(_config(model.encoder), indent=2) + "\n").encode(),
    }
    with files.new_folder(out) as folder:
        for name, content in contents.items():
            files.write_bytes(folder / name, content)
        return check(model, _read_back(str(folder), model.encoder))


def _saved(tensors: Tensors) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(value) for name, value in tensors.items()})


def _backbone(params: dict[str, Any], shape: Backbone) -> Tensors:
    kernel = params["patches"]["kernel"].reshape(shape.patch, shape.patch, 3, shape.width)
    positions = params["positions"].reshape(1, -1, shape.width)
    tensors = {
        "patch_embed.proj.weight": kernel.transpose(3, 2, 0, 1),
        "patch_embed.proj.bias": params["patches"]["bias"],
        # Our summary token has its position added already.
        "cls_token": params["summary"][None, None],
        "pos_embed": np.pad(positions, ((0, 0), (1, 0), (0, 0))),
    }
    layers = {"norm": params["norm"]}
    for index in range(shape.depth):
        block = params[f"block{index}"]
        layers |= {f"blocks.{index}.{theirs}": block[ours] for ours, theirs in LINEAR_LAYERS.items()}
        for number in (1, 2):
            layers[f"blocks.{index}.norm{number}"] = block[f"norm{number}"]
            if shape.layer_scale:
                tensors[f"blocks.{index}.ls{number}.gamma"] = block[f"gain{number}"]
    for name, layer in layers.items():
        tensors[f"{name}.weight"] = layer["kernel"].T if "kernel" in layer else layer["scale"]
        tensors[f"{name}.bias"] = layer["bias"]
    return tensors


def _branches(model: Model) -> Tensors:
    """A trained neck scales and shifts each feature: its value and its slope at zero say how."""
    zeros = np.zeros((1, *model.encoder.feature_shape), np.float32)
    bias, gain = jax.jvp(
        lambda features: model.encoder.apply(model.variables, features, train=False, method="neck"),
        (zeros,),
        (zeros + 1,),
    )
    weight = model.variables["params"]["projection"].mT * np.asarray(gain)[0, :, :, None]
    return {"weight": weight, "bias": np.asarray(bias)[0]}


def _config(encoder: Encoder) -> dict[str, Any]:
    architecture, shape = encoder.architecture, encoder.architecture.backbone
    pool = {"mean": "avg", "class": "token"}[architecture.pooling]
    places = np.arange(np.prod(encoder.grid)).reshape(encoder.grid)
    return {
        # Any plain ViT's name would do: `model_args` replaces its whole shape.
        "architecture": "vit_base_patch16_224",
        "num_classes": 0,
        "model_args": {
            "img_size": encoder.size,
            "patch_size": shape.patch,
            "embed_dim": shape.width,
            "depth": shape.depth,
            "num_heads": shape.heads,
            # timm rounds the product down, so a ratio that is not whole needs a margin.
            "mlp_ratio": (shape.hidden + 0.5 * bool(shape.hidden % shape.width)) / shape.width,
            "init_values": 1.0 if shape.layer_scale else None,
            "global_pool": pool,
            "fc_norm": False,
        },
        "pretrained_cfg": {
            "input_size": (3, *encoder.size),
            "fixed_input_size": True,
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "crop_mode": "squash",
            "mean": encoder.preprocessing.mean,
            "std": encoder.preprocessing.std,
            "num_classes": 0,
            "first_conv": "patch_embed.proj",
            "classifier": "head",
        },
        "reidjax": {
            "branches": architecture.branches,
            "branch_weights": [
                architecture.head_weight if name == "head" else 1.0 for name in architecture.branches
            ],
            "head_patches": places[encoder.head_window()].ravel().tolist(),
        },
    }


def _read_back(folder: str, encoder: Encoder) -> Exported:
    """Embeds with the written files, read as any of timm's are, so that exporting needs no PyTorch."""
    backbone, branches = load_pretrained(folder), safetensors.numpy.load_file(f"{folder}/{BRANCHES}")
    gains = np.sqrt(files.read_json(f"{folder}/config.json")["reidjax"]["branch_weights"])[:, None]
    height, width = encoder.size
    encoder = encoder.clone(
        architecture=encoder.architecture.model_copy(update={"backbone": backbone.shape}),
        preprocessing=Preprocessing(height=height, width=width, mean=backbone.mean, std=backbone.std),
    )
    variables = {"params": {"vit": backbone.params, "projection": branches["weight"].mT}}

    @jax.jit
    def embed(variables: dict[str, Any], images: np.ndarray) -> jax.Array:
        features: Any = encoder.apply(variables, images, method="features")
        return unit_length(jax.lax.collapse(unit_length(features + branches["bias"]) * gains, 1))

    return lambda images: np.asarray(embed(variables, images))
