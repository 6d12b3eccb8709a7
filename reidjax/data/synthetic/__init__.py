"""Synthetic pedestrians, drawn from a seed and seen by the cameras of three domains."""

from reidjax.data.synthetic.cameras import CAMERAS, CameraStyle, Domain
from reidjax.data.synthetic.crops import render_crop
from reidjax.data.synthetic.dataset import write_dataset
from reidjax.data.synthetic.figure import draw_person
from reidjax.data.synthetic.keypoints import write_keypoint_set
from reidjax.data.synthetic.people import Person, sample_person
from reidjax.data.synthetic.walk import JOINTS, walking_joints

__all__ = [
    "CAMERAS",
    "JOINTS",
    "CameraStyle",
    "Domain",
    "Person",
    "draw_person",
    "render_crop",
    "sample_person",
    "walking_joints",
    "write_dataset",
    "write_keypoint_set",
]
