"""A small convolutional network in place of the ViT.

reidjax train --config examples/own_backbone.py --source LABELLED --workdir runs/convnet
reidjax evaluate runs/convnet LABELLED --backbone examples/own_backbone.py
"""

import flax.linen as nn

import reidjax


class ConvNet(reidjax.OwnBackbone):
    width: int = 64
    stride: int = 8

    def module(self, dtype):
        layers = []
        # Each convolution halves the height and the width.
        for _ in range(self.stride.bit_length() - 1):
            layers += [nn.Conv(self.width, (3, 3), 2, dtype=dtype), nn.GroupNorm(8), nn.relu]
        return nn.Sequential(layers)


def get_config(size):
    config = reidjax.get_config(f"supervised:{size}")
    config.model.update(backbone=ConvNet(), weights=None)
    config.source.rate = 3e-3
    return config
