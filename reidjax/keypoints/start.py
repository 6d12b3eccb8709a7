"""The keypoint model that a run starts from."""

import jax.numpy as jnp

from reidjax.backbones import pretrained
from reidjax.backbones.protocol import Params
from reidjax.backbones.resnet import ResNetConfig
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.keypoints.coco import Poses
from reidjax.keypoints.config import KeypointSettings
from reidjax.keypoints.model import KeypointCard, KeypointModel
from reidjax.keypoints.networks.pose import KeypointArchitecture, KeypointShape, Pose
from reidjax.keypoints.networks.unet import PretrainedEncoder
from reidjax.model_folder import find_model, read_model
from reidjax.nn.initialisation import initialised
from reidjax.nn.precision import device_policy


def starting_model(
    settings: KeypointSettings, skeleton: Poses, kept: PathLike | None = None
) -> tuple[KeypointModel, str | None]:
    """A keypoint model as it is, or a new one for the joints of `skeleton`, and what identifies its weights.

    `kept` is a copy of a new model whose encoder was downloaded, or that encoder's revision on the hub.
    """
    wanted, policy = settings.model, device_policy(settings.precision, settings.recompute)
    if stored := kept if kept and find_model(kept) else wanted.weights:
        card, variables = read_model(stored, KeypointCard)
        generator = {"generator_width", "generator_blocks"}
        if wanted.model_dump(include=generator) != card.architecture.model_dump(include=generator):
            variables["params"].pop("generator", None)
        architecture = card.architecture.model_copy(
            update=wanted.model_dump(include={"threshold", "flip_test", *generator})
        )
        return KeypointModel(Pose(architecture, policy), variables), card.weights_sha256
    encoder, weights, origin = None, Params(), None
    if wanted.encoder:
        encoder, weights, origin = _pretrained(str(kept or wanted.encoder))
        encoder = encoder.first_stages(min(wanted.encoder_stages, len(wanted.widths)))
    architecture = KeypointArchitecture(
        **wanted.model_dump(include=set(KeypointShape.model_fields)),
        joints=skeleton.joints,
        limbs=skeleton.limbs,
        encoder=encoder,
        softmax_sigma=settings.sigma * wanted.height if wanted.softmax else None,
    )
    network, blank = Pose(architecture, policy), jnp.zeros((1, wanted.height, wanted.width, 3))
    units = [unit.name for unit in encoder.units()] if encoder else []
    given = {
        collection: {"detector": {"resnet": {name: each[name] for name in units}}}
        for collection, each in weights.items()
    }
    variables = initialised(lambda key: network.init(key, blank), settings.seed, given)
    return KeypointModel(network, variables), origin


def _pretrained(name: str) -> tuple[PretrainedEncoder, Params, str]:
    folder = pretrained.find_folder(name)
    resnet, params, mean, std, statistics = pretrained.load_pretrained(name, folder)
    if not isinstance(resnet, ResNetConfig):
        raise UserError(f"'model.encoder' is {name}, which is no ResNet. Name one, or set it to none.")
    shape = resnet.model_dump(include=set(ResNetConfig.model_fields))
    variables = {"params": params, "batch_stats": statistics}
    return PretrainedEncoder(**shape, mean=mean, std=std), variables, pretrained.origin(name, folder)
