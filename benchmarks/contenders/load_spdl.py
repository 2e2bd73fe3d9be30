"""An SPDL pipeline on threads, with a whole batch as the unit of work."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from spdl.pipeline import PipelineBuilder

from benchmarks.contenders import opencv_recipe
from benchmarks.contenders.crops import augmented_batch
from benchmarks.contenders.work import BATCH, labelled

Rows = list[tuple[str, int]]


def batches(folder: str, *, batch_threads: int, recipe: str | None = None) -> Iterator[Any]:
    pipeline = (
        PipelineBuilder()
        .add_source(_shuffled_batches(labelled(folder)))
        .pipe(
            _load_and_augment if recipe else _load,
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


def _load(rows: Rows) -> tuple[Any, Any]:
    jpegs = []
    for path, _ in rows:
        with open(path, "rb", buffering=0) as file:
            jpegs.append(file.read())
    return augmented_batch(jpegs), np.array([label for _, label in rows])


def _load_and_augment(rows: Rows) -> tuple[Any, Any]:
    images, labels = _load(rows)
    for image in images:
        opencv_recipe.augment(image)
    return images, labels
