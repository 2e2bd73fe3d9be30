"""The recipes with torchvision's v2 transforms, on uint8 tensors or on Pillow's images."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader
from torchvision.io import decode_jpeg, read_file
from torchvision.transforms import v2

from benchmarks.contenders import work

_CROP = [v2.RandomResizedCrop(work.SIDE, work.SCALE, work.RATIO), v2.RandomHorizontalFlip()]
_RECIPES = {
    "randaugment": [v2.RandAugment(), v2.PILToTensor(), v2.RandomErasing(work.ERASING)],
    "simclr": [
        v2.RandomApply([v2.ColorJitter(*work.JITTER)], work.JITTER_CHANCE),
        v2.RandomGrayscale(work.GREY_CHANCE),
        v2.PILToTensor(),
        v2.RandomApply([v2.GaussianBlur(work.BLUR_SIDE)], work.BLUR_CHANCE),
    ],
}


def batches(folder: str, *, recipe: str, processes: int, pillow: bool) -> Iterator[Any]:
    augment = v2.Compose([*_CROP, *_RECIPES[recipe]])

    def load(path: str) -> Any:
        image = pil_loader(path) if pillow else decode_jpeg(read_file(path), mode="RGB")
        if recipe == "simclr":
            return torch.stack([augment(image).permute(1, 2, 0) for _ in range(2)])
        return augment(image).permute(1, 2, 0)

    dataset = ImageFolder(folder, loader=load)
    sampler = RandomSampler(dataset, num_samples=work.ENDLESS)
    loader = DataLoader(dataset, work.BATCH, sampler=sampler, num_workers=processes)
    return (images for images, _ in loader)
