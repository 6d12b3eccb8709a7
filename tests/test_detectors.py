"""The detectors, the frames that they see, and the detections that are saved."""

import json
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from reidjax.backbones import pretrained
from reidjax.errors import UserError
from reidjax.files import read_json
from reidjax.nn.precision import Policy
from reidjax.tracking.boxes import Detections, overlaps
from reidjax.tracking.cameras import Camera
from reidjax.tracking.detectors import Detection, detr, detr_network
from reidjax.tracking.detectors.protocol import DUPLICATE, without_duplicates
from reidjax.tracking.following import follow
from reidjax.tracking.footage.frames import BrokenOff, Frame
from reidjax.tracking.footage.mot import read_rows, write_rows
from reidjax.tracking.joining import filled

FIXTURES = Path(__file__).parent / "fixtures/detr"
DETR = FIXTURES / "transformers_detr"


def detector(name, min_score=0.5):
    return Detection(str(name), Path("unused"), min_score, "float32").detector


def test_detr_matches_transformers():
    expected = np.load(FIXTURES / "expected.npz")
    config = read_json(DETR / "config.json")
    network, params = detr_network.from_tensors(pretrained.read_tensors(DETR), config, Policy())
    mean, std = pretrained.normalisation(DETR, config)
    logits, boxes = jax.jit(network.apply)({"params": params}, (expected["images"] / 255 - mean) / std)
    np.testing.assert_allclose(logits, expected["logits"], atol=1e-3)
    np.testing.assert_allclose(boxes, expected["shares"], atol=1e-4)
    network, params = detr_network.from_tensors(
        pretrained.read_tensors(DETR), config, Policy("bfloat16", "gpu")
    )
    coarse = jax.jit(network.apply)({"params": params}, (expected["images"] / 255 - mean) / std)[1]
    np.testing.assert_allclose(coarse, expected["shares"], atol=0.02)


def test_a_detr_folder_gives_transformers_people_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(detr, "without_duplicates", lambda found: found)
    expected, detect = np.load(FIXTURES / "expected.npz"), detector(DETR, min_score=0.3)
    people = (expected["labels"] == 1) & (expected["scores"] >= 0.3)
    assert 0 < people.sum() < people.size
    for index, found in enumerate(detect(list(expected["images"]))):
        np.testing.assert_allclose(found.boxes, expected["boxes"][index, people[index]], atol=0.01)
        np.testing.assert_allclose(found.scores, expected["scores"][index, people[index]], atol=1e-3)
    detect.sides = 480, 800, 1333
    sizes = [detect.size(*size) for size in ((576, 768), (240, 320), (2160, 3840), (1600, 1200))]
    assert sizes == [(576, 768), (480, 640), (750, 1333), (1067, 800)]


