"""Tracking scores and speeds, beside the motion-only trackers of the `trackers` package.

    python benchmarks/tracking.py MODEL DATA --demo runs/demo [--parts pets mot15 scene ...]

DATA holds pets09-s2l1, mot15 and market1501. The synthetic parts scene and loop take their models from the
work folder of `reidjax demo`. The parts video, site and hour run the one command from the default
weights. All but the first three are slow, and run only when named.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import reidjax
from reidjax.cli.tables import table
from reidjax.data.frames import cut_out
from reidjax.data.readers.layouts import read_dataset
from reidjax.data.synthetic.scene import write_scene
from reidjax.reid.people_page import Seen, write_people_page
from reidjax.tracking.cameras import open_cameras
from reidjax.tracking.footage.frames import Frame
from reidjax.tracking.footage.mot import MotRows, read_rows, write_rows
from reidjax.tracking.footage.video import recording
from reidjax.tracking.job import TrackingJob
from reidjax.tracking.scoring import score

# Defaults were chosen on the other five sequences, on PETS up to this frame, and on scenes 1 to 3.
HELD_OUT = ("ADL-Rundle-8", "ETH-Pedcross2", "KITTI-13", "TUD-Campus", "Venice-2")
PETS_HALF = 397
PEERS = ("SORTTracker", "ByteTrackTracker", "OCSORTTracker", "BoTSORTTracker", "CBIoUTracker")
SCORES = ("idf1", "hota", "mota")


def opened(folders):
    return open_cameras(folders, None, None, detector=False)


def one_at_a_time(camera, update, pictures):
    """Tracks as `update(picture, detections)` reports them. The clock includes reading the pictures."""
    import supervision

    rows = camera.detections
    runs = [rows.at(number + 1) for number in range(camera.footage.length)]
    given = [
        supervision.Detections(rows.boxes[run], None, rows.scores[run], np.zeros(len(rows.scores[run]), int))
        for run in runs
    ]
    start = time.perf_counter()
    shown = (frame.picture for frame in camera.footage.frames()) if pictures else [None] * len(runs)
    found = [update(picture, detections) for picture, detections in zip(shown, given, strict=True)]
    seconds = time.perf_counter() - start
    frames = np.repeat(1 + np.arange(len(found)), [len(each) for each in found])
    identities = np.concatenate([each.tracker_id for each in found if len(each)])
    tracks = MotRows(frames, identities, np.concatenate([each.xyxy for each in found]), np.ones(len(frames)))
    return tracks.take(identities >= 0), seconds


def contenders(cameras, model, scratch):
    """Each tracker's name, its tracks in each camera, and its seconds."""
    import trackers

    def peer(name, rate):
        tracker = getattr(trackers, name)(frame_rate=rate)
        return lambda _, detections: tracker.update(detections)

    def over_cameras(make, pictures=False):
        runs = [one_at_a_time(camera, make(camera.footage.frame_rate), pictures) for camera in cameras]
        return [tracks for tracks, _ in runs], sum(seconds for _, seconds in runs)

    for name in PEERS:
        yield name, *over_cameras(lambda rate, name=name: peer(name, rate))
    yield "Tracker, motion only", *over_cameras(lambda rate: reidjax.Tracker(None, rate).update)
    if cameras[0].footage.has_pictures:
        yield "Tracker", *over_cameras(lambda rate: reidjax.Tracker(model, rate).update, pictures=True)
    for name, online in (("track --online", True), ("track", False)):
        unscored = [replace(camera, truth=None) for camera in cameras]
        start = time.perf_counter()
        TrackingJob(unscored, scratch, link=False, online=online).run(model)
        seconds = time.perf_counter() - start
        yield name, [read_rows(scratch / f"{camera.name}.txt")[0] for camera in cameras], seconds


def compare(cameras, model, scratch, first_frames):
    rows, frames = [], sum(camera.footage.length for camera in cameras)
    for name, tracks, seconds in contenders(cameras, model, scratch):
        cells = []
        for first in first_frames:
            pairs = []
            for camera, found in zip(cameras, tracks, strict=True):
                truth, classes = camera.truth
                late = truth.frames >= first
                pairs.append(((truth.take(late), classes[late]), found.take(found.frames >= first)))
            scores = score(pairs)
            cells += [f"{scores[key]:.1f}" for key in SCORES]
        rows.append([name, *cells, f"{frames / seconds:,.0f}"])
    print(table(["", *[key.upper() for key in SCORES] * len(first_frames), "frames/s"], rows))


