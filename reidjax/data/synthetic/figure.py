"""Painting a person over their skeleton, far parts first."""

from math import cos, hypot, pi, remainder, sin

import numpy as np
from PIL import Image, ImageDraw

from reidjax.data.synthetic.people import Colour, Person
from reidjax.data.synthetic.walk import JOINTS, walking_joints

# Patches of the torso: (bearing from the chest, half the angle covered, top, bottom), neck 0 to hem 1.
_PATTERNS: dict[str, list[tuple[float, float, float, float]]] = {
    "plain": [],
    "stripes": [(0, pi, top, top + 0.1) for top in (0.2, 0.4, 0.6, 0.8)],
    "band": [(0, pi, 0.36, 0.62)],
    "yoke": [(0, pi, 0.0, 0.38)],
    "jacket": [(0, 0.4, 0.0, 1.0)],
    "logo": [(0, 0.5, 0.28, 0.55), (pi, 0.6, 0.25, 0.45)],
}


def draw_person(
    canvas: Image.Image,
    person: Person,
    phase: float,
    heading: float,
    position: tuple[float, float],
    height: float,
) -> np.ndarray:
    """Paints a person `height` pixels tall, standing at `position`, and returns their (14, 2) joints.

    Edges are hard: to smooth them, draw on a larger RGB canvas and reduce it.
    """
    pose = walking_joints(person, phase, heading)
    joints = pose[:, :2] * height + position
    figure = _Figure(canvas, person, heading, height, joints)
    far, near = sorted(("left", "right"), key=lambda side: pose[JOINTS.index(f"{side}_hip"), 2])
    from_behind = cos(heading) < 0
    figure.arm(far, 0.82)
    if not from_behind:
        figure.backpack()
    figure.leg(far, 0.86)
    figure.leg(near, 1.0)
    figure.torso()
    figure.head()
    if from_behind:
        figure.backpack()
    figure.satchel(near)
    figure.arm(near, 0.9)
    return joints


def _shade(colour: Colour, light: float) -> Colour:
    return tuple(int(channel * light) for channel in colour)


