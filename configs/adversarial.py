"""Self-supervised adversarial adaptation.

reidjax train --config adversarial:tiny --source LABELLED --target CROPS --workdir W
"""

from ml_collections import ConfigDict

from reidjax.config_dict import whole
from reidjax.configs.common import RATES, starting_point
from reidjax.reid.methods.adversarial import Config


def get_config(size: str) -> ConfigDict:
    config = starting_point("adversarial", size)
    config.target = {"rounds": 3, "steps": 100, "passes": 4, "rate": RATES[size] / 2}
    return whole(config, Config, "adversarial")
