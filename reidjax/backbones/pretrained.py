"""Finds pretrained weights, in a folder or on the Hugging Face hub, and the backbone that they fit."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from reidjax.backbones import resnet_weights, vit_weights
from reidjax.backbones.protocol import Pretrained, Tensors
from reidjax.backbones.resnet_backbone import ResNetBackbone
from reidjax.backbones.vit import ViTConfig
from reidjax.errors import UserError, is_transient
from reidjax.files import digest_of, read_json
from reidjax.progress import library_bar
from reidjax.retries import retried

WEIGHTS, SHARD_INDEX, PROCESSOR = (
    "model.safetensors",
    "model.safetensors.index.json",
    "preprocessor_config.json",
)
FILES = ["config.json", PROCESSOR, WEIGHTS, SHARD_INDEX, "model-*-of-*.safetensors"]
HUB_WORDS: dict[type[ViTConfig | ResNetBackbone], str] = {
    ViTConfig: r"(?<![a-z])(vit[tsblhg]?|deit|dinov2)(?![a-z])",
    ResNetBackbone: "resnet",
}
# The defaults of Transformers' own image processors, by `model_type`.
PROCESSOR_DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": {"image_mean": 0.5, "image_std": 0.5},
    "dinov2": {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)},
}


def find_folder(name: str, wanted: list[str] = FILES) -> Path:
    """The folder of that name, or else the hub's model, with the `wanted` files downloaded."""
    folder = _download(name, wanted) if is_hub_name(name) else Path(name).expanduser()
    if not folder.is_dir():
        raise UserError(f"The weights {name} are a file. Name a folder with config.json and {WEIGHTS}.")
    return folder


def is_hub_name(name: str) -> bool:
    return not Path(name).expanduser().exists()


def kind_of(name: str) -> type[ViTConfig | ResNetBackbone]:
    """By `config.json`, unless a name on the hub tells. What is wrong with the weights is said on loading."""
    if is_hub_name(name):
        # So the usual weights need no network to print a config, or to resume a run that has kept them.
        model = name.rpartition("/")[2].lower()
        told = {kind for kind, words in HUB_WORDS.items() if re.search(words, model)}
        if len(told) == 1:
            return told.pop()
    with suppress(UserError, AttributeError, OSError, ValueError):
        if resnet_weights.is_resnet(read_json(find_folder(name, ["config.json"]) / "config.json")):
            return ResNetBackbone
    return ViTConfig


def origin(name: str, folder: Path) -> str:
    """What identifies the weights that `find_folder` gave: the hub's `NAME@COMMIT`, or a digest."""
    if is_hub_name(name):
        return f"{name.partition('@')[0]}@{folder.name}"
    return digest_of(path for pattern in FILES for path in folder.glob(pattern))


def load_pretrained(name: str, folder: Path | None = None) -> Pretrained:
    """From a folder with `config.json` and safetensors, or by `NAME[@REVISION]` from the Hugging Face hub."""
    folder = folder or find_folder(name)
    try:
        tensors, config = read_tensors(folder), read_json(folder / "config.json")
        if resnet_weights.is_resnet(config):
            resnet, variables = resnet_weights.from_tensors(tensors, config)
            mean, std = normalisation(folder, config)
            return Pretrained(
                ResNetBackbone(**dict(resnet)), variables["params"], mean, std, variables["batch_stats"]
            )
        shape, params, unknown = vit_weights.from_tensors(tensors, config)
        backbone = ViTConfig(**shape)
        mean, std = normalisation(folder, config)
    except (OSError, SafetensorError, ValueError) as error:
        raise UserError(f"Cannot load the weights {name}: {error}") from None
    except (AttributeError, TypeError) as error:
        raise UserError(
            f"The JSON files of {name} are not as timm or Transformers writes them: {error}"
        ) from None
    except KeyError as error:
        raise UserError(
            f"{name} is not a plain ViT or DINOv2 of timm or Transformers, nor a ResNet: it lacks {error}."
        ) from None
    if unknown:
        raise UserError(f"{name} is not a plain ViT or DINOv2: it has the unknown tensor {min(unknown)}.")
    return Pretrained(backbone, params, mean, std, {})


@retried
def _download(name: str, wanted: list[str]) -> Path:
    import huggingface_hub  # Slow to import, and needed here alone.

    repository, _, revision = name.partition("@")
    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision or None, allow_patterns=wanted, tqdm_class=library_bar()
            )
        )
    except (OSError, ValueError) as error:
        if is_transient(error):
            raise
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"The weights {name} are no folder, and the hub does not give them: {cause}"
        ) from None


def read_tensors(folder: Path) -> Tensors:
    if (folder / WEIGHTS).exists():
        return load_file(folder / WEIGHTS)
    if not (folder / SHARD_INDEX).exists():
        raise ValueError(
            f"there is no {WEIGHTS}, and pickles such as pytorch_model.bin are never loaded. "
            "Save them as safetensors with timm or Transformers, and name that folder."
        )
    shards = sorted(set(read_json(folder / SHARD_INDEX)["weight_map"].values()))
    return {key: tensor for shard in shards for key, tensor in load_file(folder / shard).items()}


def normalisation(folder: Path, config: dict[str, Any]) -> tuple[Any, Any]:
    """The mean and standard deviation, for pixels from 0 to 1."""
    # timm's older files have these at the top.
    if "mean" in (timm := config.get("pretrained_cfg", config)):
        mean, std, scale = timm["mean"], timm["std"], 1
    else:
        processor = PROCESSOR_DEFAULTS.get(config.get("model_type", ""), {}) | (
            read_json(folder / PROCESSOR) if (folder / PROCESSOR).exists() else {}
        )
        for key in ("do_flip_channel_order", "rescale_offset"):
            if processor.get(key):
                raise ValueError(f"{PROCESSOR} sets {key}, which reidjax does not do. Choose other weights.")
        if not processor.get("do_normalize", True):
            processor |= {"image_mean": 0, "image_std": 1}
        mean, std = processor.get("image_mean"), processor.get("image_std")
        if mean is None or std is None:
            raise ValueError(
                f"no file gives their normalisation. Add a {PROCESSOR} with image_mean and image_std."
            )
        factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
        scale = round(255 * factor, 9)
    mean, std = (np.broadcast_to(values, 3) / scale for values in (mean, std))
    if not (np.isfinite([mean, std]).all() and (std > 0).all()):
        raise ValueError(f"their normalisation has the mean {mean} and the deviation {std}. Correct it.")
    return tuple(mean.tolist()), tuple(std.tolist())
