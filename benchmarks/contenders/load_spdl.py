"""An SPDL pipeline on threads, with a whole batch as the unit of work."""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from spdl.pipeline import PipelineBuilder

from benchmarks.contenders import opencv_recipe
from benchmarks.contenders.crops import augmented_batch
from benchmarks.contenders.pngs import png_batch
from benchmarks.contenders.work import BATCH, labelled

Rows = list[tuple[str, int]]
Decode = Callable[[list[bytes]], Any]


def batches(
    folder: str, *, batch_threads: int, recipe: str | None = None, png_channels: int = 0
) -> Iterator[Any]:
    decode: Decode = augmented_batch
    if png_channels:
        decode = functools.partial(
            png_batch, channels=png_channels, letterbox=recipe == "letterbox"
        )
    pipeline = (
        PipelineBuilder()
        .add_source(_shuffled_batches(labelled(folder)))
        .pipe(
            functools.partial(_load_and_augment if recipe == "randaugment" else _load, decode),
            concurrency=batch_threads,
            output_order="completion",
        )
        .add_sink(buffer_size=batch_threads)
        .build(num_threads=batch_threads)
    )
    with pipeline.auto_stop():
        for images, _ in pipeline:
            yield images


def _shuffled_batches(rows: Rows) -> Iterator[Rows]:
    """Batched here, since `aggregate` would take every path through the event loop."""
    waiting: Rows = []
    while True:
        waiting += random.sample(rows, len(rows))
        while len(waiting) >= BATCH:
            yield waiting[-BATCH:]
            del waiting[-BATCH:]


def _load(decode: Decode, rows: Rows) -> tuple[Any, Any]:
    contents = []
    for path, _ in rows:
        with open(path, "rb", buffering=0) as file:
            contents.append(file.read())
    return decode(contents), np.array([label for _, label in rows])


def _load_and_augment(decode: Decode, rows: Rows) -> tuple[Any, Any]:
    images, labels = _load(decode, rows)
    for image in images:
        opencv_recipe.augment(image)
    return images, labels
