"""Grain gathers the batches ahead of the device, several steps at a time."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

import grain
import numpy as np

from reidjax import parallel
from reidjax.data.images import Pixels
from reidjax.data.sampling import Sampler

Batch = dict[str, dict[str, np.ndarray]]


class BatchStream(NamedTuple):
    """A sampler, and the columns that it picks rows of: the images, and whatever labels go with them."""

    sampler: Sampler
    columns: Mapping[str, Pixels]


def batches(streams: Mapping[str, BatchStream], steps: range) -> Iterator[Batch]:
    """Yields this host's share of `steps.step` batches for each start in `steps`.

    Arrays are (devices, steps, one device's images, ...). Resuming needs no iterator state.
    """

    def gather(start: int) -> Batch:
        batch = {}
        for name, (sampler, columns) in streams.items():
            rows = parallel.deal(np.stack([sampler(step) for step in range(start, start + steps.step)]))
            batch[name] = {key: column[rows] for key, column in columns.items()}
        return batch

    dataset = grain.MapDataset.source(list(steps)).map(gather)
    with closing(
        iter(dataset.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=3)))
    ) as ahead:
        yield from ahead
