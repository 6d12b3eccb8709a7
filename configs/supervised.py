"""Training on labels alone.

reidjax train --config supervised:tiny --source DATA --workdir W
"""

from ml_collections import ConfigDict

from reidjax.configs.common import starting_point


def get_config(size: str) -> ConfigDict:
    config = starting_point("supervised", size)
    config.source.update(rounds=20, steps=200, passes=4)
    return config
