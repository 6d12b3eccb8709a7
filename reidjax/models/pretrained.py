"""Reads ViT and DINOv2 weights in timm's and Transformers' safetensors layouts."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.numpy import load_file

from reidjax.errors import UserError
from reidjax.files import read_json
from reidjax.models.vit import Backbone

Tensors = dict[str, np.ndarray]

# Transformers' names, rewritten to timm's.
RENAMES = (
    (r"^(vit|dinov2)\.", ""),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"^layernorm\.", "norm."),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.attention\.", "attn."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
)
UNUSED = ("head.", "classifier.", "pooler.", "mask_token")
# A block's linear layers, by our name and by timm's.
LINEAR_LAYERS = {"qkv": "attn.qkv", "out": "attn.proj", "up": "mlp.fc1", "down": "mlp.fc2"}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Pretrained(NamedTuple):
    """A `ViT`'s shape and parameters, and the normalisation that it was trained with."""

    shape: Backbone
    params: dict[str, Any]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


def load_pretrained(name: str) -> Pretrained:
    """From a folder with `config.json` and `model.safetensors`, or by name from the Hugging Face hub."""
    folder = Path(name).expanduser() if Path(name).expanduser().exists() else _download(name)
    try:
        tensors = {_timm_name(key): value for key, value in load_file(folder / "model.safetensors").items()}
        tensors = {
            key: value.astype(np.float32) for key, value in tensors.items() if not key.startswith(UNUSED)
        }
        config = read_json(folder / "config.json")
        shape = _shape(tensors, config)
        params = _params(tensors, shape, config)
        mean, std = _normalisation(folder, config)
    except (OSError, SafetensorError, ValueError) as error:
        raise UserError(f"Cannot load the weights {name}: {error}") from None
    except KeyError as error:
        raise UserError(
            f"{name} is not a plain ViT or DINOv2 of timm or Transformers: it lacks {error}."
        ) from None
    if tensors:
        raise UserError(f"{name} is not a plain ViT or DINOv2: it has the unknown tensor {min(tensors)}.")
    return Pretrained(shape, params, mean, std)


def resample_positions(positions: Float[np.ndarray, "r c d"], grid: tuple[int, int]) -> np.ndarray:
    """Bicubic with antialiasing, as timm does it."""
    return np.asarray(jax.image.resize(positions, (*grid, positions.shape[-1]), "cubic"))


def _download(name: str) -> Path:
    import huggingface_hub  # Slow to import, and needed here alone.

    files = ["config.json", "preprocessor_config.json", "model.safetensors"]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"The weights {name} are no folder, and the hub does not give them: {cause}"
        ) from None


def _timm_name(key: str) -> str:
    for pattern, replacement in RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def _shape(tensors: Tensors, config: dict[str, Any]) -> Backbone:
    width, _, patch, _ = tensors["patch_embed.proj.weight"].shape
    # timm's files name no head count. Up to ViT-L, its heads are 64 wide.
    heads = config.get("num_attention_heads") or config.get("model_args", {}).get("num_heads")
    if not heads and (width > 1024 or width % 64):
        raise ValueError("config.json needs the number of attention heads, as model_args.num_heads")
    if config.get("hidden_act", "gelu") != "gelu":
        raise ValueError(f"their activation is {config['hidden_act']}, not gelu")
    return Backbone(
        patch=patch,
        width=width,
        depth=sum(key.endswith("norm1.weight") for key in tensors),
        heads=heads or width // 64,
        hidden=len(tensors["blocks.0.mlp.fc1.bias"]),
        norm_eps=config.get("layer_norm_eps", 1e-6),
        layer_scale="blocks.0.ls1.gamma" in tensors,
    )


def _params(tensors: Tensors, shape: Backbone, config: dict[str, Any]) -> dict[str, Any]:
    """Takes what it uses out of `tensors`."""

    def take(name: str) -> np.ndarray:
        if name not in tensors and ".qkv." in name:
            return np.concatenate(
                [tensors.pop(name.replace("qkv", part)) for part in ("query", "key", "value")]
            )
        return tensors.pop(name)

    def norm(name: str) -> Tensors:
        return {"scale": take(f"{name}.weight"), "bias": take(f"{name}.bias")}

    def linear(name: str) -> Tensors:
        kernel = np.moveaxis(take(f"{name}.weight"), (0, 1), (-1, -2))
        return {
            "kernel": np.ascontiguousarray(kernel.reshape(-1, kernel.shape[-1])),
            "bias": take(f"{name}.bias"),
        }

    positions = take("pos_embed")[0]
    size = config.get("model_args", {}).get("img_size", math.isqrt(len(positions) - 1) * shape.patch)
    rows, columns = np.broadcast_to(size, 2) // shape.patch
    if rows * columns != len(positions) - 1:
        raise ValueError("their position embeddings are not a class token's and a whole grid's")
    params: dict[str, Any] = {
        "patches": linear("patch_embed.proj"),
        "positions": positions[1:].reshape(rows, columns, -1),
        "summary": take("cls_token")[0, 0] + positions[0],
        "norm": norm("norm"),
    }
    for index in range(shape.depth):
        block: dict[str, Any] = {
            ours: linear(f"blocks.{index}.{theirs}") for ours, theirs in LINEAR_LAYERS.items()
        }
        for number in (1, 2):
            block[f"norm{number}"] = norm(f"blocks.{index}.norm{number}")
            if shape.layer_scale:
                block[f"gain{number}"] = take(f"blocks.{index}.ls{number}.gamma")
        params[f"block{index}"] = block
    return params


def _normalisation(folder: Path, config: dict[str, Any]) -> tuple[Any, Any]:
    if "pretrained_cfg" in config:
        return tuple(config["pretrained_cfg"]["mean"]), tuple(config["pretrained_cfg"]["std"])
    if (folder / "preprocessor_config.json").exists():
        processor = read_json(folder / "preprocessor_config.json")
        return tuple(processor["image_mean"]), tuple(processor["image_std"])
    # The defaults of Transformers' own image processors.
    return IMAGENET if config["model_type"] == "dinov2" else ((0.5,) * 3, (0.5,) * 3)
