"""A ReID set in another style: its images, and a manifest of their labels."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from reidjax.data.images import Stream
from reidjax.data.readers.manifests import COLUMNS, write_manifest
from reidjax.data.records import SPLITS, Dataset, ImageFile
from reidjax.keypoints.model import KeypointModel
from reidjax.threads import threaded


def write_translated(folder: Path, model: KeypointModel, dataset: Dataset) -> int:
    """Images are numbered within their split, in the data set's order. Returns how many there are."""
    paths: list[ImageFile] = []
    rows: list[tuple[str, ...]] = []
    for name in SPLITS:
        split = getattr(dataset, name)
        (folder / name).mkdir()
        columns = [
            itertools.repeat("") if labels is None else labels.astype(str).tolist()
            for labels in (split.people, split.cameras, split.tracklets, split.times)
        ]
        names = [f"{name}/{row:07d}.jpg" for row in range(len(split))]
        rows += zip(names, *columns, itertools.repeat(name), strict=False)
        paths += split.paths

    def save(item: tuple[tuple[str, ...], np.ndarray]) -> None:
        Image.fromarray(item[1]).save(folder / item[0][0], quality=95, subsampling=0)

    images = itertools.chain.from_iterable(model.translations(Stream(paths, model.size)))
    list(threaded(save, zip(rows, images, strict=True)))
    write_manifest(folder, COLUMNS, rows)
    return len(rows)
