"""Keypoint detection that carries over to a new domain.

reidjax train --config regcyclegan:tiny --source COCO_KEYPOINTS --target CROPS --workdir W
"""

from ml_collections import ConfigDict

from reidjax.config_dict import whole
from reidjax.keypoints.methods.regcyclegan import Config

MODELS = {
    "tiny": {
        "height": 128,
        "width": 64,
        "widths": (32, 64, 96, 128),
        "generator_width": 32,
        "generator_blocks": 2,
    },
    "small": {
        "height": 256,
        "width": 128,
        "widths": (48, 96, 128, 192, 256),
        "generator_width": 64,
        "generator_blocks": 6,
    },
    "base": {
        "height": 256,
        "width": 128,
        "widths": (96, 192, 256, 384, 512),
        "generator_width": 128,
        "generator_blocks": 9,
    },
}
LENGTHS = {"tiny": (1, 1), "small": (4, 2), "base": (4, 4)}
"""How many times the batch, and the rounds, of `tiny`."""


def get_config(size: str) -> ConfigDict:
    wider, longer = LENGTHS[size]
    config = ConfigDict({"method": "regcyclegan", "model": MODELS[size]})
    config.source = {
        "rounds": 6 * longer,
        "steps": 1000,
        "passes": 16,
        "images": 32 * wider,
        "optimiser": "muon",
        "rate": 4e-3,
    }
    config.target = {
        "rounds": 6 * longer,
        "steps": 500,
        "passes": 10,
        "images": 8 * wider,
        "rate": 5e-4,
    }
    config.retrain = config.source.to_dict() | {"rounds": 0, "rate": 1e-3}
    return whole(config, Config, "regcyclegan")
