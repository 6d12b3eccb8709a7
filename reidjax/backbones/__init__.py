"""The backbones: each a `protocol.Backbone`, with its weights in and out."""

from reidjax.backbones.vit import ViTConfig

StoredBackbone = ViTConfig
"""What `model.json` may hold. Another backbone makes this a union."""
