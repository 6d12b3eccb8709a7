"""The skeleton and its walk cycle."""

from math import cos, pi, sin

import numpy as np

from reidjax.data.synthetic.people import Person

# Leeds Sports Pose's joints, in its order. Left and right are the person's own.
JOINTS = (
    *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
    *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist"),
    *("neck", "head_top"),
)


def walking_joints(person: Person, phase: float, heading: float) -> np.ndarray:
    """The `JOINTS` as (14, 3) rows of x (rightwards), y (downwards) and nearness to the camera.

    The unit is the person's height, and the origin is the ground below the hips. Two steps take 2π of
    `phase`. At `heading` 0 the person faces the camera, at π/2 the image's right, and at π away.
    """
    # Rows are (to the person's right, down, forwards) until the turn at the end.
    joints = {"neck": (0.0, -0.845, 0.0), "head_top": (0.0, -1.0, 0.01)}
    for side, sign, beat in (("right", 1, phase), ("left", -1, phase + pi)):
        thigh = 0.06 + person.stride * sin(beat)
        # The knee bends most early in the leg's forward swing.
        shin = thigh - 0.08 - 0.7 * max(0.0, cos(beat + 0.6)) ** 2
        arm = -0.9 * person.stride * sin(beat)
        leg_chain = (("hip", 0.048, 0.0, 0.0), ("knee", 0.05, 0.24, thigh), ("ankle", 0.045, 0.23, shin))
        arm_chain = (
            ("shoulder", 0.098, 0.0, 0.0),
            ("elbow", 0.124, 0.165, arm),
            ("wrist", 0.128, 0.14, arm + 0.35),
        )
        for down, chain in ((-0.51, leg_chain), (-0.795, arm_chain)):
            forwards = 0.0
            for name, across, length, angle in chain:
                down += length * cos(angle)
                forwards += length * sin(angle)
                joints[f"{side}_{name}"] = (sign * across * person.build, down, forwards)
    body = np.array([joints[name] for name in JOINTS])
    # Keeping the lower foot on the ground makes the body bob.
    body[:, 1] -= body[:, 1].max() + 0.04
    return body @ np.array([[-cos(heading), 0, sin(heading)], [0, 1, 0], [sin(heading), 0, cos(heading)]])
