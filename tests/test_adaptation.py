"""The methods do what they are for: on new cameras, they beat the model that they start from."""

import pytest
from runs import arguments, metrics

from reidjax.cli import main
from reidjax.data.synthetic import write_dataset

SHARED = {"source.people": 16, "source.passes": "none", "augment.erase": 0, "model.scratch.depth": 1}
SHARED |= {"model.branches": "body,upper,lower", "model.pooling": "class"}
TARGET = {"target.rounds": 5, "target.steps": 40, "target.people": 16, "target.passes": "none"}


@pytest.fixture(scope="module")
def site(data, shared):
    """A model of the mall alone, and the data of the campus, whose light it does not know."""

    def make(folder):
        write_dataset(folder / "source", "target", train_people=60, test_people=0, images_per_camera=2)
        write_dataset(folder / "target", "source", train_people=60, test_people=30, images_per_camera=3)
        sets, steps = data._make([folder / "source", None]), {"source.rounds": 1, "source.steps": 300}
        assert main(arguments("supervised", folder, "none", sets, SHARED | steps)) == 0

    folder = shared("site", make)
    return folder / "model", data._make([folder / "source", folder / "target"])


@pytest.mark.parametrize("method", ["adapt", "vitreid"])
def test_adapting_clearly_beats_the_source_only_model(method, site, tmp_path, command):
    settings = SHARED | TARGET | {"target.rate": 3e-3, "target.layer_decay": 1, "clustering.k1": 20}
    command(*arguments(method, tmp_path, *site, settings))
    before, after = (scores["map"] for scores in metrics(tmp_path)["scores"].values())
    assert after > before + 15
