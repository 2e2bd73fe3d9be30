"""Batches made ahead of the trainer, on threads."""

import queue
import time
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Self

from shardkit import storage
from shardkit.kernel.binding import LANES
from shardkit.support.threads import Pending, Workers

from ..order.schedule import ROUND_STEPS
from .assembly import Work
from .buffers import Batch, Recycler
from .processes import ProcessPipeline

if TYPE_CHECKING:
    from .runtime import Engine

_REMOTE_READERS = 32
_LOCAL_READERS = 4
_READ_AHEAD_BATCHES = 16  # of a bucket, in the bytes of so many decoded batches
_READ_AHEAD_BYTES = 256 * 2**20
_FEWEST_STEPS = 4  # that are read ahead
_MOST_STEPS = 128  # records from a cache weigh nothing, so bytes alone are no bound
_OPENING_STEPS = 16
_PLANNED_ROWS = 8192
_PLANNED_BYTES = 2**30  # of records that the page cache is asked for at once
_LOCAL_PREFETCH_BATCHES = 4
_REMOTE_PREFETCH_BATCHES = 8
_PREFETCH_BYTES = 256 * 2**20
_MOST_TASK_ROWS = 128
_MOST_TRANSFORMED_ROWS = 32  # in a task, which closing has to wait for
_DECODING_BYTES = 64 * 2**20  # in all workers' tasks together, unless a batch is larger
JOIN_SECONDS = 5.0


class Stream(Iterator[Batch]):
    """A replica's batches from one step on: endless in training, finite in evaluation.

    An error is raised in place of the batch that it spoils. After an error, the end or `close`,
    there are no threads and no more batches. A stream that is dropped closes itself.
    """

    def __init__(self, engine: "Engine", step: int) -> None:
        self._monitor = engine.monitor
        self._first = True
        # The threads refer to the pipeline alone, so that this object can be collected.
        kind = ProcessPipeline if engine.options.processes else _Pipeline
        self._pipeline = kind(engine, step)
        weakref.finalize(self, self._pipeline.close)

    def __next__(self) -> Batch:
        began = time.perf_counter()
        try:
            batch = self._pipeline.take()
        except BaseException:
            if not self._pipeline.closed:  # else whoever closed it waits for the threads
                self.close()
            raise
        if not self._first:
            self._monitor.add(late=time.perf_counter() - began)
        self._first = False
        return batch

    def close(self) -> None:
        """Stop, from any thread. A consumer that is waiting gets `StopIteration`."""
        self._pipeline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _task_rows(engine: "Engine") -> int:
    """Many, since a task holds the GIL as long whatever its size, and ends with lanes idle."""
    rows, batch_bytes = engine.local_batch_size, engine.spec["image"].nbytes
    row_bytes = max(batch_bytes // rows, engine.catalog.mean_record_bytes)
    at_once = max(rows, _DECODING_BYTES // row_bytes)
    most = _MOST_TRANSFORMED_ROWS if engine.options.transform else _MOST_TASK_ROWS
    tasks = -(-rows // min(most, max(LANES, at_once // engine.workers)))
    return -(-rows // tasks)


def _rounds_at_once(engine: "Engine") -> int:
    """Planning holds the GIL about as long for 1,000 rows as for 8,000, so small rounds share it.

    Not where reads fill this process's memory, which is bounded round by round.
    """
    rows = min(_PLANNED_ROWS, _PLANNED_BYTES // engine.catalog.mean_record_bytes)
    rounds = rows // (ROUND_STEPS * engine.local_batch_size)
    return max(1, rounds) if engine.reader.kernel_reads else 1


class _Pipeline:
    """A feeder plans rounds and hands their reads, and then their rows, to two pools."""

    def __init__(self, engine: "Engine", step: int) -> None:
        self._engine = engine
        image = engine.spec["image"]
        remote = storage.is_remote(engine.dataset.uri)
        rows, self._task_rows = engine.local_batch_size, _task_rows(engine)
        self._read_ahead_bytes = remote * min(_READ_AHEAD_BYTES, _READ_AHEAD_BATCHES * image.nbytes)
        to_occupy_workers = 1 + -(-engine.workers // -(-rows // self._task_rows))
        prefetch = _REMOTE_PREFETCH_BATCHES if remote else _LOCAL_PREFETCH_BATCHES
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()  # a semaphore, but written in C
        for _ in range(max(to_occupy_workers, min(prefetch, _PREFETCH_BYTES // image.nbytes))):
            self._room.put(None)
        self._begun: queue.SimpleQueue[tuple[Batch, list[Pending[None]]] | None]
        self._begun = queue.SimpleQueue()
        self.closed = False
        readers = _REMOTE_READERS if remote else max(_LOCAL_READERS, engine.workers // 2)
        self._readers = Workers(readers, "shardkit-read")
        self._decoders = Workers(engine.workers, "shardkit-decode")
        self._feeder = Workers(1, "shardkit-feed")
        self._feeding = self._feeder.submit(self._feed, step)

    def take(self) -> Batch:
        try:
            if not self.closed and (begun := self._begun.get()):
                batch, tasks = begun
                for task in reversed(tasks):  # the last ends last, so this thread wakes once
                    task.result()
                self._room.put(None)
                return batch
            self._feeding.result()
        except CancelledError:
            if not self.closed:
                raise
        raise StopIteration

    def close(self) -> None:
        self.closed = True
        pools = (self._feeder, self._decoders, self._readers)
        for pool in pools:
            pool.stop()
        self._room.put(None)
        for pool in pools:
            pool.join(JOIN_SECONDS)
        self._begun.put(None)
        self._begun = queue.SimpleQueue()  # lets go of the batches that nobody took
        self._begun.put(None)

    def _feed(self, first_step: int) -> None:
        images = Recycler(self._engine.spec["image"])
        rows = range(self._engine.local_batch_size)
        parts = [rows[start : start + self._task_rows] for start in rows[:: self._task_rows]]
        try:
            for work, step in self._read_ahead(first_step):
                self._room.get()
                batch = {"image": images.take(), **work.describe(step)}
                tasks = [
                    self._decoders.submit(work.fill, step, part, batch["image"]) for part in parts
                ]
                self._begun.put((batch, tasks))
        finally:
            self._begun.put(None)

    def _read_ahead(self, first_step: int) -> Iterator[tuple[Work, int]]:
        """Each step of each round, once the reads of enough later steps have begun."""
        engine = self._engine
        rounds = engine.schedule.rounds(
            first_step,
            rank=engine.rank,
            world_size=engine.world_size,
            most_at_once=_rounds_at_once(engine),
        )
        ahead: deque[tuple[Work, int]] = deque()
        first_epoch = first_step // engine.steps_per_epoch
        cache_is_cold, given = bool(engine.options.cache), 0
        for share in rounds:
            if cache_is_cold and share.epoch > first_epoch:
                # Reading on now would fetch again what is still on its way to the cache.
                while ahead:
                    yield ahead.popleft()
                self._readers.wait()
                cache_is_cold = False
            work = Work(engine, share, self._readers)
            ahead.extend((work, step) for step in range(work.steps))
            enough = min(self._read_ahead_bytes * work.steps // max(1, work.nbytes), _MOST_STEPS)
            enough = min(enough, engine.steps_per_epoch)
            # Reading ahead builds up slowly, since one burst would take the CPUs from the decoders.
            while len(ahead) > max(_FEWEST_STEPS, min(enough, _OPENING_STEPS + given // 4)):
                given += 1
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()
