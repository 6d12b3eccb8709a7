"""ViT and DINOv2 weights: in from timm's and Transformers' layouts, and out to timm's."""

from typing import Any

import numpy as np

from reidjax.backbones import vit_config_files
from reidjax.backbones.protocol import Params, Tensors
from reidjax.backbones.renaming import renamed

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


def from_tensors(stored: Tensors, config: dict[str, Any]) -> tuple[dict[str, Any], Params, Tensors]:
    """The fields of a `ViTConfig`, its parameters, and any tensors that a plain ViT has no use for."""
    named = {renamed(key, RENAMES): value for key, value in stored.items()}
    tensors = {key: value.astype(np.float32) for key, value in named.items() if not key.startswith(UNUSED)}
    shape = _shape(tensors, config)
    return shape, _params(tensors, shape, config), tensors


def _shape(tensors: Tensors, config: dict[str, Any]) -> dict[str, Any]:
    width, channels, patch, patch_width = tensors["patch_embed.proj.weight"].shape
    if (channels, patch_width) != (3, patch):
        raise ValueError(
            f"their patches are {patch}×{patch_width} pixels of {channels} channels. "
            "Choose weights with square RGB patches."
        )
    # timm packs a gate into the first layer, and Transformers gives the layers other names.
    if "blocks.0.mlp.weights_in.weight" in tensors or (
        len(tensors["blocks.0.mlp.fc1.weight"]) == 2 * tensors["blocks.0.mlp.fc2.weight"].shape[1]
    ):
        raise ValueError("their MLP is a SwiGLU, as in DINOv2 giant. Choose weights with a plain MLP.")
    depth = sum(key.endswith("norm1.weight") for key in tensors)
    vit_config_files.check_settings(config, depth)
    return {
        "patch": patch,
        "width": width,
        "depth": depth,
        "heads": vit_config_files.heads(config, width),
        "hidden": len(tensors["blocks.0.mlp.fc1.bias"]),
        "norm_eps": vit_config_files.norm_eps(config),
        "layer_scale": "blocks.0.ls1.gamma" in tensors,
    }


def _params(tensors: Tensors, shape: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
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
    rows, columns = vit_config_files.grid(config, shape["patch"], len(positions) - 1)
    params: dict[str, Any] = {
        "patches": linear("patch_embed.proj"),
        "positions": positions[1:].reshape(rows, columns, -1),
        "summary": take("cls_token")[0, 0] + positions[0],
        "norm": norm("norm"),
    }
    for index in range(shape["depth"]):
        block: dict[str, Any] = {
            ours: linear(f"blocks.{index}.{theirs}") for ours, theirs in LINEAR_LAYERS.items()
        }
        for number in (1, 2):
            block[f"norm{number}"] = norm(f"blocks.{index}.norm{number}")
            if shape["layer_scale"]:
                block[f"gain{number}"] = take(f"blocks.{index}.ls{number}.gamma")
        params[f"block{index}"] = block
    return params


def to_timm(params: Params, shape: dict[str, Any]) -> Tensors:
    kernel = params["patches"]["kernel"].reshape(shape["patch"], shape["patch"], 3, shape["width"])
    positions = params["positions"].reshape(1, -1, shape["width"])
    tensors = {
        "patch_embed.proj.weight": kernel.transpose(3, 2, 0, 1),
        "patch_embed.proj.bias": params["patches"]["bias"],
        # Our class token has its position added already.
        "cls_token": params["summary"][None, None],
        "pos_embed": np.pad(positions, ((0, 0), (1, 0), (0, 0))),
    }
    layers = {"norm": params["norm"]}
    for index in range(shape["depth"]):
        block = params[f"block{index}"]
        layers |= {f"blocks.{index}.{theirs}": block[ours] for ours, theirs in LINEAR_LAYERS.items()}
        for number in (1, 2):
            layers[f"blocks.{index}.norm{number}"] = block[f"norm{number}"]
            if shape["layer_scale"]:
                tensors[f"blocks.{index}.ls{number}.gamma"] = block[f"gain{number}"]
    for name, layer in layers.items():
        tensors[f"{name}.weight"] = layer["kernel"].T if "kernel" in layer else layer["scale"]
        tensors[f"{name}.bias"] = layer["bias"]
    return tensors


def timm_config(shape: dict[str, Any], size: tuple[int, int], pool: str) -> dict[str, Any]:
    hidden, width = shape["hidden"], shape["width"]
    return {
        # Any plain ViT's name would do: `model_args` replaces its whole shape.
        "architecture": "vit_base_patch16_224",
        "model_args": {
            "img_size": size,
            "patch_size": shape["patch"],
            "embed_dim": width,
            "depth": shape["depth"],
            "num_heads": shape["heads"],
            # timm rounds the product down, so a ratio that is not whole needs a margin.
            "mlp_ratio": (hidden + 0.5 * bool(hidden % width)) / width,
            "init_values": 1.0 if shape["layer_scale"] else None,
            "global_pool": pool,
            "fc_norm": False,
        },
        "pretrained_cfg": {"first_conv": "patch_embed.proj", "classifier": "head"},
    }
