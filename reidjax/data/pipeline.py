"""Grain gathers the batches ahead of the device, several steps at a time."""

from collections.abc import Iterator, Mapping
from contextlib import closing

import grain
import numpy as np

from reidjax import parallel
from reidjax.data.sampling import BatchStream

Batch = dict[str, dict[str, np.ndarray]]


def batches(streams: Mapping[str, BatchStream], steps: range) -> Iterator[Batch]:
    """Yields this host's share of `steps.step` batches for each start in `steps`.

    Arrays are (devices, steps, one device's images, ...). Resuming needs no iterator state.
    """

    def gather(start: int) -> Batch:
        batch = {}
        for name, (sampler, columns) in streams.items():
            rows = parallel.shard(np.stack([sampler(step) for step in range(start, start + steps.step)]))
            batch[name] = {key: column[rows] for key, column in columns.items()}
        return batch

    dataset = grain.MapDataset.source(list(steps)).map(gather)
    with closing(
        iter(dataset.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=3)))
    ) as ahead:
        yield from ahead
