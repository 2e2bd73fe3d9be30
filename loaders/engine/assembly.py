"""From a round of the schedule to its batches: what to read, and what to do for each row."""

import ctypes
import time

import numpy as np

from shardkit.errors import UsageError
from shardkit.images.stored import Pixels
from shardkit.support import hashing
from shardkit.support.arrays import Integers
from shardkit.support.threads import Pending, Workers

from ..decoding.drawing import Painter
from ..options import Transform
from ..order.schedule import Round
from ..reading.ranges import ByteRange, Ranges, merge_ranges
from ..reading.reader import RecordReader
from ..stats.monitor import Monitor
from .buffers import Batch, aligned_steps
from .read_plan import ReadPlan


class Assembly:
    """One or more rounds, with their reads under way.

    All arithmetic is done here for all of their steps at once, so that a row costs the decoding
    threads no Python at all.

    Attributes:
        steps: How many batches it makes.
        nbytes: Of the ranges that it holds in memory.
    """

    def __init__(
        self,
        plan: ReadPlan,
        share: Round,
        reader: RecordReader,
        painter: Painter,
        monitor: Monitor,
        readers: Workers,
    ) -> None:
        self.epoch, self.steps = share.epoch, len(share.records)
        self.nbytes = 0
        self._plan, self._share = plan, share
        self._reader, self._painter, self._monitor = reader, painter, monitor
        self._indices = self._plan.in_split(share.records)
        indices, catalog = self._indices.ravel(), plan.catalog
        placement = plan.cropping.place(
            catalog.height[indices],
            catalog.width[indices],
            epoch=self.epoch,
            positions=share.positions.ravel(),
        )
        self._drawing = self._painter.describe(indices, placement)
        self._rows, batch_bytes = plan.local_batch_size, plan.spec["image"].nbytes
        outputs = self._drawing.crops["output"].reshape(self.steps, self._rows)
        outputs[:] = np.arange(0, batch_bytes, batch_bytes // self._rows)
        self._others = self._other_keys()
        # Each task's result is the memory that its records' addresses point into.
        self._reads: list[Pending[bytes]] = []
        if self._reader.kernel_reads:
            # Sorted round by round, so that a slow disk brings first what is needed first.
            keys = share.round_of_step[:, None] * plan.schedule.records + share.records
            ranges = self._ranges(np.unique(keys) % plan.schedule.records)
            self._reader.locate(ranges, indices, self._drawing.images, self._monitor)
            if not self._reader.read_ahead(ranges, ask=False):
                readers.submit(self._reader.read_ahead, ranges, ask=True)
        else:
            records, self._of_row = np.unique(share.records.ravel(), return_inverse=True)
            self._addresses, self._read_of = self._begin_reads(records, readers)
        if plan.options.cache and not plan.options.balanced and len(share.left_over):
            # No step needs these, but the next epoch will, and should find them in the cache.
            self._begin_reads(np.unique(share.left_over), readers)

    def _other_keys(self) -> Batch:
        """Every key but `image`, as [step, row]."""
        plan, indices, real = self._plan, self._indices, self._share.real
        values: Batch = {
            "label": plan.catalog.label[indices],
            "index": np.where(real, indices, -1),
            "mask": real,
            **{name: column[indices] for name, column in plan.columns.items()},
        }
        keys = {name: aligned_steps(plan.spec[name], self.steps) for name in values}
        for name, value in values.items():
            keys[name][:] = value
        return keys

    def _ranges(self, records: Integers) -> Ranges:
        """The requests for these records, which are sorted within each round."""
        catalog, indices = self._plan.catalog, self._plan.in_split(records)
        # Between neighbours in the schedule lie only other folds' records. Class balancing does
        # not read through them, since it promises to read little more than it delivers.
        unclaimed = (np.diff(records) == 1) & (not self._plan.options.balanced)
        columns = catalog.shard[indices], catalog.offset[indices], catalog.length[indices]
        return merge_ranges(*columns, unclaimed=unclaimed)

    def _begin_reads(self, records: Integers, readers: Workers) -> tuple[Integers, Integers]:
        """For each of these sorted records: its image's address, and which of `_reads` sets that.

        That is -1 for a record that is in memory already.
        """
        indices = self._plan.in_split(records)
        addresses, read_of = self._reader.recall(indices), np.full(len(records), -1)
        absent = np.flatnonzero(addresses == 0)
        hits = len(records) - len(absent)
        self._monitor.add(cache_hits=hits, records_read=hits)

        def read(request: ByteRange) -> bytes:
            places = absent[request.records]
            data, addresses[places] = self._reader.read(request, indices[places], self._monitor)
            return data

        for request in self._ranges(records[absent]).each() if len(absent) else ():
            self.nbytes += request.length
            read_of[absent[request.records]] = len(self._reads)
            self._reads.append(readers.submit(read, request))
        return addresses, read_of

    def _await_reads(self, start: int, stop: int) -> None:
        """Return once these of the drawing's rows say where their images are."""
        records = self._of_row[start:stop]
        for number in set(self._read_of[records].tolist()) - {-1}:
            self._reads[number].result()
        self._drawing.images["data"][start:stop] = self._addresses[records]

    def describe(self, step: int) -> Batch:
        """Every key of a batch but `image`."""
        return {name: values[step] for name, values in self._others.items()}

    def fill(self, step: int, rows: range, batch: Pixels) -> None:
        """Decode, crop and transform some rows of a step, straight into the `batch` of images."""
        plan, first = self._plan, step * self._rows
        began = time.perf_counter()
        if not self._reader.kernel_reads:
            self._await_reads(first + rows.start, first + rows.stop)
        stalled = time.perf_counter() - began
        address = ctypes.addressof(ctypes.c_char.from_buffer(batch.data))  # the quickest way
        totals = self._drawing.render(first + rows.start, first + rows.stop, address)
        for row in rows if totals.failed else ():
            self._painter.finish(self._drawing, first + row, self._indices[step, row], address)
        decoded, reading = time.perf_counter(), totals.read_nanoseconds / 1e9
        stalled += reading
        decoding = decoded - began - stalled
        self._monitor.add(read=reading, stalled=stalled, decode=decoding, decoded=len(rows))
        if transform := plan.options.transform:
            for row in rows:
                position = int(self._share.positions[step, row])
                key = hashing.stream(plan.options.seed, "transform", self.epoch, position)
                _apply(transform, batch[row], np.random.Generator(np.random.PCG64(key)))
            self._monitor.add(transform=time.perf_counter() - decoded)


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
