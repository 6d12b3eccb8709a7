"""ViTReID. `base` is the paper's setting; the smaller sizes have their own optimiser and length.

reidjax train --config vitreid:tiny --source LABELLED --target CROPS --workdir W
"""

from ml_collections import ConfigDict

from reidjax.configs.common import RATES, starting_point


def get_config(size: str) -> ConfigDict:
    config = starting_point("vitreid", size)
    config.model.branches = ("body", "head")
    config.augment.grayscale = 0.1
    if size == "base":
        paper = {"rounds": 120, "passes": 1, "optimiser": "sgd", "rate": 3e-4, "decay": 5e-4}
        config.source, config.target = paper, paper
    else:
        config.target = {"rounds": 12, "steps": 100, "passes": 4, "rate": RATES[size]}
    return config
