"""The cameras of the domains. This table alone sets how hard adaptation is."""

from typing import Literal, NamedTuple

Domain = Literal["source", "target", "night"]


class CameraStyle(NamedTuple):
    """A camera's scene, light, optics and framing."""

    wall: str
    ground: str
    clutter: float  # how far doors, windows and signs stray from the wall's colour, in grey levels
    cast: tuple[float, float, float]  # gains of red, green and blue
    exposure: float
    contrast: float
    blur: float  # standard deviation, in crop pixels
    noise: float  # standard deviation, in grey levels
    fill: float  # the person's height as a share of the crop's
    heading: float  # the usual one, in degrees: 0 faces the camera, 90 the image's right


# fmt: off
CAMERAS: dict[Domain, tuple[CameraStyle, ...]] = {
    "source": (  # a campus by day
        #      wall       ground     clutter  cast             exposure contrast blur noise fill heading
        CameraStyle("#b4b0a6", "#9a9892", 20, (1.02, 1.00, 0.97), 1.03, 1.00, 0.3, 2.0, 0.91,  10),
        CameraStyle("#8fa083", "#a5a198", 20, (0.98, 1.01, 0.98), 0.97, 1.02, 0.4, 2.0, 0.90, 170),
        CameraStyle("#a9b2ba", "#8d8f92", 20, (0.97, 1.00, 1.04), 1.00, 0.96, 0.3, 2.0, 0.92,  70),
        CameraStyle("#b49c8a", "#a09c94", 20, (1.03, 1.00, 0.98), 0.94, 1.00, 0.5, 3.0, 0.89, 240),
    ),
    "target": (  # a mall in the evening
        CameraStyle("#7e6452", "#a39480", 32, (1.11, 0.99, 0.84), 0.95, 0.85, 0.8, 5.0, 0.84,  30),
        CameraStyle("#566070", "#767a82", 32, (0.88, 0.98, 1.12), 0.86, 0.85, 0.7, 7.0, 0.82, 200),
        CameraStyle("#5e6c62", "#99988e", 32, (0.94, 1.05, 0.92), 1.05, 0.78, 1.0, 4.0, 0.86, 290),
        CameraStyle("#746268", "#6e6866", 32, (1.06, 0.93, 1.03), 0.84, 0.90, 0.9, 6.0, 0.80, 130),
    ),
    "night": (  # a street after dark, for keypoints, which the mall's light hardly troubles
        CameraStyle("#5a5048", "#6a6258", 48, (1.30, 0.95, 0.55), 0.45, 0.90, 1.3,  9.0, 0.78,  30),
        CameraStyle("#48505c", "#585c66", 48, (0.70, 0.95, 1.30), 0.35, 0.95, 1.1, 10.0, 0.76, 200),
        CameraStyle("#4c5850", "#666a60", 48, (0.80, 1.15, 0.80), 0.40, 0.85, 1.5,  8.0, 0.80, 290),
        CameraStyle("#585054", "#605a58", 48, (1.00, 1.00, 1.00), 0.30, 0.92, 1.2,  9.0, 0.74, 130),
    ),
}
# fmt: on
