"""PyTorch's side of `speed.py`."""

import itertools
import os

import numpy as np
import timm
import torch
from export import OUTPUTS, example
from PIL import Image
from speed_jobs import PEOPLE, SIZES, Job, Work
from torch.nn import functional
from torchvision import transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Files(torch.utils.data.Dataset):
    def __init__(self, paths: list[str], transform) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[row]).convert("RGB"))


def loader(job: Job, paths: list[str], transform) -> torch.utils.data.DataLoader:
    """On a CPU it is fastest with no workers, which would take cores from the model."""
    workers = {"num_workers": min(8, os.cpu_count()), "pin_memory": True, "multiprocessing_context": "fork"}
    return torch.utils.data.DataLoader(
        Files(paths, transform), job.batch, **(workers if DEVICE == "cuda" else {})
    )


def mixed_precision(job: Job) -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=job.dtype == "bfloat16")


def folder(job: Job) -> Work:
    """The manual's example for a timm export, with its transform moved into a DataLoader."""
    names = {}
    with torch.device(DEVICE):
        exec(example("timm.create_model").replace(OUTPUTS["timm"], str(job.scratch / "timm")), names)
    transform, passes = names["transform"], job.passes()
    names["transform"], names["vit"] = lambda image: image, names["vit"].to(DEVICE)
    names["layers"] = {name: layer.to(DEVICE) for name, layer in names["layers"].items()}
    if job.contender == "torch.compile":
        names["vit"].blocks = torch.compile(names["vit"].blocks, dynamic=False)

    def embed() -> int:
        parts, paths = [], next(passes)
        for images in loader(job, paths, transform):
            with mixed_precision(job), torch.device(DEVICE):
                parts.append(names["embed"](images.to(DEVICE, non_blocking=True)))
        np.save(job.scratch / f"{job.contender}.npy", torch.cat(parts).float().cpu().numpy())
        return len(paths)

    return embed


def training_batches(job: Job, size: tuple[int, int]):
    """One batch that stays on the device, or files through the augmentation that ReID libraries use."""
    if job.task == "train from files":
        steps = [
            transforms.Resize(size, transforms.InterpolationMode.BICUBIC),
            transforms.RandomHorizontalFlip(),
            transforms.RandomCrop(size, padding=10),
            transforms.ToTensor(),
            transforms.Normalize(0.5, 0.5),
            transforms.RandomErasing(),
        ]
        paths = job.paths * (1 + 100 * job.batch // len(job.paths))
        yield from (
            images.to(DEVICE, non_blocking=True) for images in loader(job, paths, transforms.Compose(steps))
        )
    yield from itertools.repeat(torch.randn(job.batch, 3, *size, device=DEVICE))


def work(job: Job) -> Work:
    if job.task == "folder":
        return folder(job)
    width, size = SIZES[job.size]
    vit = timm.create_model(f"vit_{job.size}_patch16_224", img_size=size, num_classes=0, drop_path_rate=0.1)
    head = torch.nn.Sequential(torch.nn.BatchNorm1d(width), torch.nn.Linear(width, PEOPLE, bias=False))
    parameters = [*vit.to(DEVICE).train(job.task != "embed").parameters(), *head.to(DEVICE).parameters()]
    optimiser = torch.optim.AdamW(parameters, 1e-4, fused=True)
    network = torch.compile(vit) if job.contender == "torch.compile" else vit
    feed, labels = training_batches(job, size), torch.arange(job.batch, device=DEVICE) // 4
    same, steps = labels[:, None] == labels, 10

    def forward() -> torch.Tensor:
        with mixed_precision(job):
            return network(next(feed)).float()

    def run() -> int:
        for _ in range(steps):
            if job.task == "embed":
                with torch.inference_mode():
                    result = forward().sum()
                continue
            features = forward()
            distances = torch.cdist(features, features).square()
            gaps = (distances * same).amax(1) - distances.masked_fill(same, 1e9).amin(1)
            result = functional.cross_entropy(head(features), labels) + functional.softplus(gaps).mean()
            optimiser.zero_grad()
            result.backward()
            optimiser.step()
        assert result.isfinite().item()
        return steps * job.batch

    return run
