"""What a camera and a person detector make of a passer-by."""

import functools
import zlib
from math import pi, radians

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter

from reidjax.data.synthetic.cameras import CameraStyle
from reidjax.data.synthetic.figure import draw_person
from reidjax.data.synthetic.people import Person

# Pillow draws hard edges, so the 64 × 128 crop is drawn larger and then reduced.
ZOOM = 2
_WIDTH, _HEIGHT = 64 * ZOOM, 128 * ZOOM


def render_crop(
    person: Person, camera: CameraStyle, rng: np.random.Generator
) -> tuple[Image.Image, np.ndarray]:
    """One sighting: an RGB image 64 wide and 128 high, and the (14, 2) joints as x and y in its pixels."""
    scene = backdrop(camera)
    left, top = int(rng.integers(scene.width - _WIDTH)), int(rng.integers(scene.height - _HEIGHT))
    canvas = scene.crop((left, top, left + _WIDTH, top + _HEIGHT))

    height = _HEIGHT * min(camera.fill * rng.uniform(0.94, 1.06), 0.98)
    x = _WIDTH * rng.uniform(0.42, 0.58)
    y = height + (_HEIGHT - height) * rng.uniform(0.2, 0.8)
    # Some people walk against the flow.
    heading = radians(rng.normal(camera.heading, 30)) + pi * (rng.random() < 0.25)
    shadow = (x - 0.17 * height, y - 0.04 * height, x + 0.17 * height, y + 0.02 * height)
    ImageDraw.Draw(canvas, "RGBA").ellipse(shadow, (0, 0, 0, 50))
    joints = draw_person(canvas, person, rng.uniform(0, 2 * pi), heading, (x, y), height)
    return photograph(canvas.reduce(ZOOM), camera, rng), joints / ZOOM


@functools.cache
def backdrop(camera: CameraStyle) -> Image.Image:
    """The wall and paved ground that a camera looks at, several crops wide."""
    # Seeded by the colours alone, so that tuning a camera's light leaves its scene in place.
    rng = np.random.default_rng(zlib.crc32((camera.wall + camera.ground).encode()))
    width, height = 8 * _WIDTH, 3 * _HEIGHT // 2
    horizon = int(height * rng.uniform(0.4, 0.6))
    scene = Image.new("RGB", (width, height), camera.wall)
    pen = ImageDraw.Draw(scene)

    def vary(colour: str, spread: float) -> tuple[int, ...]:
        varied = rng.normal(ImageColor.getrgb(colour), spread / 3) + rng.normal(0, spread)
        return tuple(np.clip(varied, 0, 255).astype(int).tolist())

    for x, y, across, down in rng.uniform((0, -40, 8, 20), (width, horizon, 80, 150), (45, 4)).tolist():
        pen.rectangle((x, y, x + across, y + down), vary(camera.wall, camera.clutter))
    for row, y in enumerate(range(horizon, height, 28)):
        for x in range(-35 * (row % 2), width, 70):
            pen.rectangle((x, y, x + 70, y + 28), vary(camera.ground, camera.clutter / 5))
    return scene.filter(ImageFilter.GaussianBlur(ZOOM))


def photograph(image: Image.Image, camera: CameraStyle, rng: np.random.Generator) -> Image.Image:
    """Applies the camera's lens, light and sensor."""
    pixels = np.array(image.filter(ImageFilter.GaussianBlur(camera.blur)), np.float32)
    rows, columns, _ = pixels.shape
    side_light = np.linspace(-1, 1, columns)[:, None] * rng.uniform(-0.15, 0.15)
    gain = camera.exposure * rng.uniform(0.92, 1.08) * (1 + side_light) * camera.cast
    pixels *= (camera.contrast * gain).astype(np.float32)
    pixels += 128 * (1 - camera.contrast)
    # The channels share their noise: it is a third of the work, and JPEG would smooth away the rest.
    pixels += camera.noise * rng.standard_normal((rows, columns, 1), np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
