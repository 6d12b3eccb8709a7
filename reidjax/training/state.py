"""What a stage keeps: on the devices, and on the host."""

from typing import Any, NamedTuple

import numpy as np
from flax import struct
from jaxtyping import Array

Tree = dict[str, Any]
Metrics = dict[str, Array]
HostState = dict[str, np.ndarray]


class TrainState(struct.PyTreeNode):
    """All that a step may change. Every device holds the same."""

    params: Tree
    """Trained by gradients, in named groups."""
    opt_state: Any
    buffers: Tree
    """Changed by other rules: batch statistics, centres, memories and EMA teachers."""
    step: Any
    skipped_in_a_row: Any


class StageState(NamedTuple):
    """All that a checkpoint holds of a stage."""

    train: TrainState
    constants: Tree
    """Inputs that steps only read, such as masks and frozen networks. They may change between rounds."""
    host: HostState
    """What the host keeps through a round and hands to the next, such as pseudo-labels."""

    def updated(
        self, buffers: Tree | None = None, constants: Tree | None = None, host: HostState | None = None
    ) -> "StageState":
        """With these entries put in."""
        return StageState(
            self.train.replace(buffers=self.train.buffers | (buffers or {})),
            self.constants | (constants or {}),
            self.host | (host or {}),
        )
