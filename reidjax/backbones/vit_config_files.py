"""What the `config.json` of timm or Transformers says of a ViT, where its tensors do not."""

import math
import re
from typing import Any

import numpy as np

# Settings that change the network, perhaps without changing a tensor's shape, and the values that ours has.
TRANSFORMERS_FIXED = {"hidden_act": ("gelu", "gelu_python"), "use_swiglu_ffn": (False,)}
TIMM_FIXED = {
    "act_layer": (None, "gelu"),
    "norm_layer": (None, "layernorm"),
    "attn_layer": ("", "attn"),
    "embed_norm_layer": (None,),
    "pos_embed": ("learn",),
    "reg_tokens": (0,),
    **dict.fromkeys(("class_token", "final_norm", "qkv_bias", "proj_bias"), (True,)),
    **dict.fromkeys(("no_embed_class", "pre_norm", "qk_norm", "scale_attn_norm", "scale_mlp_norm"), (False,)),
}
# timm's other arguments: those that are read or that the tensors show, and those for training or the head.
TIMM_FREE = re.compile(
    "img_size|patch_size|in_chans|embed_dim|depth|num_heads|mlp_ratio|init_values"
    "|num_classes|global_pool|fc_norm|pool_include_prefix|dynamic_img_(size|pad)|weight_init|fix_init"
    "|.*drop.*_rate|device|dtype"
)
# timm's files name no head count, since the architecture's name implies it.
TIMM_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16, "giant": 16, "gigantic": 16}


def check_settings(config: dict[str, Any], depth: int) -> None:
    """An argument of timm's that is not known here may change anything, so it is refused too."""
    arguments = _arguments(config)
    unlike = [key for key, ours in TRANSFORMERS_FIXED.items() if key in config and config[key] not in ours]
    unlike += [
        key
        for key, value in arguments.items()
        if not TIMM_FREE.fullmatch(key) and value not in TIMM_FIXED.get(key, ())
    ]
    if unlike:
        raise ValueError(
            f"config.json sets {unlike[0]} to {(config | arguments)[unlike[0]]!r}, and reidjax builds "
            "only the plain ViT, with GELU and LayerNorm. Choose other weights."
        )
    if (declared := config.get("num_hidden_layers", arguments.get("depth", depth))) != depth:
        raise ValueError(f"config.json counts {declared} blocks, and they have {depth}. Correct it.")


def heads(config: dict[str, Any], width: int) -> int:
    size = re.match(r"(?:vit|deit)_([a-z]+)_", config.get("architecture", ""))
    count = config.get("num_attention_heads") or _arguments(config).get("num_heads")
    count = count or (size and TIMM_HEADS.get(size[1]))
    if not count or width % count:
        key = "num_attention_heads" if "hidden_size" in config else "model_args.num_heads"
        raise ValueError(f"config.json needs a number of attention heads that divides {width}, as {key}.")
    return count


def norm_eps(config: dict[str, Any]) -> float:
    return config.get("layer_norm_eps", 1e-12 if config.get("model_type") in ("vit", "vit_mae") else 1e-6)


def grid(config: dict[str, Any], patch: int, patches: int) -> tuple[int, int]:
    """The rows and columns of the position embeddings."""
    size = config.get("image_size") or _arguments(config).get("img_size")
    # Where timm is given no size, it takes that of its preprocessing, or its architecture's square.
    usual = config.get("pretrained_cfg", config).get("input_size", [0])[-2:], math.isqrt(patches) * patch
    for each in [size] if size else usual:
        sides = (each["height"], each["width"]) if isinstance(each, dict) else each
        rows, columns = np.broadcast_to(sides, 2) // patch
        if rows * columns == patches:
            return rows, columns
    raise ValueError(
        "their position embeddings are not a class token's and those of a grid of the size in config.json. "
        "Correct that size, or choose a plain ViT."
    )


def _arguments(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("model_args") or {}
