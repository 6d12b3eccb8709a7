"""Adapts one model at several temperatures, and prints a table of the runs. Run it again to resume.

python examples/sweep.py MODEL TARGET

TARGET needs labelled test images. Choose settings on other people than those whose scores you report.
"""

import sys

import reidjax

start, target = sys.argv[1:]
table = [f"{'temperature':>11} {'mAP':>6} {'rank-1':>6}"]
for temperature in (0.05, 0.1):
    config = reidjax.get_config("adapt", {"model.weights": start, "contrast.temperature": temperature})
    model = reidjax.train(config, target=target, workdir=f"runs/sweep/{temperature}")
    scores = reidjax.evaluate(model, target)
    table.append(f"{temperature:11} {scores.map:6.1f} {scores.rank1:6.1f}")
print("\n".join(table))
