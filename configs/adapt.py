"""The default recipe.

reidjax train --config adapt:tiny --source LABELLED --target CROPS --workdir W
"""

from ml_collections import ConfigDict

from reidjax.configs.common import RATES, starting_point


def get_config(size: str) -> ConfigDict:
    config = starting_point("adapt", size)
    config.target = {"rounds": 18, "steps": 160, "passes": 4, "rate": RATES[size]}
    return config
