"""The backbones: each a `protocol.Backbone`, with its weights in and out."""

from typing import Annotated, Any

import pydantic

from reidjax.backbones.own import OwnBackbone, defined
from reidjax.backbones.vit import ViTConfig


def _read(value: Any) -> ViTConfig | OwnBackbone:
    if isinstance(value, OwnBackbone):
        return value
    if isinstance(value, dict) and "class" in value:
        fields = dict(value)
        return defined(fields.pop("class")).model_validate(fields)
    return ViTConfig.model_validate(value)


def _written(backbone: ViTConfig | OwnBackbone) -> dict[str, Any]:
    named = {"class": type(backbone).__name__} if isinstance(backbone, OwnBackbone) else {}
    return named | backbone.model_dump(mode="json")


StoredBackbone = Annotated[
    ViTConfig | OwnBackbone, pydantic.PlainValidator(_read), pydantic.PlainSerializer(_written)
]
"""What `model.json` may hold."""
