"""The model that a run starts from."""

from typing import Any

import jax
import jax.numpy as jnp

from reidjax.backbones import pretrained
from reidjax.backbones.own import choose
from reidjax.backbones.protocol import Backbone, Params
from reidjax.backbones.vit import ViTConfig
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.model_folder import find_model, read_model
from reidjax.nn.initialisation import initialised
from reidjax.nn.precision import device_policy
from reidjax.reid.config import ReidSettings
from reidjax.reid.encoder import Architecture, Branching, Encoder, Preprocessing
from reidjax.reid.model import ReidCard, ReidModel
from reidjax.training.task import Inherited


def starting_model(settings: ReidSettings) -> ReidModel:
    """Random weights, pretrained ones, or a reidjax model's, fitted to the settings' size and branches."""
    return start_and_origin(settings)[0]


def start_and_origin(settings: ReidSettings, kept: PathLike | None = None) -> tuple[ReidModel, str | None]:
    """With what identifies the weights. `kept` is a copy or a revision of them, to read in their place."""
    wanted, normalisation, trained, origin = settings.model, {}, None, None
    if wanted.backbone:
        choose(type(wanted.backbone))
    if kept:
        wanted = wanted.model_copy(update={"weights": str(kept)})
    backbone: Backbone
    statistics: Params
    if wanted.weights and find_model(wanted.weights):
        # No block is cut from a reidjax model: its branches were trained on the last one.
        card, variables = read_model(wanted.weights, ReidCard)
        backbone, origin = card.architecture.backbone, card.weights_sha256
        if wanted.backbone not in (None, backbone):
            raise UserError(
                f"The model {wanted.weights} has another backbone than {wanted.backbone!r}. "
                "Set 'model.backbone' or 'model.weights' to None."
            )
        params, statistics = (
            variables["params"][backbone.NAME],
            variables["batch_stats"].get(backbone.NAME, {}),
        )
        normalisation = card.preprocessing.model_dump(include={"mean", "std"})
        trained = variables if card.architecture.branches == wanted.branches else None
    elif wanted.backbone:
        if wanted.weights:
            raise UserError(
                f"'model.weights' is {wanted.weights}, which is no model with your backbone. Set it to None: "
                "the backbone's `initial` loads pretrained weights."
            )
        backbone, params, statistics = wanted.backbone, {}, {}
        normalisation = {"mean": wanted.backbone.MEAN, "std": wanted.backbone.STD}
    else:
        if wanted.weights:
            folder = pretrained.find_folder(wanted.weights)
            backbone, params, mean, std, statistics = pretrained.load_pretrained(wanted.weights, folder)
            normalisation, origin = {"mean": mean, "std": std}, pretrained.origin(wanted.weights, folder)
        elif wanted.scratch.width % wanted.scratch.heads:
            raise UserError("The setting 'model.scratch.width' must be a multiple of 'model.scratch.heads'.")
        else:
            backbone, params, statistics = ViTConfig(**dict(wanted.scratch)), {}, {}
        backbone, params = backbone.truncated(params, wanted.depth)
    backbone = backbone.with_options(dict(wanted))

    height, width = (
        max(1, round(side / backbone.stride)) * backbone.stride for side in (wanted.height, wanted.width)
    )
    encoder = Encoder(
        Architecture.model_validate(
            wanted.model_dump(include=set(Branching.model_fields)) | {"backbone": backbone}
        ),
        Preprocessing(height=height, width=width, **normalisation),
        device_policy(settings.precision, settings.recompute),
    )

    def init(key: jax.Array) -> Any:
        if params:
            # Even tracing the backbone would take seconds.
            return encoder.init(key, jnp.zeros((1, *encoder.feature_shape)), train=False, method="neck")
        return encoder.init(key, jnp.zeros((1, *encoder.size, 3)))

    given = {"params": {backbone.NAME: params}, "batch_stats": {backbone.NAME: statistics}}
    variables = trained or initialised(init, settings.seed, given)
    if params:
        variables["params"][backbone.NAME] = backbone.resized(params, encoder.grid)
    elif wanted.backbone:
        own = variables["params"][backbone.NAME]
        own["module"] = wanted.backbone.initial(own["module"])
    return ReidModel(encoder, variables), origin


def inherited(weights: PathLike) -> Inherited:
    """A reidjax model hands on the settings under which `starting_model` gives it back whole."""
    if not find_model(weights):
        return Inherited({}, *pretrained.kind_of(str(weights)).TUNING)
    card, _ = read_model(weights, ReidCard)
    backbone, size = card.architecture.backbone, card.preprocessing.model_dump(include={"height", "width"})
    options = backbone.model_dump(include=set(backbone.OPTIONS))
    shape = card.architecture.model_dump(exclude={"backbone"}) | size | options
    return Inherited(shape, backbone.TUNING.width or backbone.width, backbone.TUNING.muon)
