"""Grain over ArrayRecord, with a whole batch as the unit of work of a thread or process."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grain
import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks.contenders.crops import augmented_batch
from benchmarks.contenders.pngs import png_batch
from benchmarks.contenders.work import BATCH, labelled

Decode = Callable[[list[memoryview]], Any]

NEEDS_CLOSING = True  # killed workers would leave their batches in /dev/shm

_LABEL_BYTES = 4  # a record is its label and then its file, which is cheaper to parse than a proto


def prepare(photos: str, folder: str) -> None:
    # Random access needs groups of one record, and images gain nothing from compression.
    writer = ArrayRecordWriter(f"{folder}/train.array_record", "group_size:1,uncompressed")
    for path, label in labelled(photos):
        with open(path, "rb") as file:
            writer.write(label.to_bytes(_LABEL_BYTES, "little") + file.read())
    writer.close()


def batches(
    folder: str,
    *,
    batch_threads: int = 0,
    processes: int = 0,
    recipe: str | None = None,
    png_channels: int = 0,
) -> Iterator[Any]:
    decode: Decode = augmented_batch
    if png_channels:
        decode = functools.partial(
            png_batch, channels=png_channels, letterbox=recipe == "letterbox"
        )
    source = grain.sources.ArrayRecordDataSource(f"{folder}/train.array_record")
    dataset = (
        grain.MapDataset.source(source)
        .shuffle(seed=0)
        .repeat()
        .batch(BATCH, batch_fn=functools.partial(_parse, decode))
        .to_iter_dataset(grain.ReadOptions(batch_threads, prefetch_buffer_size=2 * batch_threads))
    )
    if processes:
        options = grain.MultiprocessingOptions(processes, per_worker_buffer_size=2)
        dataset = dataset.mp_prefetch(options)
    with contextlib.closing(iter(dataset)) as iterator:
        for images, _ in iterator:
            yield images


def _parse(decode: Decode, records: Sequence[bytes]) -> tuple[Any, Any]:
    labels = [int.from_bytes(record[:_LABEL_BYTES], "little") for record in records]
    contents = [memoryview(record)[_LABEL_BYTES:] for record in records]
    return decode(contents), np.array(labels)
