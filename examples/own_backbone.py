"""A small convolutional network in place of the ViT.

reidjax train --config examples/own_backbone.py --source LABELLED --workdir runs/convnet
reidjax evaluate runs/convnet LABELLED --backbone examples/own_backbone.py
"""

import flax.linen as nn

import reidjax
from reidjax.keypoints.networks.layers import fold
from reidjax.nn.layers import conv


class ConvNet(reidjax.OwnBackbone):
    width: int = 64
    stride: int = 8

    def module(self, policy):
        # `conv` is `nn.Conv` with quick gradients on a CPU, and `fold` halves the height and the width.
        layers = []
        for _ in range(self.stride.bit_length() - 1):
            layers += [lambda x: fold(x, 2), conv(self.width, policy), nn.GroupNorm(8), nn.relu]
        return nn.Sequential(layers)


def get_config(size):
    config = reidjax.get_config(f"supervised:{size}")
    config.model.update(backbone=ConvNet(), weights=None)
    config.source.rate = 3e-3
    return config
