"""From a round of the schedule to its batches: what to read, and what to do for each row."""

import time
from concurrent.futures import Future
from typing import TYPE_CHECKING

import numpy as np

from shardkit import hashing
from shardkit.errors import UsageError
from shardkit.images.stored import Pixels
from shardkit.kernel.binding import address_of
from shardkit.loaders.buffers import Batch, aligned
from shardkit.loaders.options import Transform
from shardkit.loaders.ranges import ByteRange, merge_ranges
from shardkit.loaders.schedule import Integers, Round
from shardkit.loaders.workers import Workers

if TYPE_CHECKING:
    from shardkit.loaders.engine import Engine


class Work:
    """One round, with its reads under way.

    All arithmetic is done here for the whole round at once, so that a row costs the decoding
    threads no Python at all.

    Attributes:
        steps: How many batches it makes.
        nbytes: Of the ranges that it holds in memory.
    """

    def __init__(self, engine: "Engine", share: Round, readers: Workers) -> None:
        self.epoch, self.steps = share.epoch, len(share.records)
        self.nbytes = 0
        self._engine, self._share = engine, share
        self._indices = self._in_split(share.records)
        records, of_row = np.unique(share.records, return_inverse=True)
        self._of_row = of_row.reshape(share.records.shape)
        # Each future holds the memory that its records' addresses point into.
        self._reads: list[Future[bytes | None]] = []
        self._addresses, self._read_of = self._begin_reads(records, readers)
        indices, catalog = self._indices.ravel(), engine.catalog
        placement = engine.cropping.place(
            catalog.height[indices],
            catalog.width[indices],
            epoch=self.epoch,
            positions=share.positions.ravel(),
        )
        self._images, self._crops = (
            rows.reshape(share.records.shape)
            for rows in engine.painter.describe(indices, placement)
        )
        if engine.options.cache and not engine.options.balanced and len(share.left_over):
            # No step needs these, but the next epoch will, and should find them in the cache.
            self._begin_reads(np.unique(share.left_over), readers)

    def _in_split(self, records: Integers) -> Integers:
        selection = self._engine.selection
        return records if selection is None else selection[records].astype(np.int64)

    def _begin_reads(self, records: Integers, readers: Workers) -> tuple[Integers, Integers]:
        """For each of these sorted records: its image's address, and which of `_reads` sets that.

        The address stays 0 where the kernel reads. The number is -1 for what is in memory already.
        """
        engine, catalog = self._engine, self._engine.catalog
        indices = self._in_split(records)
        addresses, read_of = engine.reader.recall(indices), np.full(len(records), -1)
        absent = np.flatnonzero(addresses == 0)
        hits, wanted = len(records) - len(absent), indices[absent]
        engine.monitor.add(cache_hits=hits, records_read=hits)
        # Between neighbours in the schedule lie only other folds' records. Class balancing does
        # not read through them, since it promises to read little more than it delivers.
        unclaimed = (np.diff(records[absent]) == 1) & (not engine.options.balanced)
        columns = catalog.shard[wanted], catalog.offset[wanted], catalog.length[wanted]
        requests = merge_ranges(*columns, unclaimed=unclaimed)
        if engine.reader.kernel_reads and requests:
            read_of[absent] = len(self._reads)
            self._reads.append(readers.submit(engine.reader.prepare, requests, engine.monitor))
            return addresses, read_of

        def read(request: ByteRange) -> bytes:
            data, found = engine.reader.read(request, wanted[request.records], engine.monitor)
            addresses[absent[request.records]] = found
            return data

        for request in requests:
            self.nbytes += request.length
            read_of[absent[request.records]] = len(self._reads)
            self._reads.append(readers.submit(read, request))
        return addresses, read_of

    def describe(self, step: int) -> Batch:
        """Every key of a batch but `image`."""
        engine, indices, real = self._engine, self._indices[step], self._share.real[step]
        values: Batch = {
            "label": engine.catalog.label[indices],
            "index": np.where(real, indices, -1),
            "mask": real,
            **{name: column[indices] for name, column in engine.columns.items()},
        }
        batch = {name: aligned(engine.spec[name]) for name in values}
        for name, value in values.items():
            batch[name][:] = value
        return batch

    def fill(self, step: int, rows: slice, batch: Pixels) -> None:
        """Decode, crop and transform some rows of a step, straight into the `batch` of images."""
        engine, records, indices = self._engine, self._of_row[step, rows], self._indices[step, rows]
        began = time.perf_counter()
        for number in set(self._read_of[records].tolist()) - {-1}:
            self._reads[number].result()
        stalled = time.perf_counter() - began
        images, crops, outputs = self._images[step, rows], self._crops[step, rows], batch[rows]
        images["data"] = self._addresses[records]
        if engine.reader.kernel_reads:
            engine.reader.locate(indices, images)
        first = address_of(outputs)
        crops["output"] = np.arange(first, first + outputs.nbytes, outputs[0].nbytes)
        reading = engine.painter.draw(indices, images, crops)
        decoded = time.perf_counter()
        stalled += reading
        decoding = decoded - began - stalled
        engine.monitor.add(read=reading, stalled=stalled, decode=decoding, decoded=len(outputs))
        if transform := engine.options.transform:
            positions = self._share.positions[step, rows].tolist()
            for row, position in zip(outputs, positions, strict=True):
                key = hashing.stream(engine.options.seed, "transform", self.epoch, position)
                _apply(transform, row, np.random.Generator(np.random.PCG64(key)))
            engine.monitor.add(transform=time.perf_counter() - decoded)


def _apply(transform: Transform, row: Pixels, generator: np.random.Generator) -> None:
    try:
        returned = transform(row, generator)
    except StopIteration as error:  # passed on, it would look like the end of the data
        raise RuntimeError("transform raised StopIteration.") from error
    result = np.asarray(returned)
    # OpenCV drops the channel axis of a grey image.
    if result.dtype != np.uint8 or np.atleast_3d(result).shape != row.shape:
        found = f"{result.dtype} {result.shape}" if result.ndim else type(returned).__name__
        raise UsageError(
            f"transform returned {found}; it must return the image as uint8 {row.shape}. Set the "
            "size with image_size, and normalise on the device."
        )
    row[:] = np.atleast_3d(result)
