"""Train, adapt and score on synthetic people, then track some of them through three cameras."""

import argparse
import shutil
from collections.abc import Mapping
from pathlib import Path

from reidjax.cli.train import train_and_report
from reidjax.errors import UserError

CONFIG = "demo:tiny"
TRAIN_PEOPLE, TEST_PEOPLE = 200, 100
SHOWN_QUERIES, SHOWN_MATCHES = 6, 8
PASSERS_BY, FRAME_RATE = 6, 3
SIGNATURE = "Synthetic people, drawn by reidjax demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", metavar="DIR", default="runs/demo", help="default: runs/demo")
    parser.set_defaults(overrides={})


def run(arguments: argparse.Namespace) -> None:
    from reidjax import files, progress
    from reidjax.data.argument import DataArgument
    from reidjax.data.synthetic import write_dataset

    workdir = Path(arguments.workdir).expanduser()
    _claim(workdir, arguments.overrides)
    source, target = workdir / "data" / "source", workdir / "data" / "target"
    for folder in (source, target):
        if not folder.exists():
            progress.say(f"drawing people into {folder}")
            with files.new_folder(folder) as partial:
                if folder is source:
                    write_dataset(partial, "source", train_people=TRAIN_PEOPLE, test_people=0)
                else:
                    write_dataset(partial, "target", train_people=TRAIN_PEOPLE, test_people=TEST_PEOPLE)
    train_and_report(CONFIG, arguments.overrides, DataArgument(source), DataArgument(target), str(workdir))
    _draw_matches(workdir, target)
    _track(workdir)


def _claim(workdir: Path, overrides: Mapping[str, str]) -> None:
    """Refuses, before anything is drawn, a folder in which others' files have the demo's names."""
    from PIL import Image

    from reidjax import files
    from reidjax.config import get_config, resolve
    from reidjax.tracking.answers import Answers
    from reidjax.training.workdir import Workdir

    _, _, settings, chosen = resolve(get_config(CONFIG, overrides))
    folder = Workdir(workdir, settings, chosen)
    Answers(workdir).check()
    data, note = workdir / "data", workdir / "data" / "README.txt"
    if not files.is_unused(data) and not (note.is_file() and note.read_bytes() == SIGNATURE.encode()):
        # Earlier versions signed nothing. Their runs have these settings, and resume on their own data only.
        if folder.checkpoints.exists() or folder.model.exists():
            return
        raise UserError(f"{data} is in use: it is not from `reidjax demo`. Choose another --workdir.")
    files.check_replaceable(
        workdir / "matches.png", "a picture", lambda file: Image.open(file).info["Comment"] == SIGNATURE
    )
    files.write_bytes(note, SIGNATURE.encode())


def _track(workdir: Path) -> None:
    from reidjax import files, progress
    from reidjax.data.synthetic.scene import write_scene
    from reidjax.reid.model import load
    from reidjax.tracking.cameras import open_cameras
    from reidjax.tracking.job import TrackingJob

    footage = workdir / "data" / "footage"
    if not footage.exists():
        progress.say(f"filming {PASSERS_BY} people into {footage}")
        with files.new_folder(footage) as partial:
            for camera in write_scene(partial, people=PASSERS_BY, frame_rate=FRAME_RATE):
                # Scoring would need an extra.
                shutil.rmtree(camera / "gt")
    summary = TrackingJob(open_cameras([str(footage)], None, None, detector=False), workdir).run(
        load(workdir)
    )
    print(
        f"{PASSERS_BY} people walked past three cameras, and tracking counts {summary['people']}. "
        f"Who was where and when is in {workdir / 'people.html'}"
    )


def _draw_matches(workdir: Path, target: Path) -> None:
    import numpy as np
    from PIL.PngImagePlugin import PngInfo

    from reidjax import files
    from reidjax.data.readers.layouts import read_dataset
    from reidjax.reid.match_sheet import ranked_matches
    from reidjax.reid.model import load
    from reidjax.retrieval.breakdown import ranked_gallery
    from reidjax.retrieval.ranking import Ranking
    from reidjax.retrieval.scores import Protocol

    dataset = read_dataset(target)
    query = dataset.query.take(np.linspace(0, len(dataset.query) - 1, SHOWN_QUERIES).astype(int))
    gallery = dataset.gallery
    assert query.people is not None and gallery.people is not None
    protocol = Protocol(query.people, gallery.people, query.cameras, gallery.cameras)
    # Of all checkpoints, only those at the end of a stage have no state.
    ends = [
        each for each in sorted(workdir.glob("checkpoints/" + "[0-9]" * 8)) if not (each / "state").exists()
    ]
    titles = list(files.read_json(workdir / "metrics.json")["scores"])[-len(ends) :]
    panels = {}
    for title, model in zip(titles, map(load, ends), strict=True):
        ranking = Ranking(model.embed(query.paths), model.embed(gallery.paths), rerank=False)
        rows = []
        for index, path in enumerate(query.paths):
            images, right = (each[:SHOWN_MATCHES] for each in ranked_gallery(ranking, protocol, index))
            rows.append((str(path), list(zip(map(str, gallery.take(images).paths), right, strict=True))))
        panels[title] = rows
    signed = PngInfo()
    signed.add_text("Comment", SIGNATURE)
    with files.writing(workdir / "matches.png") as file:
        ranked_matches(panels).save(file, "PNG", pnginfo=signed)
    print(f"Ranked matches before and after are in {workdir / 'matches.png'}")
