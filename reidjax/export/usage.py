"""The lines that use an ONNX file, in the tool that it is for."""

import json
import os
import shlex

from reidjax.export.inputs import INPUTS
from reidjax.export.onnx_file import Session, open_export
from reidjax.files import PathLike

# BoT-SORT's own defaults, since Ultralytics wants every key of a tracker's file.
_BOTSORT = {
    "tracker_type": "botsort",
    "track_high_thresh": 0.25,
    "track_low_thresh": 0.1,
    "new_track_thresh": 0.25,
    "track_buffer": 30,
    "match_thresh": 0.8,
    "fuse_score": True,
    "gmc_method": "sparseOptFlow",
    "proximity_thresh": 0.5,
    "appearance_thresh": 0.8,
}


def usage(out: PathLike) -> list[str]:
    """What the file takes, and then for a ReID model a blank line and the lines to copy."""
    session, _ = open_export(out)
    (height, width), tool = session.size, session.metadata.tool
    takes = f"It takes images {height} high and {width} wide: {INPUTS[tool].description}."
    path = str(out) if "://" in str(out) else os.path.abspath(out)
    return [takes, "", *_lines(path, session)] if session.embeds else [takes]


def _lines(path: str, session: Session) -> list[str]:
    tool, precision, _ = session.metadata
    if tool == "boxmot":
        return [
            "from boxmot import BotSort",
            f"tracker = BotSort(reid_weights={path!r})",
            "tracks = tracker.update(detections, frame)  # rows of x1, y1, x2, y2, score, class; BGR",
        ]
    if tool == "ultralytics":
        return [
            '# Save as reid.yaml, for YOLO(...).track(VIDEO, tracker="reid.yaml")',
            *_yaml(_BOTSORT | {"with_reid": True, "model": path}),
        ]
    if tool == "deepstream":
        settings = {
            "reidType": 2,
            "onnxFile": path,
            "batchSize": 100,
            "reidFeatureSize": session.output.shape[1],
            "inferDims": [3, *session.size],
            "networkMode": int(precision == "float16"),
            "inputOrder": 0,
            "colorFormat": 0,
            "offsets": [0.0, 0.0, 0.0],
            "netScaleFactor": 1.0,
            "keepAspc": 0,
        }
        return ["# In the NvDCF tracker's configuration", "ReID:", *(f"  {each}" for each in _yaml(settings))]
    return [f"reidjax embed {shlex.quote(path)} IMAGES --out FILE.npz"]


def _yaml(settings: dict[str, object]) -> list[str]:
    """A JSON value is a YAML value too, unless a character is escaped as two."""
    return [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
