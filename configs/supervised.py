"""Training on labels alone.

reidjax train --config supervised:tiny --source DATA --workdir W
"""

from ml_collections import ConfigDict

from reidjax.config_dict import whole
from reidjax.configs.common import starting_point
from reidjax.reid.methods.supervised import Config


def get_config(size: str) -> ConfigDict:
    config = starting_point("supervised", size)
    config.source.update(rounds=20, steps=200, passes=4)
    return whole(config, Config, "supervised")
