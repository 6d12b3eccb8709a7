import shutil

import numpy as np
import pytest
from runs import (
    arguments,
    assert_same_weights,
    config,
    last_stage,
    metrics,
    saved,
    signal_at,
    typed_config,
    weights,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import reidjax
from reidjax.reid.survey import Survey
from reidjax.training.optimiser import Optimiser


def scalars(workdir, tag):
    return [event.value for event in EventAccumulator(str(workdir)).Reload().Scalars(tag)]


def test_supervised_training_learns(trained):
    losses = scalars(trained, "source/loss")
    assert losses[-1] < 0.7 * losses[0]
    assert metrics(trained)["scores"]["supervised"]["map"] > 50
    assert {"config.json", "metrics.json", "checkpoints", "model"} <= {
        path.name for path in trained.iterdir()
    }


@pytest.mark.parametrize("method", ["adapt", "vitreid", "adversarial"])
def test_neither_target_labels_nor_a_stop_change_a_weight(
    method, data, trained, tmp_path, command, monkeypatch
):
    settings = {"source.rounds": 1}
    printed = command(*arguments(method, tmp_path / "a", trained, data, settings))
    assert [line.split("  ")[0] for line in printed.out.splitlines()[1:3]] == ["source only", "adapted"]
    assert len(scalars(tmp_path / "a", "test/auc")) == 2

    renamed, rng = shutil.copytree(data.target, tmp_path / "renamed"), np.random.default_rng(0)
    for index, path in enumerate(sorted(renamed.glob("*/*.jpg"))):
        path.rename(path.with_name(f"{rng.integers(1, 9):04d}_{path.name[5:7]}_{index}.jpg"))
    words = arguments(method, tmp_path / "b", trained, data._replace(target=renamed), settings)
    with monkeypatch.context() as patch:
        signal_at(4, patch)
        assert "Saved at step 8. The same command resumes" in command(*words, status=130).err
    assert reidjax.load(saved(tmp_path / "b")[-1]).size == (32, 16)
    assert "resuming" in command(*words).err
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    whole, broken = metrics(tmp_path / "a"), metrics(tmp_path / "b")
    assert whole["scores"] != broken["scores"] and whole["scores"].keys() == broken["scores"].keys()
    assert broken["scores"]["adapted"] == reidjax.evaluate(reidjax.load(tmp_path / "a", "float32"), renamed)
    assert len(whole["rounds"]) == len(broken["rounds"])
    assert not np.array_equal(
        weights(tmp_path / "a")["params/vit/summary"], weights(trained)["params/vit/summary"]
    )


def test_after_patch_dropout_the_necks_fit_whole_images(data):
    settings = typed_config(config("supervised", "none", {"source.rounds": 1, "source.drop_patches": 0.5}))
    stage, state = last_stage(settings, data.source, None)
    model = stage.finish(state)
    necked = model.necked(model.embed_together(stage.source.pixels, before_neck=True))
    np.testing.assert_allclose(necked.mean(0), 0, atol=1e-3)


def test_adapt_needs_neither_source_nor_cameras(data, trained, tmp_path, command):
    (tmp_path / "crops").mkdir()
    for index, path in enumerate((data.target / "bounding_box_train").iterdir()):
        shutil.copy(path, tmp_path / "crops" / f"crop {index}.jpg")
    printed = command(*arguments("adapt", tmp_path / "run", trained, type(data)(None, tmp_path / "crops")))
    assert "no labelled test set" in printed.out
    assert set(metrics(tmp_path / "run")["rounds"][1]) >= {"clusters", "outliers", "agreement"}


@pytest.mark.parametrize("method", ["adapt", "vitreid"])
def test_fewer_clusters_than_a_batch_holds_train_on_one_program(
    method, data, trained, tmp_path, command, monkeypatch
):
    traces, descend = [], Optimiser.descend
    monkeypatch.setattr(Optimiser, "descend", lambda *each: traces.append(1) or descend(*each))
    command(
        *arguments(
            method, tmp_path, trained, data, {"target.people": 40, "target.rounds": 3, "target.rate": 3e-3}
        )
    )
    clusters = [each["clusters"] for each in metrics(tmp_path)["rounds"]]
    assert 1 < min(clusters) < max(clusters) < 40
    assert metrics(tmp_path)["skipped_steps"] == 0
    assert len(traces) == 1


@pytest.mark.parametrize("method", ["adapt", "vitreid"])
def test_a_round_with_no_cluster_names_the_cause(method, data, trained, tmp_path, command):
    printed = command(*arguments(method, tmp_path, trained, data, {"clustering.min_samples": 150}), status=2)
    assert "no cluster" in printed.err
    assert "clustering.eps" in printed.err
    assert "no cluster" in metrics(tmp_path)["stopped"]
    assert np.array_equal(weights(tmp_path)["params/vit/summary"], weights(trained)["params/vit/summary"])


def test_a_round_is_whitened_by_the_last_labels_only_if_they_are_of_the_set_k1(data, trained):
    stage, state = last_stage(typed_config(config("adapt", trained)), None, data.target)
    given, k1 = [], stage.clustering.k1
    stage.survey.people = lambda model, eps_share, earlier: given.append(earlier)
    for host in ({}, *(state.host | {"k1": np.array(each)} for each in (k1 // 2, k1, 2 * k1))):
        stage._people(None, 1, host)
    assert [each is state.host["labels"] for each in given] == [False, False, True, False]


@pytest.mark.parametrize("rounds", [4, 2], ids=["in a round", "after the last"])
def test_a_collapse_keeps_the_last_model_that_clustered_well(
    rounds, data, trained, tmp_path, command, monkeypatch
):
    seen, people = [], Survey.people

    def spoiled(self, model, *more):
        seen.append(np.asarray(model.variables["params"]["vit"]["summary"]))
        embedded, found = people(self, model, *more)
        return embedded, found | {"labels": found["labels"] * (len(seen) < 3)}

    monkeypatch.setattr(Survey, "people", spoiled)
    assert (
        "one cluster"
        in command(*arguments("adapt", tmp_path, trained, data, {"target.rounds": rounds}), status=2).err
    )
    assert [np.array_equal(weights(tmp_path)["params/vit/summary"], each) for each in seen] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target.ruonds": 3}, "no setting 'target.ruonds'. Did you mean 'target.rounds'?"),
        ({"modle.height": 3}, "no setting 'modle'. Did you mean 'model'?"),
        ({"seed.x": 3}, "'seed' is not a group"),
        ({"target.rounds": "many"}, "'target.rounds' cannot be 'many'"),
        ({"clustering.eps": 1.5}, "'clustering.eps' cannot be '1.5'"),
        ({"method": "nope"}, "no such method"),
        ({"model.weights": "no/such/weights"}, "no/such/weights are no folder"),
    ],
)
def test_bad_settings_are_named(settings, message, data, tmp_path, command):
    assert message in command(*arguments("adapt", tmp_path / "run", "none", data, settings), status=2).err
    assert not (tmp_path / "run").exists()


def test_bad_data_is_found_before_the_first_step(data, tmp_path, command):
    def failure(method, **folders):
        return command(*arguments(method, tmp_path / "run", "none", data._replace(**folders)), status=2).err

    assert "needs --target" in failure("adversarial", target=None)
    assert "--source is empty" in command("train", "--source=", "--workdir", tmp_path / "run", status=2).err
    assert "needs --source" in failure("vitreid", source=None)
    assert "gone does not exist" in failure("adapt", target=tmp_path / "gone")
    broken = shutil.copytree(data.target, tmp_path / "broken")
    for path in (broken / "query").iterdir():
        path.rename(path.with_name("9" + path.name))
    assert "No query" in failure("adapt", target=broken)
    for image in sorted((broken / "bounding_box_test").iterdir())[::2]:
        image.write_bytes(b"not an image")
    assert image.name in failure("adapt", target=broken)
    shutil.copytree(data.target / "query", tmp_path / "plain")
    for path in list((tmp_path / "plain").iterdir()):
        path.rename(path.with_name(f"someone {path.name}"))
    assert "no person labels" in failure("adapt", source=tmp_path / "plain")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("method", "stage"), [("supervised", "source"), ("adapt", "target")])
def test_a_model_whose_last_step_diverged_is_not_published(method, stage, data, trained, tmp_path, command):
    settings = {f"{stage}.rounds": 1, f"{stage}.rate": 1e30}
    assert "Lower the rate" in command(*arguments(method, tmp_path, trained, data, settings), status=2).err
    assert np.isfinite(reidjax.load(tmp_path).embed(min((data.target / "query").iterdir()))).all()
