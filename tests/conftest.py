import os
from collections import namedtuple

import pytest
from runs import arguments

from reidjax.cli import main
from reidjax.data.synthetic import write_dataset, write_keypoint_set

Data = namedtuple("Data", "source target")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """No network; and the processes that tests start share what they compile."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    cache = str(tmp_path_factory.mktemp("compiled"))
    for name, value in {
        "jax_compilation_cache_dir": cache,
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_dataset(folder / "source", "source", train_people=24, test_people=6, images_per_camera=2)
    write_dataset(folder / "target", "target", train_people=16, test_people=8, images_per_camera=3)
    return Data(folder / "source", folder / "target")


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """The work folder of a model that has learnt enough for its clusters to mean something."""
    workdir = tmp_path_factory.mktemp("trained")
    settings = {"model.weights": "none", "source.rounds": 1, "source.steps": 200, "source.passes": "none"}
    assert main(arguments("supervised", workdir, None, data._replace(target=None), settings)) == 0
    return workdir


@pytest.fixture(scope="session")
def poses(tmp_path_factory):
    folder = tmp_path_factory.mktemp("poses")
    for domain in Data._fields:
        write_keypoint_set(folder / domain, domain, train=64, test=24)
    return Data(folder / "source", folder / "target")


@pytest.fixture(scope="session")
def keypoint_run(poses, tmp_path_factory):
    """The work folder of a keypoint model with a translator."""
    workdir = tmp_path_factory.mktemp("keypoints") / "run"
    longer = {
        "source.rounds": 1,
        "source.steps": 400,
        "source.images": 16,
        "source.passes": "none",
        "target.steps": 100,
        "target.rate": 2e-3,
    }
    assert main(arguments("regcyclegan", workdir, "none", poses, longer)) == 0
    return workdir


@pytest.fixture
def command(capsys):
    """Runs `reidjax` in this process, checks its exit status, and returns what it printed."""

    def run(*words, status=0):
        capsys.readouterr()
        returned = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run
