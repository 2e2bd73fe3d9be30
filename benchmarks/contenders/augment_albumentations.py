"""Albumentations has no RandAugment, so this chooses among its own forms of the 14 operations."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.contenders import opencv_recipe as strength
from benchmarks.contenders.crops import augmented_batch
from benchmarks.contenders.work import BATCH, ENDLESS, ERASING, labelled


def _pipeline() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks a package index
    import albumentations as alb

    def either_way(reach: float) -> tuple[float, float]:
        return -reach, reach

    shear = either_way(math.degrees(math.atan(strength.SHEAR)))
    shift, change, still = either_way(strength.SHIFT), either_way(strength.CHANGE), (0, 0)
    warps: list[dict[str, Any]] = [
        {"shear": {"x": shear, "y": still}},
        {"shear": {"x": still, "y": shear}},
        {"translate_px": {"x": shift, "y": still}},
        {"translate_px": {"x": still, "y": shift}},
        {"rotate": either_way(strength.DEGREES)},
    ]
    choices = [
        alb.NoOp(p=1),
        *(alb.Affine(**warp, interpolation=0, p=1) for warp in warps),
        alb.RandomBrightnessContrast(change, still, p=1),
        alb.RandomBrightnessContrast(still, change, p=1),
        alb.ColorJitter((1, 1), (1, 1), (1 - strength.CHANGE, 1 + strength.CHANGE), still, p=1),
        alb.Sharpen(p=1),
        alb.Posterize(strength.BITS, p=1),
        alb.Solarize((strength.THRESHOLD / 255,) * 2, p=1),
        alb.AutoContrast(p=1),
        alb.Equalize(p=1),
    ]
    return alb.Compose([alb.SomeOf(choices, 2, replace=True), alb.Erasing(p=ERASING)])


def batches(folder: str, *, processes: int) -> Iterator[Any]:
    pipeline, rows = _pipeline(), labelled(folder)

    def load(chosen: list[tuple[str, int]]) -> Any:
        images = augmented_batch([Path(path).read_bytes() for path, _ in chosen])
        for image in images:
            image[:] = pipeline(image=image)["image"]
        return torch.from_numpy(images), np.array([label for _, label in chosen])

    paths: Any = rows
    sampler = RandomSampler(paths, num_samples=ENDLESS)
    loader = DataLoader(paths, BATCH, sampler=sampler, num_workers=processes, collate_fn=load)
    return (images for images, _ in loader)