def pets(arguments, scratch):
    """PETS09-S2L1: all of it, then its second half."""
    cameras = opened([arguments.data / "pets09-s2l1"])
    compare(cameras, reidjax.load(arguments.model), scratch, [1, PETS_HALF + 1])


def mot15(arguments, scratch):
    """The held-out half of MOT15, without frames."""
    compare(opened([arguments.data / "mot15" / name for name in HELD_OUT]), None, scratch, [1])


def source_only(demo):
    return next(each for each in sorted((demo / "checkpoints").iterdir()) if not (each / "state").exists())


def scene(arguments, scratch):
    """A synthetic scene of 30 people in three cameras, scored with one number per person."""
    cameras, rows = opened(write_scene(scratch / "scene", people=30)), []
    for name, path in (("source only", source_only(arguments.demo)), ("adapted", arguments.demo)):
        linked = TrackingJob(cameras, scratch, link=True).run(reidjax.load(path))["linked"]
        rows.append([name, *(f"{linked[key]:.1f}" for key in SCORES), str(linked["people"])])
    print(table(["", *map(str.upper, SCORES), "people"], rows))


def command(*words):
    """Runs `reidjax` in a process of its own. Returns what it printed, and its peak memory in MB."""
    report = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    program = f"from reidjax.cli import main; assert main() == 0; {report}"
    printed = subprocess.check_output([sys.executable, "-c", program, *map(str, words)], text=True)
    text, _, peak = printed.strip().rpartition("\n")
    return text, int(peak) / 1000


def loop(arguments, scratch):
    """Track 150 people, adapt to the crops, and score on another scene's 50 people."""
    start, adapted = source_only(arguments.demo), scratch / "adapted"
    footage = write_scene(scratch / "footage", people=150, seed=100)
    print(command("track", start, *footage, "--out", scratch, "--crops")[0])
    settings = [f"--config.model.weights={start / 'model'}", "--config.target.rounds=5"]
    command("train", "--config=demo:tiny", "--target", scratch / "crops", "--workdir", adapted, *settings)
    cameras, crops, labels = opened(write_scene(scratch / "test", people=50, seed=101)), [], []
    for camera in cameras:
        truth = camera.truth[0]
        for frame in camera.footage.frames():
            if frame.number % 10 == 0:
                seen = truth.take(truth.at(frame.number))
                crops += [Image.fromarray(crop) for crop in cut_out(frame.picture, seen.boxes)]
                labels += [(person, camera.name) for person in seen.identities]
    people, names = np.array(labels).T
    rows = []
    for name, path in (("source only", start), ("adapted to the crops", adapted)):
        model = reidjax.load(path)
        features = model.embed(crops)
        found = reidjax.evaluate_retrieval(features, features, people, people, names, names)
        linked = TrackingJob(cameras, scratch, link=True).run(model)["linked"]
        rows.append([name, f"{found.map:.1f}", f"{found.rank1:.1f}", f"{linked['idf1']:.1f}"])
    print(table(["", "mAP", "rank-1", "IDF1"], rows))


def one_command(*words):
    """The summary of `reidjax track`, its seconds, and its peak memory in MB."""
    start = time.perf_counter()
    text, peak = command("track", *words, "--json")
    seconds, summary = time.perf_counter() - start, json.loads(text)
    if "adaptation" in summary:
        print(f"The model is {summary['adaptation']}.")
    return summary, seconds, peak


