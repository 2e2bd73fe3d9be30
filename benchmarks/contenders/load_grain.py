"""Grain over ArrayRecord, with a whole batch as the unit of work of a thread or process."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import grain
import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks.contenders.crops import augmented_batch
from benchmarks.contenders.work import BATCH, labelled

NEEDS_CLOSING = True  # killed workers would leave their batches in /dev/shm

_LABEL_BYTES = 4  # a record is its label and then its JPEG, which is cheaper to parse than a proto


def prepare(photos: str, folder: str) -> None:
    # Random access needs groups of one record, and JPEGs gain nothing from compression.
    writer = ArrayRecordWriter(f"{folder}/train.array_record", "group_size:1,uncompressed")
    for path, label in labelled(photos):
        with open(path, "rb") as file:
            writer.write(label.to_bytes(_LABEL_BYTES, "little") + file.read())
    writer.close()


def batches(folder: str, *, batch_threads: int = 0, processes: int = 0) -> Iterator[Any]:
    source = grain.sources.ArrayRecordDataSource(f"{folder}/train.array_record")
    dataset = (
        grain.MapDataset.source(source)
        .shuffle(seed=0)
        .repeat()
        .batch(BATCH, batch_fn=_decode)
        .to_iter_dataset(grain.ReadOptions(batch_threads, prefetch_buffer_size=2 * batch_threads))
    )
    if processes:
        options = grain.MultiprocessingOptions(processes, per_worker_buffer_size=2)
        dataset = dataset.mp_prefetch(options)
    with contextlib.closing(iter(dataset)) as iterator:
        for images, _ in iterator:
            yield images


def _decode(records: Sequence[bytes]) -> tuple[Any, Any]:
    labels = [int.from_bytes(record[:_LABEL_BYTES], "little") for record in records]
    jpegs = [memoryview(record)[_LABEL_BYTES:] for record in records]
    return augmented_batch(jpegs), np.array(labels)
