"""Three cameras' footage of passers-by, with a faulty detector's boxes, as MOTChallenge folders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from reidjax.data.synthetic.cameras import CAMERAS, CameraStyle
from reidjax.data.synthetic.crops import ZOOM, backdrop, photograph
from reidjax.data.synthetic.figure import draw_person
from reidjax.data.synthetic.visits import CAMERA_COUNT, HEIGHT, WIDTH, Visit, plan_visits

_PILLAR_WIDTH = 56

Sighting = tuple[int, np.ndarray, float]
"""A person's number, their box as left, top, width and height, and the share of them that shows."""


def write_scene(folder: Path, *, people: int, seed: int = 0, frame_rate: float = 5) -> list[Path]:
    """Writes a folder for each of three target cameras, and returns them.

    People hide each other and pass behind a pillar. The ground truth holds them while they are hidden,
    and gives each one number in all cameras and on every return.
    """
    visits = plan_visits(people, np.random.default_rng([seed, 0]))
    length = int(max(visit.times[-1] for visit in visits) * frame_rate) + 1
    folders = [folder / f"camera{index + 1}" for index in range(CAMERA_COUNT)]
    for index, (camera, root) in enumerate(zip(CAMERAS["target"], folders, strict=False)):
        rng = np.random.default_rng([seed, index + 1])
        for name in ("img1", "gt", "det"):
            (root / name).mkdir(parents=True)
        truth, detections = [], []
        for frame in range(1, length + 1):
            time = (frame - 1) / frame_rate
            present = [v for v in visits if v.camera == index and v.times[0] <= time <= v.times[-1]]
            image, sightings = _render(camera, WIDTH * (index + 3) // 9, present, time, rng)
            image.save(root / "img1" / f"{frame:06d}.jpg", quality=90)
            truth += [(frame, number, *box, 1, 1, shown) for number, box, shown in sightings]
            detections += [(frame, -1, *box, score, -1, -1, -1) for box, score in _detect(sightings, rng)]
        np.savetxt(root / "gt" / "gt.txt", truth, "%.6g", ",")
        np.savetxt(root / "det" / "det.txt", detections, "%.6g", ",")
        (root / "seqinfo.ini").write_text(
            f"[Sequence]\nname={root.name}\nimDir=img1\nframeRate={frame_rate:g}\nseqLength={length}\n"
            f"imWidth={WIDTH}\nimHeight={HEIGHT}\nimExt=.jpg\n"
        )
    return folders


def _render(
    camera: CameraStyle, pillar: int, visits: Sequence[Visit], time: float, rng: np.random.Generator
) -> tuple[Image.Image, list[Sighting]]:
    canvas = backdrop(camera).copy()
    poses = sorted(((visit, *visit.pose(time)) for visit in visits), key=lambda pose: pose[-1])
    # People are upright and about as tall as each other, so hiding is reckoned by columns.
    front = np.zeros(WIDTH, int)
    for visit, phase, heading, (x, y), height in poses:
        draw_person(canvas, visit.person, phase, heading, (x * ZOOM, y * ZOOM), height * ZOOM)
        front[abs(np.arange(WIDTH) - x) < 0.13 * height] = visit.number
    front[pillar : pillar + _PILLAR_WIDTH] = 0
    ImageDraw.Draw(canvas).rectangle(
        (pillar * ZOOM, 0, (pillar + _PILLAR_WIDTH) * ZOOM, canvas.height), camera.ground, camera.wall, 6
    )
    sightings = []
    for visit, _, _, (x, y), height in poses:
        if 0 <= x < WIDTH:
            tall = height / camera.fill
            box = np.array([x - tall / 4, y - (height + tall) / 2, tall / 2, tall])
            shown = min(1, np.count_nonzero(front == visit.number) / (0.26 * height))
            sightings.append((visit.number, box, shown))
    return photograph(canvas.reduce(ZOOM), camera, rng), sightings


def _detect(sightings: Sequence[Sighting], rng: np.random.Generator) -> list[tuple[np.ndarray, float]]:
    """Loose boxes: weak or missing for the half hidden, missing now and then, and at times of nobody."""
    found = [
        (box + box[3] * rng.normal(0, 0.02, 4), float(np.clip(shown - rng.exponential(0.05), 0.1, 0.99)))
        for _, box, shown in sightings
        if shown > 0.3 and rng.random() > 0.05
    ]
    if rng.random() < 0.05:
        found.append((rng.uniform((0, 20, 40, 90), (WIDTH - 60, 70, 60, 120)), rng.uniform(0.2, 0.8)))
    return found
