"""Finds pretrained weights, in a folder or on the Hugging Face hub, and the backbone that they fit."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file

from reidjax.backbones import vit_weights
from reidjax.backbones.protocol import Pretrained
from reidjax.backbones.vit import ViTConfig
from reidjax.errors import UserError
from reidjax.files import read_json

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_pretrained(name: str) -> Pretrained:
    """From a folder with `config.json` and `model.safetensors`, or by name from the Hugging Face hub."""
    folder = Path(name).expanduser() if Path(name).expanduser().exists() else _download(name)
    try:
        config = read_json(folder / "config.json")
        shape, params, unknown = vit_weights.from_tensors(load_file(folder / "model.safetensors"), config)
        backbone = ViTConfig(**shape)
        mean, std = _normalisation(folder, config)
    except (OSError, SafetensorError, ValueError) as error:
        raise UserError(f"Cannot load the weights {name}: {error}") from None
    except KeyError as error:
        raise UserError(
            f"{name} is not a plain ViT or DINOv2 of timm or Transformers: it lacks {error}."
        ) from None
    if unknown:
        raise UserError(f"{name} is not a plain ViT or DINOv2: it has the unknown tensor {min(unknown)}.")
    return Pretrained(backbone, params, mean, std)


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


def _normalisation(folder: Path, config: dict[str, Any]) -> tuple[Any, Any]:
    if "pretrained_cfg" in config:
        return tuple(config["pretrained_cfg"]["mean"]), tuple(config["pretrained_cfg"]["std"])
    if (folder / "preprocessor_config.json").exists():
        processor = read_json(folder / "preprocessor_config.json")
        return tuple(processor["image_mean"]), tuple(processor["image_std"])
    # The defaults of Transformers' own image processors.
    return IMAGENET if config["model_type"] == "dinov2" else ((0.5,) * 3, (0.5,) * 3)