def video(arguments, scratch):
    """PETS09-S2L1 as an MP4, with no model and no detections."""
    [camera] = opened([arguments.data / "pets09-s2l1"])
    last, (truth, _) = round(arguments.share * camera.footage.length), camera.truth
    with recording(scratch / "pets.mp4", camera.footage.frame_rate) as add:
        for frame in camera.footage.frames(range(last + 1)):
            add(frame)
    truth = truth.take(truth.frames <= last)
    write_rows(scratch / "truth.txt", truth)
    summary, seconds, peak = one_command(
        scratch / "pets.mp4", "--truth", scratch / "truth.txt", "--out", scratch / "out"
    )
    cells = [f"{summary['cameras']['pets'][key]:.1f}" for key in SCORES]
    cells += [f"{summary['people']} of {len(set(truth.identities))}", f"{seconds:.0f}"]
    cells += [f"{seconds * camera.footage.frame_rate / last:.2f}", f"{peak:.0f}"]
    print(table([*map(str.upper, SCORES), "people", "seconds", "× its length", "peak MB"], [cells]))


def site(arguments, scratch):
    """The three-camera scene, given only its detections."""
    people = round(30 * arguments.share)
    summary, seconds, peak = one_command(
        *write_scene(scratch / "scene", people=people), "--out", scratch / "out"
    )
    cells = [f"{summary['linked'][key]:.1f}" for key in SCORES]
    cells += [f"{summary['people']} of {people}", f"{seconds:.0f}", f"{peak:.0f}"]
    print(table([*map(str.upper, SCORES), "people", "seconds", "peak MB"], [cells]))


def hour(arguments, scratch):
    """Peak memory on a synthetic camera's minute, repeated, at 5 frames a second."""
    [camera] = opened(write_scene(scratch / "scene", people=10)[:1])
    pictures, rows = [frame.picture for frame in camera.footage.frames()][:300], []
    minute, minutes = camera.detections.take(camera.detections.frames <= 300), round(60 * arguments.share)
    footage, found = scratch / "video.mp4", scratch / "found.txt"
    with recording(footage, 5) as add:
        for index in range(300 * minutes):
            add(Frame(index + 1, index / 5, pictures[index % len(pictures)]))
    repeated = minute.take(np.tile(np.arange(len(minute.frames)), minutes))
    write_rows(found, repeated._replace(frames=(minute.frames + 300 * np.arange(minutes)[:, None]).ravel()))
    for name, model in (("MODEL", [arguments.model]), ("none", [])):
        summary, seconds, peak = one_command(*model, footage, "--detections", found, "--out", scratch / name)
        counts = [minutes, summary["cameras"]["video"]["boxes"], summary["tracklets"], seconds, peak]
        rows.append([name, *(f"{count:,.0f}" for count in counts)])
    print(table(["model", "minutes", "boxes", "tracklets", "seconds", "peak MB"], rows))


def page(arguments, scratch):
    """people.html with 2,000 people in four tracklets each, and Chromium's time to start and draw it."""
    crops = read_dataset(arguments.data / "market1501").gallery.paths
    starts = np.random.default_rng(0).uniform(0, 3600, 8000)
    seen = [
        Seen(1 + row // 4, f"camera{row % 3}", crops[row], "", (start, start + 20))
        for row, start in enumerate(starts)
    ]
    times = [time.perf_counter()]
    write_people_page(file := scratch / "people.html", {}, seen)
    times.append(time.perf_counter())
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags = [
        *flags.split(),
        "disable-component-update",
        "disable-sync",
        f"user-data-dir={scratch / 'browser'}",
        f"screenshot={scratch / 'a.png'}",
    ]
    flags += ["no-sandbox"] * (os.geteuid() == 0)
    browser = shutil.which("chromium") or sys.exit("This part needs chromium on the PATH.")
    subprocess.run(
        [browser, *(f"--{flag}" for flag in flags), file.as_uri()], check=True, capture_output=True
    )
    assert np.asarray(Image.open(scratch / "a.png")).std() > 0
    seconds = [f"{each:.1f}" for each in np.diff([*times, time.perf_counter()])]
    print(table(["MB", "seconds to write", "to open"], [[f"{file.stat().st_size / 1e6:.0f}", *seconds]]))


def main() -> None:
    parts = {part.__name__: part for part in (pets, mot15, scene, loop, video, site, hour, page)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--demo", type=Path, default=Path("runs/demo"))
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:3])
    parser.add_argument("--share", type=float, default=1, help="of the footage in video, site and hour")
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(f"\n{parts[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments, Path(scratch))


if __name__ == "__main__":
    main()
