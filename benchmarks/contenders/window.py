"""Timing a loader from inside its process."""

import importlib
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.contenders.work import BATCH, SIDE
from benchmarks.process import tree


def measure(
    module: str, folder: str, settings: dict[str, Any], seconds: float, channels: int
) -> dict[str, float]:
    """Images, seconds and CPU seconds of a window that follows start-up and warm-up."""
    loader = importlib.import_module(f"benchmarks.contenders.{module}")
    batches = loader.batches(folder, **settings)
    first, recipe = next(batches), settings.get("recipe")
    if recipe == "masks":
        first, masks = first
        check_batch(np.stack([masks] * 3, axis=-1))
    check_batch(first, views=2 if recipe == "simclr" else None, channels=channels)
    # Workers that make a batch each deliver in bursts, so a window holds only whole bursts.
    burst = settings.get("processes") or settings.get("batch_threads") or 1
    take(batches, seconds=seconds / 2, burst=burst)
    cpu_before, started = _cpu_seconds(), time.perf_counter()
    taken = take(batches, seconds=seconds, burst=burst)
    window = {
        "images": taken * BATCH,
        "seconds": time.perf_counter() - started,
        "cpu_seconds": _cpu_seconds() - cpu_before,
    }
    if getattr(loader, "NEEDS_CLOSING", False):
        batches.close()
    return window


def take(batches: Iterator[Any], *, seconds: float, burst: int) -> int:
    """Take whole bursts until `seconds` have passed. Returns the number of batches."""
    taken, deadline = 0, time.perf_counter() + seconds
    while not taken or taken % burst or time.perf_counter() < deadline:
        next(batches)
        taken += 1
    return taken


def check_batch(batch: Any, views: int | None = None, channels: int = 3) -> None:
    """Refuse a contender whose batch shows that it did other work than the rest."""
    pixels = np.asarray(batch.cpu() if hasattr(batch, "cpu") else batch)
    if (
        pixels.shape != (BATCH, *([views] if views else []), SIDE, SIDE, channels)
        or pixels.dtype != np.uint8
    ):
        raise ValueError(f"A batch is {pixels.dtype} {pixels.shape}, unlike the others'.")
    if len({image.tobytes() for image in pixels}) < BATCH / 2:
        raise ValueError("Most images of a batch are the same.")


def _cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:4]) for process in tree(os.getpid()))
