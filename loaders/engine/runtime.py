"""The one reading engine behind every loader. It needs no training framework."""

import dataclasses
import hashlib
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit.dataset import open_dataset
from shardkit.errors import UsageError
from shardkit.kernel import library
from shardkit.support.cpus import usable_cpus
from shardkit.support.wording import option

from ..decoding.crops import Cropping
from ..decoding.drawing import Painter
from ..options import Options, whole
from ..order.balance import ClassBalance, weight_of_each_class
from ..order.schedule import BlockShuffle, Sampler, Schedule, block_records, local_batch_size
from ..order.state import State, check_same_run, decode_state, encode_state
from ..reading.catalog import open_catalog
from ..reading.reader import RecordReader
from ..stats.advice import Setup
from ..stats.monitor import Monitor
from .buffers import ArraySpec
from .stream import Stream

_MOST_WORKERS = 64  # beyond this, threads of one process only queue for the interpreter's lock
_WELL_ABOVE = 1.5


class Engine:
    """One replica's view of a split. It holds no position and no thread: its streams do.

    A host that feeds several devices is one replica here: `rank` is the host, of `world_size`.
    `local_replicas` is how many engines share this host's CPUs and memory.

    Attributes:
        spec: The shape and type of each key of a local batch.
        start_step: Where the options say to begin; 0 in evaluation.
        selection: The positions in the split of the records in `folds`; None for all.
    """

    def __init__(
        self,
        uri: str | os.PathLike[str],
        split: str,
        options: Options,
        *,
        rank: int = 0,
        world_size: int = 1,
        local_replicas: int = 1,
    ) -> None:
        library.load()  # so that any fault is reported here, and not from a thread
        self.options = options
        self.rank, self.world_size = rank, world_size
        self.local_replicas = whole("local_replicas", local_replicas, 1)
        self.local_batch_size = local_batch_size(
            options.global_batch_size, rank=rank, world_size=world_size
        )
        processes = options.processes or 1
        if self.local_batch_size % processes:
            raise UsageError(
                f"processes is {processes}, which does not divide a replica's "
                f"{self.local_batch_size} rows. Use a number that does."
            )
        cpus = min(_MOST_WORKERS * processes, -(-usable_cpus() // local_replicas))
        self.workers = options.workers or cpus
        self.dataset = open_dataset(uri, version=options.version)
        self.catalog = open_catalog(self.dataset, split)
        self.split = self.catalog.split
        self.selection = self.catalog.in_folds(options.folds) if options.folds else None
        self.columns = {
            name: self.catalog.column(name, options.missing_int) for name in options.columns
        }
        self.cropping = Cropping.of(options, self.dataset.manifest.default_crop)
        self._weights = weight_of_each_class(
            options.class_weights, self.dataset.manifest.class_count
        )
        self.schedule = self._schedule()
        self.steps_per_epoch = self.schedule.steps_per_epoch
        start_step = options.start_step + options.start_epoch * self.steps_per_epoch
        self.start_step = start_step if options.training else 0
        self.spec = self._spec()
        self.monitor = Monitor(self._setup(cpus))
        sampler = self.schedule.sampler
        repeats = sampler.repeats if isinstance(sampler, ClassBalance) else None
        self.reader = RecordReader(
            self.catalog, options, repeats=repeats, local_replicas=local_replicas
        )
        self.painter = Painter(self.catalog, self.reader, options.image_size)

    def stream(self, step: int = 0) -> Stream:
        """Start making local batches from `step`. Streams are independent of each other."""
        return Stream(self, whole("step", step))

    def state(self, step: int, *, native: bool = False) -> dict[str, Any]:
        """The checkpoint of a run that has taken `step` batches: plain JSON, alike on all ranks."""
        return encode_state(self._state(whole("step", step), native))

    def restore(self, state: Mapping[str, Any], *, native: bool = False) -> tuple["Engine", int]:
        """The engine and step with which a saved run goes on.

        The engine is this one, unless the dataset has been appended to since: then it is a new
        one on the version that the run began with, reporting to the same monitor.
        """
        saved, engine = decode_state(state), self
        if saved.version < self.dataset.version and self.options.version is None:
            engine = self._on_version(saved.version)
        elif saved.version != self.dataset.version and self.options.version is not None:
            raise UsageError(
                f"The state is from version {saved.version} of its dataset, but this loader has "
                f"version={self.options.version}. Leave version out, or make them agree."
            )
        check_same_run(saved, engine._state(0, native))
        return engine, saved.step if self.options.training else 0

    def _on_version(self, version: int) -> "Engine":
        options = dataclasses.replace(self.options, version=version)
        if options.class_weights is not None:  # an append numbers its new classes last
            classes = open_dataset(self.dataset.uri, version=version).manifest.class_count
            options = dataclasses.replace(options, class_weights=tuple(self._weights[:classes]))
        engine = Engine(
            self.dataset.uri,
            self.split.name,
            options,
            rank=self.rank,
            world_size=self.world_size,
            local_replicas=self.local_replicas,
        )
        engine.monitor = self.monitor
        return engine

    def _state(self, step: int, native: bool) -> State:
        options = self.options
        digest = hashlib.blake2b(self._weights.astype("<f8").tobytes(), digest_size=8).hexdigest()
        return State(
            step=step,
            version=self.dataset.version,
            fingerprint=self.dataset.manifest.fingerprint,
            split=self.split.name,
            training=options.training,
            seed=options.seed,
            global_batch_size=options.global_batch_size,
            folds=list(options.folds) if options.folds else None,
            class_power=options.class_power,
            class_weights=None if options.class_weights is None else digest,
            native=native and options.training,
        )

    def _schedule(self) -> Schedule:
        options, batch = self.options, self.options.global_batch_size
        chosen = slice(None) if self.selection is None else self.selection
        labels = self.catalog.label[chosen]
        records = len(labels)
        if options.training and batch > records:
            raise UsageError(
                f"global_batch_size is {batch:,}, but {self.split.name!r} has only {records:,} "
                f"records to train on. Lower it to {records:,} or less."
            )
        sampler: Sampler | None = None
        if options.balanced:
            sampler = ClassBalance(
                labels, self._weights, power=options.class_power, seed=options.seed
            )
        elif options.training:
            stored_bytes = int(self.catalog.length[chosen].sum(dtype=np.int64))
            size = block_records(
                records=records, stored_bytes=stored_bytes, global_batch_size=batch
            )
            sampler = BlockShuffle(records=records, block_records=size, seed=options.seed)
        return Schedule(
            records=records, global_batch_size=batch, seed=options.seed, sampler=sampler
        )

    def _spec(self) -> dict[str, ArraySpec]:
        rows = self.local_batch_size
        image = (rows, *self.options.image_size, self.dataset.manifest.channels)
        kinds: dict[str, Any] = {"label": np.int32, "index": np.int32, "mask": np.bool_}
        kinds |= {name: values.dtype for name, values in self.columns.items()}
        return {"image": ArraySpec(image, np.dtype(np.uint8))} | {
            name: ArraySpec((rows,), np.dtype(kind)) for name, kind in kinds.items()
        }

    def _setup(self, cpus: int) -> Setup:
        """Compares a sample of the stored sizes with what the crop needs."""
        sample = slice(None, None, 1 + len(self.split) // 1000)
        height, width = self.catalog.height[sample], self.catalog.width[sample]
        rows, columns = self.options.image_size
        fit = np.minimum if self.cropping.kind == "letterbox" else np.maximum
        enlargement = float(np.median(fit(rows / height, columns / width)))
        stored_side = int(np.median(np.minimum(height, width)))
        needed_side = round(stored_side * enlargement / self.cropping.center_fraction)
        if enlargement > _WELL_ABOVE and self.rank == 0:
            warnings.warn(
                f"image_size is {rows}×{columns}, but the stored images are about {stored_side} px "
                f"on the short side and will be enlarged {enlargement:.1f} times. Lower "
                f"image_size, or rebuild with {option('short_side', needed_side)}.",
                stacklevel=_callers_level(),
            )
        encoding = self.dataset.manifest.encoding
        return Setup(self.workers, cpus, stored_side, needed_side, encoding, self.options.cache)


def _callers_level() -> int:
    """The `stacklevel` of the code that made the loader, however deep its adapter is."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return len(list(itertools.takewhile(lambda name: name.startswith("shardkit."), modules)))
