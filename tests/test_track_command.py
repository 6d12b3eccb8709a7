"""`reidjax track`, from footage to files."""

import csv
import json
import shutil
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import trackeval
from PIL import Image

import reidjax
from reidjax.data.synthetic.scene import write_scene
from reidjax.tracking.cameras import open_cameras
from reidjax.tracking.detectors import Detection
from reidjax.tracking.footage.mot import read_rows, write_rows
from reidjax.tracking.footage.video import Video
from reidjax.tracking.job import TrackingJob
from reidjax.tracking.scoring import score

ROWS = "1,-1,10.5,20,30,60,0.9,-1,-1,-1\n2,-1,12.5,20,30,60,0.8,-1,-1,-1\n"


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene"), people=4, seed=1, frame_rate=4)


@pytest.fixture
def track(command, trained, tmp_path):
    def run(*words, status=0):
        return command("track", trained, *words, "--out", tmp_path / "out", status=status)

    return run


def write_walk(path, times, rotation=0):
    """A video of a bright block that moves right, and its detections. Returns the words that name both."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"g": "1"}, time_base=Fraction(1, 1000))
        stream.height, stream.width = (240, 96) if rotation % 180 else (96, 240)
        stream.set_display_rotation(rotation)
        for time in times:
            picture = np.zeros((96, 240, 3), np.uint8)
            picture[10:70, int(40 * time) :][:, :30] = 255
            frame = av.VideoFrame.from_ndarray(np.rot90(picture, -rotation // 90).copy())
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    rows = (f"{number},-1,{int(40 * time)},10,30,60,0.999\n" for number, time in enumerate(times, 1))
    path.with_suffix(".txt").write_text("".join(rows))
    return path, "--detections", path.with_suffix(".txt")


def test_three_cameras_give_tracks_scores_and_crops(scene, track, tmp_path):
    summary = json.loads(track(*scene, "--crops", "--json", "--link-threshold=0.2").out)
    assert min(facts["mota"] for facts in summary["cameras"].values()) > 70
    assert 0 < summary["linked"]["idf1"] <= max(facts["idf1"] for facts in summary["cameras"].values())
    assert summary["linked"]["people"] < sum(facts["people"] for facts in summary["cameras"].values())
    with open(tmp_path / "out/crops/manifest.csv", newline="") as file:
        manifest = list(csv.DictReader(file))
    assert len(manifest) == summary["crops"] == len(list((tmp_path / "out/crops").rglob("*.jpg")))
    assert {row["camera"] for row in manifest} == {"camera1", "camera2", "camera3"}
    assert len({(row["camera"], row["tracklet"]) for row in manifest}) == len(
        {r["tracklet"] for r in manifest}
    )
    assert all((tmp_path / "out/crops" / row["path"]).is_file() for row in manifest)
    for row in manifest:
        assert float(row["time"]) == (int(row["path"].split("/f")[1][:6]) - 1) / 4
    assert "exists already" in track(scene[0], "--crops", status=2).err


def test_online_rows_are_what_the_tracker_says_frame_by_frame(scene, track, trained, tmp_path):
    track(scene[0], "--online", "--precision=float32")
    [camera] = open_cameras(scene[:1], None, None, detector=False)
    tracker, found, identities = reidjax.Tracker(reidjax.load(trained, "float32"), 4), camera.detections, []
    for frame in camera.footage.frames():
        _, _, boxes, scores = found.take(found.at(frame.number))
        identities += [each for each in tracker.update(frame.picture, boxes, scores) if each > 0]
    assert read_rows(tmp_path / "out/camera1.txt")[0].identities.tolist() == identities


def test_scores_equal_those_of_trackevals_own_reader(scene, tmp_path):
    truth, rng = np.loadtxt(scene[0] / "gt/gt.txt", delimiter=","), np.random.default_rng(0)
    truth[truth[:, 1] == 1, 7], truth[truth[:, 1] == 2, 6] = 7, 0
    (tmp_path / "one/gt").mkdir(parents=True)
    np.savetxt(tmp_path / "one/gt/gt.txt", truth, "%g", ",")
    rows = read_rows(scene[0] / "gt/gt.txt")[0]
    rows = rows._replace(identities=rows.identities + 10 * (rows.frames // 30))
    write_rows(
        tmp_path / "ours/data/one.txt", rows._replace(boxes=rows.boxes + rng.normal(0, 5, rows.boxes.shape))
    )
    folders = {"GT_FOLDER": str(tmp_path), "TRACKERS_FOLDER": str(tmp_path), "TRACKERS_TO_EVAL": ["ours"]}
    dataset = trackeval.datasets.MotChallenge2DBox(
        folders | {"SKIP_SPLIT_FOL": True, "SEQ_INFO": {"one": 200}}
    )
    data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("ours", "one"), "pedestrian")
    ours = score([(read_rows(tmp_path / "one/gt/gt.txt"), read_rows(tmp_path / "ours/data/one.txt")[0])])
    for name, metric in (("HOTA", "HOTA"), ("IDF1", "Identity"), ("MOTA", "CLEAR")):
        expected = getattr(trackeval.metrics, metric)().eval_sequence(data)[name]
        assert 0 != ours[name.lower()] == pytest.approx(100 * np.mean(expected))


def test_cameras_that_disagree_on_numbers_lose_only_when_numbers_are_shared(scene):
    truth = read_rows(scene[0] / "gt/gt.txt")
    cameras = [(truth, truth[0]), (truth, truth[0]._replace(identities=truth[0].identities + 10))]
    assert score(cameras)["idf1"] == 100
    assert score(cameras, shared_identities=True)["idf1"] == 50


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_phones_video_is_turned_upright(rotation, track, tmp_path):
    track(*write_walk(tmp_path / "=phone.mp4", np.arange(12) / 10, rotation), "--crops")
    crops = [np.asarray(Image.open(path)) for path in (tmp_path / "out/crops/=phone").iterdir()]
    assert len(crops) > 1
    assert all(crop.shape == (60, 30, 3) and crop.mean() > 240 for crop in crops)


def test_a_variable_frame_rate_keeps_the_track_and_the_annotated_videos_times(track, tmp_path):
    times = np.cumsum([0, *[0.02] * 10, 0.9, 0.02, 0.02, 1.0, 0.5, 0.03, 0.03])
    printed = track(*write_walk(tmp_path / "walk.mp4", times), "--online", "--video")
    assert printed.err == ""
    assert read_rows(tmp_path / "out/walk.txt")[0].identities.tolist() == [1] * len(times)
    annotated = list(Video(tmp_path / "out/walk.tracks.mp4").frames())
    np.testing.assert_allclose([frame.time for frame in annotated], times, atol=1e-3)
    assert all(np.ptp(frame.picture, axis=2).max() > 100 for frame in annotated)


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_a_video_that_breaks_off_keeps_its_tracks_and_says_where(suffix, track, tmp_path):
    words = write_walk(tmp_path / f"walk.{suffix}", np.arange(40) / 10)
    assert track(*words).err == ""
    words[0].write_bytes(words[0].read_bytes()[: words[0].stat().st_size * 2 // 3])
    printed = track(*words, "--video")
    frames = read_rows(tmp_path / "out/walk.txt")[0].frames
    assert 10 < len(frames) < 35
    assert f"frame {frames[-1]}, at {(frames[-1] - 1) / 10:.1f} s" in printed.err


def test_a_folder_with_a_broken_or_missing_frame(scene, track, tmp_path):
    folder = shutil.copytree(scene[0], tmp_path / "hall")
    (folder / "img1/000060.jpg").write_bytes(b"")
    (folder / "img1/000070.jpg").unlink()
    printed = track(folder, "--json")
    assert "000060.jpg" in printed.err and "skipped 1 frames that have no image" in printed.err
    facts = json.loads(printed.out)["cameras"]["hall"]
    assert facts["frames"] == len(list((scene[0] / "img1").iterdir())) and facts["mota"] > 70
    shutil.rmtree(folder / "img1")
    assert "only motion" in track(folder).err
    assert "--crops needs" in track(folder, "--crops", status=2).err


@pytest.mark.parametrize("rows", ["", "3,-1,900,10,30,60,1\n4,-1,10,10,0,60,1\n", "3,-1,10,10,30,60,1\n"])
def test_a_camera_that_sees_nobody(rows, track, tmp_path):
    empty, busy = (write_walk(tmp_path / f"{name}.mp4", np.arange(12) / 10) for name in ("empty", "busy"))
    empty[2].write_text(rows)
    printed = track(
        empty[0], busy[0], "--detections", empty[2], busy[2], "--truth", busy[2], busy[2], "--json"
    )
    assert (tmp_path / "out/empty.txt").read_text() == ""
    assert json.loads(printed.out)["linked"]["people"] == 1
    assert ("skipped 2 boxes" in printed.err) == ("900" in rows)


def test_a_detector_is_given_each_picture(trained, tmp_path):
    def bright_block(picture):
        rows, columns = np.nonzero(picture[..., 0] > 128)
        return np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], float), np.ones(1)

    video, _, expected = write_walk(tmp_path / "walk.mp4", np.arange(12) / 10)
    job = TrackingJob(
        open_cameras([video], None, None, detector=True), tmp_path / "out", link=False, online=True
    )
    detection = Detection(None, tmp_path / "out/detections", 0.5, "auto", rate=10)
    detection.detector = lambda pictures: list(map(bright_block, pictures))
    detection.detector.identity, detection.detector.batch = "block", 5
    job.run(reidjax.load(trained), detection)
    np.testing.assert_array_equal(read_rows(tmp_path / "out/walk.txt")[0].boxes, read_rows(expected)[0].boxes)


def test_mistakes_are_refused_before_any_work(track, command, trained, tmp_path):
    video, option, detections = write_walk(tmp_path / "walk.mp4", [0, 0.1])
    assert "does not exist" in track(tmp_path / "other.mp4", status=2).err
    assert "one file for each" in track(video, option, detections, detections, status=2).err
    assert "same name" in track(video, video, option, detections, detections, status=2).err
    assert (
        "overwrite" in command("track", trained, video, option, detections, "--out", tmp_path, status=2).err
    )
    video.write_text("no video")
    assert "Cannot open" in track(video, option, detections, status=2).err
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_is_named(track, tmp_path, monkeypatch):
    words = write_walk(tmp_path / "walk.mp4", [0, 0.1])
    monkeypatch.setitem(sys.modules, "trackeval", None)
    assert 'pip install ".[scoring]"' in track(*words, "--truth", words[2]).err
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install ".[video]"' in track(*words, status=2).err


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ROWS.replace("\n", "\r\n\r\n"),
        ROWS.replace(",", " "),
        ROWS.replace(",", ";").replace(".", ","),
        "Camera 1\nframe,id,left,top,width,height,score\n,,,\n" + ROWS,
        "".join(reversed(ROWS.splitlines(keepends=True))),
    ],
)
def test_detections_as_people_save_them(text, tmp_path):
    (tmp_path / "det.txt").write_bytes(text.encode())
    rows, _ = read_rows(tmp_path / "det.txt")
    assert rows.boxes.tolist() == [[10.5, 20, 40.5, 80], [12.5, 20, 42.5, 80]]
    assert rows.scores.tolist() == [0.9, 0.8]


@pytest.mark.parametrize("line", ["0,-1,1,1,9,9,1", "1e12,-1,1,1,9,9,1", "3,-1,1,1", "3,-1,one,1,9,9,1"])
def test_a_bad_row_is_named(line, tmp_path):
    (tmp_path / "det.txt").write_text(ROWS + line)
    with pytest.raises(reidjax.UserError, match="Line 3"):
        read_rows(tmp_path / "det.txt")


def test_a_damaged_frame_costs_only_itself(track, tmp_path):
    words = write_walk(tmp_path / "walk.mp4", np.arange(30) / 10)
    with av.open(words[0]) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux(video=0)][10]
    content = bytearray(words[0].read_bytes())
    content[start : start + size] = b"\xff" * size
    words[0].write_bytes(content)
    assert "skipped 1 damaged frames" in track(*words).err
    rows = read_rows(tmp_path / "out/walk.txt")[0]
    assert list(rows.frames) == list(range(1, 31)) and list(rows.frames[rows.scores == 0]) == [11]
    [camera] = open_cameras([words[0]], [tmp_path / "out/walk.txt"], None, False)
    assert len(camera.detections.frames) == 29


def test_slow_footage_keeps_its_people(track, tmp_path):
    words = write_walk(tmp_path / "walk.mp4", np.arange(6) / 2)
    words[2].write_text("".join(f"{frame},-1,{2 * frame},10,30,60,0.8\n" for frame in range(1, 7)))
    assert json.loads(track(*words, "--json").out)["cameras"]["walk"]["boxes"] == 6


def test_an_unknown_class_is_a_pedestrian_and_a_damaged_first_row_no_heading(tmp_path):
    (tmp_path / "gt.txt").write_text("1,1,10,20,30,60,1,-1,-1\n1,2,10,20,30,60,1,7,1\n")
    assert list(read_rows(tmp_path / "gt.txt")[1]) == [1, 7]
    (tmp_path / "det.txt").write_text(ROWS.replace("10.5", "1O.5"))
    with pytest.raises(reidjax.UserError, match="Line 1"):
        read_rows(tmp_path / "det.txt")
