"""The peer for `adapt`: the cluster contrast recipe (Dai et al., 2022) in PyTorch with timm.

    python benchmarks/cluster_contrast.py SOURCE TARGET
    python benchmarks/cluster_contrast.py SOURCE HOLDOUT --steps 1600 \\
        --rate 1e-4 3e-4 --eps 0.5 0.6 --source-stage source.safetensors --log search.jsonl

It starts from the same weights as `adapt:tiny`, trains on the source and adapts, on a GPU if there is one.
The default steps are those that it took in 30 minutes on two cores with bfloat16 matmuls.
It is given every advantage that is not the recipe: bfloat16 autocast where that gains, fused AdamW,
images decoded once, and reidjax's clustering, which gives its own labels much sooner.

Each pair of a rate and an eps adapts from the same source stage, and is charged that stage's time. Every
score is a line of JSON. The clock stops while it scores.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torchvision.transforms import v2

import reidjax
from reidjax.data.loading import read_all
from reidjax.data.readers.layouts import read_dataset
from reidjax.nn.precision import device_policy

WEIGHTS, SIZE = "vit_tiny_patch16_224.augreg_in21k_ft_in1k", (128, 64)
PEOPLE, IMAGES, ROUND_STEPS = 16, 4, 200
RATE, TEMPERATURE, MOMENTUM = 3e-4, 0.05, 0.2
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BFLOAT16 = DEVICE == "cuda" or device_policy("auto").dtype == "bfloat16"
AUGMENT = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomCrop(SIZE, padding=5), v2.RandomErasing(value=128)])


class Network(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vit = timm.create_model(
            WEIGHTS, pretrained=True, img_size=SIZE, num_classes=0, drop_path_rate=0.1
        )
        self.neck = torch.nn.BatchNorm1d(self.vit.num_features)
        self.neck.bias.requires_grad_(False)
        self.to(DEVICE)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=BFLOAT16):
            pooled = self.vit(images.to(DEVICE) / 127.5 - 1)
        return pooled.float(), self.neck(pooled.float())


def load(split) -> torch.Tensor:
    return torch.from_numpy(read_all(split.paths, SIZE, "reading")[0]).permute(0, 3, 1, 2)


@torch.no_grad()
def embed(network: Network, images: torch.Tensor) -> torch.Tensor:
    network.eval()
    features = torch.cat([network(batch)[1] for batch in images.split(128)])
    network.train()
    return functional.normalize(features).cpu()


def batches(images: torch.Tensor, labels: np.ndarray, cameras: np.ndarray, rng: np.random.Generator):
    """Endless P×K batches. After a person's first image, the sampler prefers other cameras."""
    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    while True:
        rows = []
        for label in rng.choice(len(members), PEOPLE, replace=len(members) < PEOPLE):
            first = rng.choice(members[label])
            others = members[label][cameras[members[label]] != cameras[first]]
            others = others if len(others) else members[label]
            rows += [first, *rng.choice(others, IMAGES - 1, replace=len(others) < IMAGES - 1)]
        yield torch.stack([AUGMENT(images[row]) for row in rows]), torch.from_numpy(labels[rows]).to(DEVICE)


class Trainer:
    """AdamW with a warm-up and a cosine decay."""

    def __init__(self, parameters, rate: float, total: int) -> None:
        self.rate, self.total, self.steps = rate, total, 0
        self.optimiser = torch.optim.AdamW(parameters, rate, weight_decay=0.05, fused=True)

    def running(self) -> bool:
        return self.steps < self.total

    def step(self, loss: torch.Tensor) -> None:
        share = min(1, (self.steps + 1) / 50) * (1 + np.cos(np.pi * self.steps / self.total)) / 2
        self.optimiser.param_groups[0]["lr"] = self.rate * share
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.steps += 1


def minutes() -> float:
    return time.monotonic() / 60


def train_source(network: Network, split, rate: float, steps: int) -> None:
    labels = np.unique(split.people, return_inverse=True)[1]
    classifier = torch.nn.Linear(network.vit.num_features, labels.max() + 1, bias=False).to(DEVICE)
    trainer = Trainer([*network.parameters(), *classifier.parameters()], rate, steps)
    stream = batches(load(split), labels, split.cameras, np.random.default_rng(0))
    while trainer.running():
        images, people = next(stream)
        pooled, necked = network(images)
        distances, same = torch.cdist(pooled, pooled), people[:, None] == people
        gaps = (distances * same).amax(1) - distances.masked_fill(same, torch.inf).amin(1)
        trainer.step(functional.cross_entropy(classifier(necked), people) + functional.softplus(gaps).mean())


