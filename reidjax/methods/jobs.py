"""Reads a run's data, and gives it to the method's stages with the model that they start from."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from reidjax import parallel, progress
from reidjax.data.coco import Poses, read_poses
from reidjax.data.coco_layout import coco_files
from reidjax.data.domains import Target, load_source, load_target, thinning_remarks
from reidjax.data.layouts import read_dataset
from reidjax.data.poses import People, labelled_people, unlabelled_people
from reidjax.data.records import Dataset
from reidjax.errors import UserError
from reidjax.files import PathLike
from reidjax.inference.evaluation import Evaluation
from reidjax.inference.keypoint_evaluation import KeypointEvaluation
from reidjax.keypoints.skeletons import mirror_order, shared_joints
from reidjax.training.stage import Model, Stage
from reidjax.training.start import starting_keypoint_model, starting_model


class Named(NamedTuple):
    """A data set as the user named it, and what its subfolders are."""

    path: PathLike | None
    folders: str | None


class Job(NamedTuple):
    stages: list[Stage]
    model: Model
    data: Mapping[str, Target | People | None]
    test: Evaluation | KeypointEvaluation | None
    network: str
    """A few words for the log."""


def reid_job(method: ModuleType, config: Any, source: Named, target: Named) -> Job:
    source_set, target_set = _read_dataset("source", source), _read_dataset("target", target)
    if target_set and "target" in method.NEEDS and target_set.train.counts()["cameras"] < 2:
        _say("target", ["no cameras are known, so adaptation gains far less. See --target-folders"])
    model = starting_model(config)
    encoder, size = model.encoder, model.size
    labelled = load_source(source_set, size) if source_set else None
    unlabelled = load_target(target_set, size) if target_set and "target" in method.NEEDS else None
    test_set = target_set or source_set
    scored = test_set and (test_set.query.people is not None or test_set.gallery.people is not None)
    return Job(
        method.stages(config, encoder, labelled, unlabelled),
        model,
        {"source": labelled, "target": unlabelled},
        Evaluation(test_set, size) if test_set and scored else None,
        f"{encoder.architecture.backbone.depth} blocks at {size[0]}×{size[1]} in {encoder.arithmetic.dtype}",
    )


def keypoint_job(method: ModuleType, config: Any, source: Named, target: Named) -> Job:
    """The target may be a ReID set too, which has crops and no joints."""
    sets = {"source": _read_poses("source", source), "target": _read_poses("target", target)}
    taught = list(sets) if config.labels == "both" else [config.labels]
    for role in taught:
        if "train" not in sets[role]:
            raise UserError(
                f"`{config.method}` learns joints from --{role}, which needs COCO keypoint JSON to train on."
            )
    skeleton = sets[taught[0]]["train"]
    if not skeleton.joints:
        raise UserError(f"No category of {skeleton.file} lists `keypoints`. Export it as COCO Keypoints.")
    model = starting_keypoint_model(config, skeleton)
    data: dict[str, People | None] = dict.fromkeys(sets)
    for role, splits in sets.items():
        if role in taught:
            data[role] = labelled_people(splits["train"], model.joints, model.size, role)
            shared = shared_joints(model.joints, splits["train"].joints, splits["train"].file)
            if lacking := [joint for place, joint in enumerate(model.joints) if place not in shared]:
                _say(role, [f"has no joints called {lacking}"])
        elif "train" in splits:
            data[role] = unlabelled_people(splits["train"], model.size, role)
        elif role == "target" and target.path:
            # Beside a labelled test file, only the folder `train` is sure to hold none of its images.
            crops = _read_dataset(
                role, target._replace(path=Path(target.path, "train")) if splits else target
            )
            assert crops is not None
            loaded = load_target(crops, model.size)
            data[role] = People(loaded.pixels, None, loaded.fingerprint)
    if config.perturb.flip and mirror_order(model.joints) is None:
        _say(taught[0], ["no image is flipped, since the joints' names do not pair off as left and right"])
    test_set = sets["target" if target.path else "source"].get("test")
    return Job(
        method.stages(config, model, data["source"], data["target"]),
        model,
        data,
        KeypointEvaluation(test_set, model) if test_set and test_set.labels[..., 2].any() else None,
        "{} joints at {}×{} in {}".format(len(model.joints), *model.size, model.network.arithmetic.dtype),
    )


def _read_dataset(role: str, named: Named) -> Dataset | None:
    if named.path is None:
        return None
    dataset = read_dataset(named.path, named.folders)
    _say(role, dataset.remarks() + (thinning_remarks(dataset.train) if role == "target" else []))
    return dataset


def _read_poses(role: str, named: Named) -> dict[str, Poses]:
    if named.path and "://" not in str(named.path) and not Path(named.path).expanduser().exists():
        raise UserError(f"{named.path} does not exist.")
    splits = {split: read_poses(file) for split, file in coco_files(named.path).items()} if named.path else {}
    for split, poses in splits.items():
        _say(f"{role} {split}", poses.remarks)
    return splits


def _say(role: str, remarks: Iterable[str]) -> None:
    """Tells what will not be trained on."""
    if parallel.is_primary():
        for remark in remarks:
            progress.say(f"{role}: {remark}")
