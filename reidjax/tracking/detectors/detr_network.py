"""DETR (Carion et al., 2020), for inference on images of one size, with its weights from Transformers."""

import re
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float

from reidjax.backbones import resnet_weights
from reidjax.backbones.protocol import Params, Tensors
from reidjax.backbones.renaming import renamed
from reidjax.backbones.resnet import ResNet, ResNetConfig, folded
from reidjax.nn.cpu_kernels import LayerNorm
from reidjax.nn.layers import dense
from reidjax.nn.precision import Policy

Tokens = Float[Array, "n tokens d"]

NORM_EPS = 1e-5
PLAIN_SETTINGS = {"activation_function": "relu", "position_embedding_type": "sine", "dilation": False}
BACKBONE = re.compile(r"model\.backbone\.(conv_encoder\.)?model\.")
RENAMES = [
    (r"^model\.", ""),
    (r"^(encoder|decoder)\.layers\.", r"\1"),
    (r"^decoder\.layernorm", "decoder_norm"),
    (r"^bbox_predictor\.layers\.", "box"),
    (r"^query_position_embeddings\.weight", "queries"),
    (r"\.mlp\.", "."),
    (r"\.o_proj\.", ".out_proj."),
    (r"norm\.weight", "norm.scale"),
    (r"\.weight", ".kernel"),
]


@dataclass(frozen=True)
class DetrConfig:
    backbone: ResNetConfig
    width: int
    queries: int
    classes: int
    """Counting the last, which stands for no object."""
    encoder: tuple[int, int, int]
    decoder: tuple[int, int, int]
    """Each one's layers, heads and feed-forward width."""


def from_tensors(tensors: Tensors, config: dict[str, Any], policy: Policy) -> tuple["Detr", Params]:
    """The network and its parameters. Raises `ValueError` for a model that this port does not compute."""
    backbone = config.get("backbone_config") or {}
    if backbone.get("model_type") != "resnet":
        if backbone.get("output_stride") or set(config.get("backbone_kwargs") or ()) - {
            "in_chans",
            "out_indices",
        }:
            raise ValueError("its backbone has settings of its own.")
        backbone = {"architecture": backbone.get("backbone") or config.get("backbone") or ""}
    within = {BACKBONE.sub("", key): tensor for key, tensor in tensors.items() if BACKBONE.match(key)}
    resnet, variables = resnet_weights.from_tensors(within, backbone)
    flat = {}
    for key, tensor in tensors.items():
        if not BACKBONE.match(key):
            key = renamed(key, RENAMES)
            turned = tensor.reshape(len(tensor), -1).T if key.endswith("kernel") else tensor
            flat[key] = np.ascontiguousarray(turned, np.float32)
    params = unflatten_dict(flat, ".")
    try:
        encoder, decoder = (
            (config[f"{part}_layers"], config[f"{part}_attention_heads"], config[f"{part}_ffn_dim"])
            for part in ("encoder", "decoder")
        )
        (queries, width), classes = params["queries"].shape, len(params["class_labels_classifier"]["bias"])
    except KeyError as error:
        raise ValueError(f"it is not a DETR for object detection: it lacks {error}.") from None
    network = Detr(DetrConfig(resnet, width, queries, classes, encoder, decoder), policy)
    return network, params | {"backbone": folded(resnet, variables, policy)}


def check_plain(config: dict[str, Any]) -> None:
    """Raises `ValueError` where `config.json` alone shows another model."""
    if config.get("model_type") != "detr":
        raise ValueError("it is not a DETR.")
    for name, usual in PLAIN_SETTINGS.items():
        if config.get(name, usual) != usual:
            raise ValueError(f"it sets {name} to {config[name]}.")


def sine_positions(rows: int, columns: int, width: int) -> Float[np.ndarray, "cells width"]:
    """Half of the channels encode a cell's row, and half its column, as shares of a full turn."""
    channels = np.arange(width // 2)
    places = np.indices((rows, columns)).reshape(2, -1).T + 1
    angles = (2 * np.pi * places / (rows, columns))[..., None] / 10_000 ** (channels // 2 * 2 / len(channels))
    return np.where(channels % 2, np.cos(angles), np.sin(angles)).reshape(-1, width).astype(np.float32)


class Attention(nn.Module):
    heads: int
    policy: Policy

    @nn.compact
    def __call__(self, queries: Tokens, keys: Tokens, values: Tokens) -> Tokens:
        width, precision = queries.shape[-1], self.policy.precision
        query, key, value = (
            dense(x, width, self.policy, name).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)
            for x, name in ((queries, "q_proj"), (keys, "k_proj"), (values, "v_proj"))
        )
        logits = jnp.matmul(
            query * query.shape[-1] ** -0.5, key.mT, precision=precision, preferred_element_type=jnp.float32
        )
        mixed = jnp.matmul(jax.nn.softmax(logits).astype(value.dtype), value, precision=precision)
        return dense(mixed.swapaxes(1, 2).reshape(queries.shape), width, self.policy, "out_proj")


class Layer(nn.Module):
    """A layer of the encoder, or with a `memory` and its keys, of the decoder."""

    heads: int
    hidden: int
    policy: Policy

    @nn.compact
    def __call__(self, x: Tokens, positions: Array, memory: tuple[Tokens, Tokens] | None = None) -> Tokens:
        def attended(name: str, *inputs: Tokens) -> Tokens:
            change = Attention(self.heads, self.policy, name=name)(*inputs)
            return LayerNorm(NORM_EPS, name=f"{name}_layer_norm")(x + change)

        x = attended("self_attn", x + positions, x + positions, x)
        if memory:
            x = attended("encoder_attn", x + positions, *memory)
        change = dense(nn.relu(dense(x, self.hidden, self.policy, "fc1")), x.shape[-1], self.policy, "fc2")
        return LayerNorm(NORM_EPS, name="final_layer_norm")(x + change)


class Detr(nn.Module):
    config: DetrConfig
    policy: Policy

    @nn.compact
    def __call__(
        self, images: Float[Array, "n h w 3"]
    ) -> tuple[Float[Array, "n queries classes"], Float[Array, "n queries 4"]]:
        """Logits, and boxes as centre and size in shares of the image, for normalised images."""
        config, policy = self.config, self.policy
        maps = ResNet(config.backbone, policy, name="backbone")(images)
        count, rows, columns, _ = maps.shape
        x = dense(maps, config.width, policy, "input_projection").astype(jnp.float32)
        x, positions = (
            x.reshape(count, -1, config.width),
            jnp.asarray(sine_positions(rows, columns, config.width)),
        )
        for index in range(config.encoder[0]):
            x = Layer(*config.encoder[1:], policy, name=f"encoder{index}")(x, positions)
        queries = self.param("queries", nn.initializers.zeros, (config.queries, config.width))
        memory, x = (x + positions, x), jnp.zeros((count, *queries.shape))
        for index in range(config.decoder[0]):
            x = Layer(*config.decoder[1:], policy, name=f"decoder{index}")(x, queries, memory)
        x = boxes = LayerNorm(NORM_EPS, name="decoder_norm")(x)
        # bfloat16 would put a box's edges on a grid of several pixels.
        exact = Policy("float32", policy.platform)
        for name in ("box0", "box1"):
            boxes = nn.relu(dense(boxes, config.width, exact, name))
        logits = dense(x, config.classes, exact, "class_labels_classifier")
        return logits, nn.sigmoid(dense(boxes, 4, exact, "box2"))
