"""A model calibrated to a site, in about the time that embedding its crops takes.

reidjax train --config calibrate --config.model.weights=MODEL --target CROPS --workdir W
"""

from ml_collections import ConfigDict

from reidjax.config_dict import whole
from reidjax.configs.common import starting_point
from reidjax.reid.methods.calibrate import Config


def get_config(size: str) -> ConfigDict:
    return whole(starting_point("calibrate", size), Config, "calibrate")
