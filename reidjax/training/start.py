"""The model that a run starts from."""

from typing import Any

import jax
import jax.numpy as jnp

from reidjax.data.coco import Poses
from reidjax.errors import UserError
from reidjax.inference.folder import KeypointCard, ReidCard, find_model, read_model
from reidjax.inference.forward import arithmetic
from reidjax.inference.keypoint_model import KeypointModel
from reidjax.inference.model import Model
from reidjax.models.encoder import Architecture, Encoder, Preprocessing
from reidjax.models.pose import KeypointArchitecture, Pose
from reidjax.models.pretrained import load_pretrained, resample_positions
from reidjax.models.vit import Backbone
from reidjax.training.config import ReidSettings
from reidjax.training.keypoint_config import KeypointSettings


def starting_model(settings: ReidSettings) -> Model:
    """Random weights, pretrained ones, or a reidjax model's, fitted to the settings' size and branches."""
    wanted = settings.model
    backbone, normalisation, vit, trained = Backbone(**dict(wanted.scratch)), {}, None, None
    is_ours = wanted.weights and find_model(wanted.weights)
    if wanted.weights and is_ours:
        card, variables = read_model(wanted.weights, ReidCard)
        backbone, vit = card.architecture.backbone, variables["params"]["vit"]
        normalisation = card.preprocessing.model_dump(include={"mean", "std"})
        trained = variables if card.architecture.branches == wanted.branches else None
    elif wanted.weights:
        backbone, vit, mean, std = load_pretrained(wanted.weights)
        normalisation = {"mean": mean, "std": std}
    elif backbone.width % backbone.heads:
        raise UserError("The setting 'model.scratch.width' must be a multiple of 'model.scratch.heads'.")
    # A reidjax model stays whole: its branches were trained on its last block.
    if wanted.depth and wanted.depth < backbone.depth and not is_ours:
        dropped = {f"block{index}" for index in range(wanted.depth, backbone.depth)}
        vit = vit and {name: part for name, part in vit.items() if name not in dropped}
        backbone = backbone.model_copy(update={"depth": wanted.depth})

    height, width = (
        max(1, round(side / backbone.patch)) * backbone.patch for side in (wanted.height, wanted.width)
    )
    encoder = Encoder(
        Architecture(backbone=backbone, **wanted.model_dump(include=set(Architecture.model_fields))),
        Preprocessing(height=height, width=width, **normalisation),
        arithmetic(settings.precision, settings.recompute),
    )
    variables = trained or _random_variables(encoder, settings.seed, with_vit=vit is None)
    if vit is not None:
        variables["params"]["vit"] = vit | {"positions": resample_positions(vit["positions"], encoder.grid)}
    return Model(encoder, variables)


def starting_keypoint_model(settings: KeypointSettings, skeleton: Poses) -> KeypointModel:
    """A keypoint model as it is, or random weights for the joints of `skeleton`."""
    wanted, computing = settings.model, arithmetic(settings.precision, settings.recompute)
    if wanted.weights:
        card, variables = read_model(wanted.weights, KeypointCard)
        generator = {"generator_width", "generator_blocks"}
        if wanted.model_dump(include=generator) != card.architecture.model_dump(include=generator):
            variables["params"].pop("generator", None)
        architecture = card.architecture.model_copy(
            update=wanted.model_dump(include={"threshold", *generator})
        )
        return KeypointModel(Pose(architecture, computing), variables)
    shape = wanted.model_dump(exclude={"weights"})
    network = Pose(KeypointArchitecture(joints=skeleton.joints, limbs=skeleton.limbs, **shape), computing)
    blank = jnp.zeros((1, wanted.height, wanted.width, 3))
    return KeypointModel(network, jax.jit(network.init)(jax.random.key(settings.seed), blank))


def _random_variables(encoder: Encoder, seed: int, with_vit: bool) -> dict[str, Any]:
    def init(key: jax.Array) -> Any:
        if with_vit:
            return encoder.init(key, jnp.zeros((1, *encoder.size, 3)))
        return encoder.init(key, jnp.zeros((1, *encoder.feature_shape)), train=False, method="neck")

    return jax.jit(init)(jax.random.key(seed))
