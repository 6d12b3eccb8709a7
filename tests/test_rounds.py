"""What a round costs besides its steps, in counts: programs compiled, and arrays sent to the devices."""

import re
import threading
from contextlib import contextmanager

import dense
import jax
import numpy as np
import pytest
from runs import arguments, metrics, weights, write_resnet

from reidjax import parallel, replicas
from reidjax.backbones.pretrained import load_pretrained
from reidjax.cli import main
from reidjax.nn.precision import Policy
from reidjax.reid.methods import adapt
from reidjax.retrieval import neighbours
from reidjax.retrieval.compression import NARROW, compressed
from reidjax.retrieval.people import Clustering, Site, find_people
from reidjax.training import steps
from reidjax.training.loop import Loop


@contextmanager
def compilations():
    seen = []

    def note(event, *_, fun_name="", **__):
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            seen.append((fun_name, threading.current_thread()))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_later_rounds_compile_nothing_and_send_no_pixels_or_weights(
    data, trained, tmp_path, monkeypatch, capfd
):
    begin_round, counts, begun = Loop._begin_round, [], []

    def watched(loop, stage, state):
        counts.append(len(compiled))
        # JAX then logs every array that it takes from the host.
        watching = 0 < loop._at.round < 3
        jax.config.update("jax_transfer_guard_host_to_device", "log_explicit" if watching else "allow")
        state = begin_round(loop, stage, state)
        begun.append(len(compiled))
        return state

    monkeypatch.setattr(Loop, "_begin_round", watched)
    monkeypatch.setattr(neighbours, "FEW_PAIRS", 0)
    # As on an accelerator, with a large target.
    monkeypatch.setattr(steps, "_gains_from_a_thread", lambda: True)
    monkeypatch.setattr(adapt, "LARGE_TARGET", 0)
    settings = {"target.rounds": 4, "clustering.fit_k1": False, "profile": 4}
    try:
        with compilations() as compiled:
            assert main(arguments("adapt", tmp_path, trained, data._replace(source=None), settings)) == 0
    finally:
        jax.config.update("jax_transfer_guard_host_to_device", "allow")
    assert counts[2] == counts[3]
    # The step has compiled on another thread by the time that the first round's clusters are there.
    *_, step = (name for name, thread in compiled[: begun[0]] if thread is not threading.main_thread())
    assert step not in dict(compiled[begun[0] : counts[1]])
    printed = capfd.readouterr().err
    # What a program takes as an argument is logged with no shape. In a round, that is the features, the
    # proxies' numbers for the memory and for the batch, and the flags.
    assert printed.count("host-to-device transfer: \n") <= 2 * 4
    logged = re.findall(r"host-to-device transfer: aval=\w+\((\w+)\[([\d,]*)\]", printed)
    sent = {(kind, tuple(int(side) for side in shape.split(",") if side)) for kind, shape in logged}
    assert any(kind == "int32" for kind, _ in sent)
    assert not [shape for kind, shape in sent if kind == "uint8" or shape[-3:] == (32, 16, 3)]
    matrices = {each.shape for each in weights(tmp_path).values() if each.ndim > 1}
    assert not [shape for _, shape in sent if shape in matrices or shape[1:] in matrices]
    assert 0 < metrics(tmp_path)["share_in_steps"] < 1
    assert list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))


def test_a_resnet_on_the_devices_is_folded_there_and_as_on_the_host(tmp_path):
    backbone, params, _, _, statistics = load_pretrained(str(write_resnet(tmp_path)))
    there = jax.device_put((params, statistics))
    backbone.folded(*there, (4, 2), Policy())
    with jax.transfer_guard("disallow_explicit"), compilations() as compiled:
        found = backbone.folded(*there, (4, 2), Policy())
    assert not compiled and all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found))
    expected = backbone.folded(params, statistics, (4, 2), Policy())
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), found, expected)


def test_the_programs_that_find_people_do_not_grow_with_the_cameras(monkeypatch):
    monkeypatch.setattr(neighbours, "FEW_PAIRS", 0)
    rng, counts = np.random.default_rng(0), []
    for cameras in (2, 15):
        seen_by = np.repeat(np.arange(cameras), 9 + np.arange(cameras))
        with compilations() as compiled:
            find_people(
                rng.normal(size=(len(seen_by), 19)).astype("f"), Site(seen_by), Clustering(fit_k1=False)
            )
        counts.append(len(compiled))
    assert 0 < counts[1] <= counts[0]


def test_resident_pixels_give_the_rows_of_their_array_to_the_same_program():
    pixels = replicas.empty_pixels((20, 4, 2, 3))
    pixels[:] = np.random.default_rng(0).integers(256, size=pixels.shape)
    held, rows = replicas.resident(pixels), np.array([[[3, 0], [9, 3]]])
    assert held.flat.unsafe_buffer_pointer() == pixels.ctypes.data
    np.testing.assert_array_equal(held[rows], pixels[rows])
    np.testing.assert_array_equal(held[5:][2:][rows], pixels[7:][rows])

    traced = []

    def scaled(factor, images):
        traced.append(images.shape)
        return factor * images

    for images in (pixels, held):
        runs = parallel.map_rows(scaled, parallel.Replicated(np.int32(2)), images, block=8)
        np.testing.assert_array_equal(parallel.concatenate(runs), 2 * pixels.astype(int))
    assert len(traced) == 1


@pytest.mark.parametrize("count", [30, 600])
def test_compression_keeps_the_similarities_of_wide_features(count):
    rng = np.random.default_rng(0)
    points = (
        rng.normal(size=(count, 60)) @ rng.normal(size=(60, 800)) + rng.normal(size=(count, 800))
    ).astype("f")
    branches = dense.unit(points.reshape(-1, 400)).reshape(count, 2, 400)
    narrow, whole = np.asarray(compressed(branches)), dense.unit(branches.reshape(count, 800))
    assert narrow.shape == (count, min(count, NARROW))
    np.testing.assert_allclose(narrow @ narrow.T, whole @ whole.T, atol=0.02)
