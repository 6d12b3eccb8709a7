"""A ResNet's weights, from the tensors of timm and Transformers, and back to timm's."""

import re
from collections import Counter
from typing import Any

import numpy as np

from reidjax.backbones.protocol import Params, Tensors
from reidjax.backbones.renaming import Renames, renamed
from reidjax.backbones.resnet import ResNetConfig
from reidjax.errors import UserError

# Other architectures of timm have the same tensors, and compute something else with them.
PLAIN = re.compile(r"resnet(18|34|50|101|152)(\..*)?")
PLAIN_SETTINGS = {"downsample_in_first_stage": False, "downsample_in_bottleneck": False, "hidden_act": "relu"}
# From Transformers' names to timm's, which count stages and convolutions from 1.
RENAMES: Renames = [
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.", "layer.0."),
    (r"^encoder\.stages\.(\d+)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]
NORM_TENSORS = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
UNUSED = re.compile(r"(fc|classifier)\..*|.*\.num_batches_tracked")


def from_tensors(tensors: Tensors, config: dict[str, Any]) -> tuple[ResNetConfig, Params]:
    """The network's shape, and its `params` and `batch_stats`. `config` is the contents of `config.json`.

    Raises `ValueError` for anything but a plain ResNet.
    """
    _check_plain(config)
    left = {renamed(key, RENAMES): tensor for key, tensor in tensors.items()}

    def take(key: str, *shape: int) -> np.ndarray:
        if key not in left or left[key].shape != shape:
            raise ValueError(f"it is no plain ResNet, which would have {key} in the shape {shape}.")
        return left.pop(key).astype(np.float32, copy=False)

    shape = _shape(left)
    variables: Params = {"params": {}, "batch_stats": {}}
    for name, side, _, inputs, outputs in shape.units():
        conv, norm = _timm_layers(name)
        scale, bias, mean, var = (take(f"{norm}.{each}", outputs) for each in NORM_TENSORS.values())
        kernel = take(f"{conv}.weight", outputs, inputs, side, side).transpose(2, 3, 1, 0).copy()
        variables["params"][name] = {"conv": {"kernel": kernel}, "norm": {"scale": scale, "bias": bias}}
        variables["batch_stats"][name] = {"norm": {"mean": mean, "var": var}}
    if unknown := [key for key in left if not UNUSED.fullmatch(key)]:
        raise ValueError(f"it is no plain ResNet: it has the unknown tensor {min(unknown)}.")
    return shape, variables


def is_resnet(config: dict[str, Any]) -> bool:
    """Whether `config.json` says so, of a plain one or of a variant."""
    return "resnet" in str(config.get("model_type") or config.get("architecture"))


def to_timm(shape: ResNetConfig, params: Params, statistics: Params) -> tuple[Tensors, dict[str, Any]]:
    """The tensors, and the entries of `config.json`. timm has no setting for the last stride."""
    if (shape.stem_width, len(shape.depths)) != (64, 4):
        raise UserError("timm's ResNets have four stages after a stem of 64 channels. Use --format onnx.")
    tensors = {}
    for name, *_ in shape.units():
        conv, norm = _timm_layers(name)
        own = params[name]["norm"] | statistics[name]["norm"]
        tensors[f"{conv}.weight"] = params[name]["conv"]["kernel"].transpose(3, 2, 0, 1)
        tensors |= {f"{norm}.{theirs}": own[ours] for ours, theirs in NORM_TENSORS.items()}
    channels = [width // 4 if shape.bottleneck else width for width in shape.widths]
    return tensors, {
        # The name chooses the kind of block, and `model_args` the rest.
        "architecture": "resnet50" if shape.bottleneck else "resnet18",
        "model_args": {"layers": shape.depths, "channels": channels},
        "pretrained_cfg": {"first_conv": "conv1", "classifier": "fc", "fixed_input_size": False},
        "reidjax": {"last_stride": shape.last_stride},
    }


def _check_plain(config: dict[str, Any]) -> None:
    if config.get("model_type") != "resnet" and not PLAIN.fullmatch(config.get("architecture", "")):
        raise ValueError("it is no plain ResNet of timm or Transformers.")
    for name, usual in PLAIN_SETTINGS.items():
        if config.get(name, usual) != usual:
            raise ValueError(f"it is no plain ResNet: it sets {name} to {config[name]}.")
    if odd := set(config.get("model_args", ())) - {"layers", "channels", "num_classes"}:
        raise ValueError(f"it is no plain ResNet: it sets {min(odd)}.")


def _timm_layers(unit: str) -> tuple[str, str]:
    """The names of a unit's convolution and batch norm."""
    if unit == "stem":
        return "conv1", "bn1"
    stage, index, *place = map(int, re.findall(r"\d+", unit))
    layers = (f"conv{place[0] + 1}", f"bn{place[0] + 1}") if place else ("downsample.0", "downsample.1")
    return f"layer{stage + 1}.{index}.{layers[0]}", f"layer{stage + 1}.{index}.{layers[1]}"


def _shape(tensors: Tensors) -> ResNetConfig:
    depths = Counter(key.split(".")[0] for key in tensors if re.fullmatch(r"layer\d\.\d+\.bn1\.bias", key))
    stages, bottleneck = sorted(depths), "layer1.0.conv3.weight" in tensors
    if len(stages) < 2 or "bn1.bias" not in tensors:
        raise ValueError("it is no plain ResNet, which would have a stem and stages.")
    widths = (len(tensors.get(f"{stage}.0.bn{3 if bottleneck else 2}.bias", ())) for stage in stages)
    return ResNetConfig(
        depths=tuple(depths[stage] for stage in stages),
        widths=tuple(widths),
        stem_width=len(tensors["bn1.bias"]),
        bottleneck=bottleneck,
    )