def adapt(
    network: Network, images: torch.Tensor, cameras: np.ndarray, eps: float, trainer: Trainer
) -> Iterator:
    """Yields before each step. An eps that finds no cluster ends it."""
    rng = np.random.default_rng(1)
    while trainer.running():
        features = embed(network, images)
        labels = reidjax.pseudo_labels(features.numpy(), eps=eps)
        means = [features[labels == label].mean(0) for label in range(labels.max() + 1)]
        print(f"step {trainer.steps}: {len(means)} clusters, {(labels < 0).sum()} outliers", file=sys.stderr)
        if not means:
            return
        memory = functional.normalize(torch.stack(means)).to(DEVICE)
        for batch, clusters in itertools.islice(batches(images, labels, cameras, rng), ROUND_STEPS):
            if not trainer.running():
                return
            yield
            seen = functional.normalize(network(batch)[1])
            trainer.step(functional.cross_entropy(seen @ memory.T / TEMPERATURE, clusters))
            for feature, cluster in zip(seen.detach(), clusters.tolist(), strict=True):
                memory[cluster] = functional.normalize(torch.lerp(feature, memory[cluster], MOMENTUM), dim=0)


def source_stage(arguments: argparse.Namespace, file: Path) -> None:
    """Stores the network after the source stage, with what that took."""
    torch.manual_seed(0)
    start, network, split = minutes(), Network(), read_dataset(arguments.source).train
    train_source(network, split, arguments.source_rate, arguments.source_steps)
    record = {"source_rate": arguments.source_rate, "source_steps": arguments.source_steps}
    record["source_minutes"] = minutes() - start
    save_file(network.state_dict(), file, {"record": json.dumps(record)})


def scores(network: Network, target, pixels: list[torch.Tensor]) -> dict[str, float]:
    query, gallery = target.query, target.gallery
    features = (embed(network, each).numpy() for each in pixels)
    found = reidjax.evaluate_retrieval(
        *features, query.people, gallery.people, query.cameras, gallery.cameras
    )
    return {"map": found.map, "rank1": found.rank1}


def search(arguments: argparse.Namespace, file: Path) -> Iterator[dict]:
    with safe_open(file, "pt") as opened:
        record = json.loads(opened.metadata()["record"])
    network, target = Network(), read_dataset(arguments.target)
    images, *tests = map(load, (target.train, target.query, target.gallery))
    for rate, eps in itertools.product(arguments.rate, arguments.eps):
        torch.manual_seed(0)
        network.load_state_dict(load_file(file))
        zero, trainer = (
            minutes() - record["source_minutes"],
            Trainer(network.parameters(), rate, arguments.steps),
        )
        steps = adapt(network, images, target.train.cameras, eps, trainer)
        for final in itertools.chain((False for _ in steps), [True]):
            if final or trainer.steps in arguments.score_at:
                line = {"rate": rate, "eps": eps, "minutes": minutes() - zero, "target_steps": trainer.steps}
                yield line | scores(network, target, tests) | record
                zero = minutes() - line["minutes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("source")
    add("target")
    add("--steps", type=int, default=4883, help="of the adaptation")
    add("--rate", type=float, nargs="+", default=[RATE], help="of the adaptation")
    add("--eps", type=float, nargs="+", default=[0.6])
    add("--source-steps", type=int, default=1507)
    add("--source-rate", type=float, default=RATE)
    add(
        "--source-stage",
        type=Path,
        help="a file that keeps the source stage, and stands for it once it exists",
    )
    add("--score-at", type=int, nargs="+", default=[], metavar="STEP", help="besides the last")
    add("--log", default=os.devnull, help="a file that the scores are appended to")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, open(arguments.log, "a") as log:
        if not (file := arguments.source_stage or Path(scratch, "source.safetensors")).exists():
            source_stage(arguments, file)
        for line in search(arguments, file):
            for out in (sys.stdout, log):
                print(json.dumps(line), file=out, flush=True)


if __name__ == "__main__":
    main()
