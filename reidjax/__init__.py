"""Person re-identification that adapts to new cameras without labels."""

import importlib
from typing import TYPE_CHECKING, Any

from reidjax.errors import UserError

if TYPE_CHECKING:
    from reidjax.api import evaluate, load, train
    from reidjax.backbones.own import OwnBackbone
    from reidjax.config import get_config
    from reidjax.data.sources import Records
    from reidjax.retrieval.clustering import pseudo_labels
    from reidjax.retrieval.fusion import fuse_frames
    from reidjax.retrieval.grouping import group_people
    from reidjax.retrieval.scores import evaluate_retrieval
    from reidjax.tracking.linking import link_tracklets
    from reidjax.tracking.tracker import Tracker

__version__ = "0.1.0"

__all__ = [
    "OwnBackbone",
    "Records",
    "Tracker",
    "UserError",
    "evaluate",
    "evaluate_retrieval",
    "fuse_frames",
    "get_config",
    "group_people",
    "link_tracklets",
    "load",
    "pseudo_labels",
    "train",
]

# Importing JAX takes a second, which `reidjax --help` should not pay.
_HOMES = {
    "OwnBackbone": "reidjax.backbones.own",
    "Records": "reidjax.data.sources",
    "Tracker": "reidjax.tracking.tracker",
    "evaluate": "reidjax.api",
    "evaluate_retrieval": "reidjax.retrieval.scores",
    "fuse_frames": "reidjax.retrieval.fusion",
    "get_config": "reidjax.config",
    "group_people": "reidjax.retrieval.grouping",
    "link_tracklets": "reidjax.tracking.linking",
    "load": "reidjax.api",
    "pseudo_labels": "reidjax.retrieval.clustering",
    "train": "reidjax.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'reidjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
