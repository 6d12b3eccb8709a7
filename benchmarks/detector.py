"""DETR-R50 in JAX beside Transformers, from a video of PETS09-S2L1 to boxes: speed, recall and agreement.

pip install ".[benchmarks]" && python benchmarks/detector.py pets09-s2l1
"""

import argparse
import math
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import jax
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from reidjax import parallel
from reidjax.backbones import pretrained
from reidjax.cli.tables import table
from reidjax.files import read_json
from reidjax.nn.precision import device_policy
from reidjax.tracking.association import MIN_SCORE
from reidjax.tracking.boxes import overlaps
from reidjax.tracking.cameras import open_cameras
from reidjax.tracking.detectors import Detection, detr_network
from reidjax.tracking.detectors.detection import DEFAULT, LEAST_SCORE
from reidjax.tracking.detectors.transformers import TransformersDetector
from reidjax.tracking.footage.video import Video, recording
from reidjax.tracking.truth import counted


def recall(found, numbers, truth):
    """The share of true boxes that have a detection of their own, with an IoU of 0.5."""
    rows, hits = truth[0].take(counted(truth)), []
    for (boxes, scores), number in zip(found, numbers, strict=True):
        fits = overlaps(rows.boxes[rows.at(number)], boxes[scores >= MIN_SCORE]) >= 0.5
        hits.append((fits[linear_sum_assignment(fits, maximize=True)].sum(), len(fits)))
    return np.divide(*np.sum(hits, axis=0))


def largest_difference(folder, theirs, picture):
    """Between the two libraries' logits and boxes, in float32."""
    pixels = theirs._processor(images=picture.copy(), return_tensors="pt")["pixel_values"]
    with torch.inference_mode():
        expected = theirs._model(pixels.to(theirs._model.device))
    tensors, config = pretrained.read_tensors(folder), read_json(folder / "config.json")
    network, params = detr_network.from_tensors(tensors, config, device_policy("float32"))
    ours = jax.jit(network.apply)({"params": params}, pixels.permute(0, 2, 3, 1).numpy())
    pairs = zip(ours, (expected.logits, expected.pred_boxes), strict=True)
    return max(float(abs(one - other.cpu().numpy()).max()) for one, other in pairs)


def main(arguments, scratch):
    [camera] = open_cameras([arguments.pets], None, None, detector=True)
    stride = camera.footage.length // arguments.frames
    numbers = []
    with recording(scratch / "pets.mp4", camera.footage.frame_rate) as add:
        for frame in islice(camera.footage.frames(), 0, stride * arguments.frames, stride):
            add(frame._replace(time=len(numbers) / camera.footage.frame_rate))
            numbers.append(frame.number)
    video, folder = Video(scratch / "pets.mp4"), pretrained.find_folder(DEFAULT)
    picture = next(video.frames()).picture

    ours = Detection(None, scratch, MIN_SCORE, arguments.precision, math.inf)
    theirs = TransformersDetector(DEFAULT, folder, LEAST_SCORE)
    theirs._processor.size.shortest_edge = arguments.side or min(ours.detector.size(*picture.shape[:2]))
    routes = {
        "reidjax": lambda turn: [found for _, found in ours.run(str(turn), video.frames(), video.frame_rate)],
        "Transformers": lambda _: [theirs([frame.picture])[0] for frame in video.frames()],
    }
    for detect in (ours.detector, theirs):
        detect([picture])
    seconds, recalls = {name: [] for name in routes}, {}
    for turn in range(arguments.turns):
        for name, route in routes.items():
            wall, cpu = time.perf_counter(), time.process_time()
            found = route(turn)
            seconds[name].append((time.perf_counter() - wall, time.process_time() - cpu))
            recalls[name] = recall(found, numbers, camera.truth)
    rows = []
    for name in routes:
        wall, cpu = np.median(seconds[name], axis=0) / len(numbers)
        rows.append([name, f"{1 / wall:.2f}", f"{cpu:.2f}", f"{100 * recalls[name]:.1f}"])
    print(parallel.describe())
    print(table(["", "frames/s", "CPU seconds a frame", "recall"], rows))
    print(f"The largest difference in logits and boxes: {largest_difference(folder, theirs, picture):.1e}")


if __name__ == "__main__":
    # Transformers would take kernels.py, beside this file, for the package of that name.
    sys.path[:] = [each for each in sys.path if Path(each) != Path(__file__).resolve().parent]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pets", help="PETS09-S2L1, as a MOTChallenge folder")
    parser.add_argument("--frames", type=int, default=32, help="spread over the sequence")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--side", type=int, help="Transformers' shorter side. Its own default is 800")
    with tempfile.TemporaryDirectory() as name:
        main(parser.parse_args(), Path(name))
