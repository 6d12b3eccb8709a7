"""A model calibrated to a site, in about the time that embedding its crops takes.

reidjax train --config calibrate --config.model.weights=MODEL --target CROPS --workdir W
"""

from ml_collections import ConfigDict

from reidjax.configs.common import starting_point


def get_config(size: str) -> ConfigDict:
    return starting_point("calibrate", size)