class _Figure:
    """The parts of one posed person. Points are complex pixels, x + iy; sizes are shares of the height."""

    def __init__(
        self, canvas: Image.Image, person: Person, heading: float, height: float, joints: np.ndarray
    ):
        self.pen = ImageDraw.Draw(canvas)
        self.person, self.heading, self.height = person, heading, height
        self.at = {name: complex(x, y) for name, (x, y) in zip(JOINTS, joints.tolist(), strict=True)}
        self.forwards = sin(heading) * height
        # The torso is an elliptical cylinder, wider than it is deep.
        self.girth = person.build * hypot(0.097 * cos(heading), 0.066 * sin(heading))

    def arm(self, side: str, light: float) -> None:
        shoulder, elbow, wrist = (self.at[f"{side}_{name}"] for name in ("shoulder", "elbow", "wrist"))
        self._rod(wrist, wrist + 0.25 * (wrist - elbow), 0.019, _shade(self.person.skin, light))
        self._limb([shoulder, elbow, wrist], 0.027, self.person.top, self.person.sleeves, light)

    def leg(self, side: str, light: float) -> None:
        hip, knee, ankle = (self.at[f"{side}_{name}"] for name in ("hip", "knee", "ankle"))
        self._limb([hip, knee, ankle], 0.045, self.person.bottom, self.person.trousers, light)
        heel = ankle + 0.017j * self.height
        self._rod(heel - 0.01 * self.forwards, heel + 0.055 * self.forwards, 0.026, self.person.shoes)

    def torso(self) -> None:
        person = self.person
        if person.skirt:
            waist = self.at["neck"] + 0.3j * self.height
            left, right = sorted((self.at["left_knee"], self.at["right_knee"]), key=lambda knee: knee.real)
            half, flare = 0.9 * self.girth * self.height, 0.07 * self.height
            self._polygon([waist - half, waist + half, right + flare, left - flare], person.bottom)
        self._patch(0, pi, 0, 1, person.top)
        for patch in _PATTERNS[person.pattern]:
            self._patch(*patch, person.trim)
        if person.bag == "backpack":
            for bearing in (-0.65, 0.65):
                self._patch(bearing, 0.14, 0, 0.55, person.bag_colour)

    def head(self) -> None:
        person, height = self.person, self.height
        centre = self.at["head_top"] + 0.06j * height
        self._rod(centre, self.at["neck"], 0.024, _shade(person.skin, 0.85))
        fall = (0.11 if person.long_hair else 0.012) * height
        nape = centre + 1j * fall - (0.03 if person.long_hair else 0.005) * self.forwards
        self._rod(
            centre - 0.008j * height,
            nape if cos(self.heading) < 0.3 else nape - 0.5j * fall,
            0.055,
            person.hair,
        )
        if cos(self.heading) > -0.5:
            face = centre + 0.024 * self.forwards + 0.012j * height
            self._rod(face, face + 0.025j * height, 0.034 + 0.009 * cos(self.heading), person.skin)
            for bearing in (self.heading - 0.4, self.heading + 0.4):
                if cos(bearing) > 0.2:
                    eye = centre + (0.046 * sin(bearing) + 0.012j) * height
                    self._rod(eye, eye, 0.005, _shade(person.skin, 0.4))

    def backpack(self) -> None:
        if self.person.bag == "backpack":
            top = self.at["neck"] + 0.11j * self.height - 0.095 * self.person.build * self.forwards
            radius = hypot(0.068 * cos(self.heading), 0.048 * sin(self.heading))
            self._rod(top, top + 0.11j * self.height, radius, self.person.bag_colour)

    def satchel(self, near: str) -> None:
        if self.person.bag == "satchel":
            # It hangs at the right hip, and towards the back so that some of it shows from the left too.
            hip = self.at["right_hip"] - 0.06 * (cos(self.heading) * self.height + self.forwards)
            self._rod(self.at["left_shoulder"], hip, 0.008, self.person.bag_colour)
            half = (0.055 if near == "right" else 0.04) * self.height
            corners = (-half, half, half + 0.1j * self.height, -half + 0.1j * self.height)
            self._polygon([hip - 0.04j * self.height + corner for corner in corners], self.person.bag_colour)

    def _limb(
        self, joints: list[complex], radius: float, cloth: Colour, covered: float, light: float
    ) -> None:
        for segment in (1, 0):
            start, end = joints[segment : segment + 2]
            width = radius * self.person.build * (1 - 0.2 * segment)
            share = min(covered - segment, 1)
            if share < 1:
                self._rod(start, end, 0.8 * width, _shade(self.person.skin, light))
            if share > 0:
                self._rod(start, start + share * (end - start), width, _shade(cloth, light))

    def _patch(self, bearing: float, spread: float, top: float, bottom: float, colour: Colour) -> None:
        """Paints as much of a patch of the torso as faces the camera."""
        middle = 0 if spread >= pi else remainder(bearing + self.heading, 2 * pi)
        first, last = max(middle - spread, -pi / 2), min(middle + spread, pi / 2)
        if first < last:
            levels = [top, *(level for level in (0.12, 0.7) if top < level < bottom), bottom]
            widths = self.girth * np.interp(levels, (0, 0.12, 0.7, 1), (0.45, 1.05, 0.92, 1.02))
            rows = list(zip(widths.tolist(), levels, strict=True))
            outline = [
                self.at["neck"] + complex(width * sin(edge), 0.35 * level) * self.height
                for edge, order in ((first, rows), (last, rows[::-1]))
                for width, level in order
            ]
            self._polygon(outline, colour)

    def _rod(self, start: complex, end: complex, radius: float, colour: Colour) -> None:
        radius *= self.height
        if start != end:
            across = 1j * radius * (end - start) / abs(end - start)
            self._polygon([start + across, end + across, end - across, start - across], colour)
        for point in (start, end):
            self.pen.circle((point.real, point.imag), radius, colour)

    def _polygon(self, points: list[complex], colour: Colour) -> None:
        self.pen.polygon([(point.real, point.imag) for point in points], colour)