def test_other_models_go_to_transformers_and_pickles_nowhere(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    folder, config = shutil.copytree(DETR, tmp_path / "model"), read_json(DETR / "config.json")
    assert detector(folder).identity == detector(DETR).identity != detector(DETR, min_score=0.1).identity
    (folder / "config.json").write_text(json.dumps(config | {"id2label": {"0": "person", "1": "dog"}}))
    assert detector(folder).identity != detector(DETR).identity
    for change in ({"model_type": "conditional_detr"}, {"dilation": True}):
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(UserError, match=r'pip install ".\[detector\]"'):
            detector(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickles"):
        detector(folder)


def test_suppression_drops_just_the_boxes_that_a_better_one_covers():
    rng = np.random.default_rng(0)
    found = Detections(np.tile(rng.uniform(0, 30, (60, 2)), 2) + np.array([0, 0, 30, 60]), rng.random(60))
    kept = without_duplicates(found)
    covered = (overlaps(found.boxes, kept.boxes) > DUPLICATE) & (found.scores[:, None] < kept.scores)
    assert 1 < len(kept.scores) < 60
    np.testing.assert_array_equal(covered.any(axis=1), ~np.isin(found.scores, kept.scores))


def export(path, outputs, batch=1, sizes=False, **metadata):
    """A graph for images 64 high and 96 wide, with constant outputs."""
    inputs = [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [batch, 3, 64, 96])]
    if sizes:
        inputs.append(helper.make_tensor_value_info("orig_target_sizes", onnx.TensorProto.INT64, [batch, 2]))
    tensors = {name: numpy_helper.from_array(np.float32([each] * batch)) for name, each in outputs.items()}
    nodes = [helper.make_node("Constant", [], [name], value=each) for name, each in tensors.items()]
    results = [
        helper.make_tensor_value_info(name, each.data_type, each.dims) for name, each in tensors.items()
    ]
    graph = helper.make_graph(nodes, "detector", inputs, results)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def padded(rows, count=30):
    return np.pad(np.array(rows, float), ((0, count - len(rows)), (0, 0)))


# In a picture of 128 by 128, the person is at (32, 16, 64, 112), and a dog in the corner. Letterboxing
# halves the picture and moves it right by 16.
NAMES = "{0: 'dog', 1: 'person'}"
BY_ANCHOR = padded([[40, 32, 16, 48, 0, 0.9], [41, 32, 16, 48, 0, 0.8], [20, 4, 8, 8, 0.9, 0.4]]).T
END_TO_END = padded([[32, 8, 48, 56, 0.9, 1], [16, 0, 24, 8, 0.9, 0]])
IN_SHARES = padded([[0.375, 0.5, 0.25, 0.75, 0.9, 1], [0.1, 0.1, 0.1, 0.1, 0.9, 0]])
GREY, WHITE = [114 / 255] * 3, [1] * 3


@pytest.mark.parametrize(
    ("outputs", "options", "corner"),
    [
        ({"output0": BY_ANCHOR}, {"names": NAMES}, GREY),
        ({"output0": END_TO_END}, {"names": NAMES, "batch": 2}, GREY),
        ({"output0": IN_SHARES}, {"names": NAMES}, WHITE),
        (
            {"labels": [0, 16], "boxes": [[24, 8, 48, 56], [0, 0, 9, 9]], "scores": [0.9, 0.9]},
            {"sizes": True},
            WHITE,
        ),
        (
            {"dets": IN_SHARES[:2, :4], "labels": [[-9, np.log(9), -9], [-9, -9, 3]]},
            {},
            [2.2489, 2.4286, 2.64],
        ),
    ],
)
def test_each_onnx_convention(outputs, options, corner, tmp_path):
    detect, fed = detector(export(tmp_path / "detector.onnx", outputs, **options)), {}
    run = detect._session.run
    detect._session.run = lambda names, inputs: fed.update(inputs) or run(names, inputs)
    found = detect([np.full((128, 128, 3), 255, np.uint8)] * 3)
    np.testing.assert_allclose([each.boxes for each in found], [[[32, 16, 64, 112]]] * 3, atol=1e-4)
    np.testing.assert_allclose([each.scores for each in found], [[0.9]] * 3, atol=1e-6)
    np.testing.assert_allclose(fed["images"][0, :, 0, 0], corner, atol=1e-4)
    assert "orig_target_sizes" not in fed or fed["orig_target_sizes"].tolist() == [[96, 64]]


@pytest.mark.parametrize(
    ("output", "metadata", "cause"),
    [
        (END_TO_END[:6], {}, "several ways"),
        (np.zeros((300, 85)), {}, r"\(n, 300, 85\)"),
        (BY_ANCHOR.T, {}, "no classes"),
        (BY_ANCHOR / 100, {}, "from 0 to 1"),
        (END_TO_END, {"description": "Ultralytics RT-DETR model"}, "in pixels"),
        (END_TO_END, {"names": "{0: 'cat', 1: 'dog'}"}, "no class 'person'"),
    ],
)
def test_an_ambiguous_onnx_output_is_refused(output, metadata, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        detector(export(tmp_path / "detector.onnx", {"output0": output}, **metadata))


def test_a_damaged_onnx_file_is_refused(tmp_path):
    (tmp_path / "detector.onnx").write_text("<html>")
    with pytest.raises(UserError, match="Cannot run"):
        detector(tmp_path / "detector.onnx")


@dataclass
class Walk:
    """Footage of a bright block that moves right. From frame `changes` on, it is another recording."""

    length: int = 50
    changes: int = 1000
    breaks: int = 0
    frame_rate, has_pictures, damaged = 25.0, True, {}

    def frames(self):
        for number in range(1, self.length + 1):
            if number == self.breaks:
                raise BrokenOff("cut")
            picture = np.full((80, 120, 3), number >= self.changes, np.uint8)
            picture[10:70, number : number + 30] = 255
            yield Frame(number, (number - 1) / self.frame_rate, picture)


@dataclass
class BrightBlock:
    identity: str = "first"
    fails_after: int = 1000
    seen: list = field(default_factory=list)
    batch = 2

    def __call__(self, pictures):
        if len(self.seen) >= self.fails_after:
            raise KeyboardInterrupt
        lefts = [int(picture[40, :, 0].argmax()) for picture in pictures]
        self.seen += lefts
        return [Detections(np.array([[x + 1 / 3, 10, x + 30, 70]]), np.array([0.8])) for x in lefts]


class Blind:
    size = 8, 4

    def embed(self, crops):
        return np.full((len(crops), 4), 0.5, np.float32)


@pytest.fixture
def tracked(tmp_path):
    """Follows a walk. Returns the frames that had to be detected, the tracks, and the pass."""

    def run(footage=None, rate=None, given=None, **settings):
        detection = Detection(None, tmp_path, 0.5, "auto", rate)
        detection.detector = BrightBlock(**settings)
        rows = read_rows(given)[0] if given else None
        rows = rows and rows.take(rows.scores > 0)
        followed = follow(
            Camera("door", footage or Walk(), rows, None, [], (), given), Blind(), detection, 0.5
        )
        return detection.detector.seen, filled(followed.recorder.joined().rows, 25), followed

    return run


def test_a_few_frames_give_a_track_in_every_frame(tracked, tmp_path):
    seen, tracks, followed = tracked()
    assert seen == [1, 9, 18, 26, 34, 43, 50] and followed.frames == 50 and not followed.warnings
    assert tracks.frames.tolist() == list(range(1, 51)) and set(tracks.identities) == {1}
    np.testing.assert_allclose(tracks.boxes[:, 2], tracks.frames + 30, atol=0.05)
    np.testing.assert_equal(tracked(given=tmp_path / "door.txt")[:2], ([], tracks))
    write_rows(tmp_path / "tracks.txt", tracks)
    np.testing.assert_array_equal(tracked(given=tmp_path / "tracks.txt")[1].scores, tracks.scores)
    assert tracked(rate=25)[0] == list(range(2, 51)) and tracked(rate=np.inf)[0] == []
    with pytest.raises(UserError, match="above 0"):
        tracked(rate=0)


def test_footage_that_breaks_off_is_detected_to_its_last_frame(tracked):
    seen, _, followed = tracked(Walk(breaks=40))
    assert seen[-1] == followed.last == 39 and "breaks off after frame 39" in followed.warnings[0]


def test_a_run_goes_on_from_wherever_it_was_stopped(tracked, tmp_path):
    path = tmp_path / "door.txt"
    early, _, followed = tracked(fails_after=4)
    assert isinstance(followed.stopped_by, KeyboardInterrupt) and len(early) == 4
    assert "end at frame 26 of 50" in tracked(given=path)[2].warnings[0]
    late, tracks, _ = tracked()
    whole = path.read_bytes()
    assert early + late == [1, 9, 18, 26, 34, 43, 50] and tracked()[0] == []
    for length in range(20, len(whole), 53):
        path.write_bytes(whole[:length])
        seen, again, _ = tracked()
        saved = len(re.findall(rb"# frame .*\n", whole[:length]))
        assert path.read_bytes() == whole and seen == (early + late)[saved:]
        np.testing.assert_equal(again, tracks)


def test_saved_detections_serve_only_the_same_pictures_and_detector(tracked, tmp_path):
    every = tracked()[0]
    assert tracked(Walk(changes=30))[0] == [34, 43, 50]
    assert tracked(Walk(changes=30), identity="second")[0] == every
    path = tmp_path / "door.txt"
    for theirs in (b"1,-1,1.00,1.00,9.00,9.00,0.900,-1,-1,-1\n", path.read_bytes() + b"# checked\n"):
        path.write_bytes(theirs)
        assert "in use" in str(tracked()[2].stopped_by) and path.read_bytes() == theirs
