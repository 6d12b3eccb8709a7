"""Trains on arrays in memory, scores the model, and calls it under `jax.jit`. Nothing is downloaded.

python examples/arrays.py
"""

import jax
import numpy as np

import reidjax
from reidjax.data.synthetic import CAMERAS, render_crop, sample_person

# Drawn people stand in for yours. Each image is a uint8 array of any size.
rng = np.random.default_rng(0)
records = [
    {"image": np.asarray(render_crop(person, camera, rng)[0]), "person": number, "camera": place}
    for number, person in enumerate(sample_person(rng) for _ in range(40))
    for place, camera in enumerate(CAMERAS["source"])
]

config = reidjax.get_config("supervised:tiny")
config.model.update(weights=None, height=64, width=32)  # A small ViT, from scratch.
config.source.update(rounds=1, steps=100, passes=None, people=8, rate=2e-3)

# Both calls hold out the same people for testing.
model = reidjax.train(config, source=records, workdir="runs/arrays")
scores = reidjax.evaluate(model, records)
print(f"mAP {scores.map:.1f}, rank-1 {scores.rank1:.1f}")

images = rng.integers(0, 256, (2, *model.size, 3), np.uint8)
features = jax.jit(model.apply)(model.variables, images)
print(features.shape)
