"""Which bytes become which row of which step, with which crop. Every loader begins with one."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.dataset import Dataset, open_dataset
from shardkit.errors import UsageError
from shardkit.split import Split
from shardkit.support.arrays import Integers

from ..decoding.crops import Cropping
from ..options import Options, require_int
from ..order.balance import ClassBalance, weight_of_each_class
from ..order.schedule import BlockShuffle, Round, Sampler, Schedule, block_records, local_batch_size
from ..order.state import State, check_same_run, decode_state, encode_state
from ..reading.catalog import Catalog, open_catalog
from .buffers import ArraySpec


@dataclass(frozen=True, kw_only=True, eq=False)
class ReadPlan:
    """One replica's view of a split. It holds no position, thread, cache or counter.

    A host that feeds several devices is one replica here: `rank` is the host, of `world_size`.

    Attributes:
        selection: The positions in the split of the records in `folds`; None for all.
        columns: The kept columns that batches hold, with a value for each record of the split.
        class_weights: One for each class.
    """

    options: Options
    rank: int
    world_size: int
    catalog: Catalog
    selection: NDArray[np.int32] | None
    columns: Mapping[str, NDArray[Any]]
    class_weights: NDArray[np.float64]
    cropping: Cropping
    schedule: Schedule

    @property
    def dataset(self) -> Dataset:
        return self.catalog.dataset

    @property
    def split(self) -> Split:
        return self.catalog.split

    @property
    def steps_per_epoch(self) -> int:
        return self.schedule.steps_per_epoch

    @cached_property
    def local_batch_size(self) -> int:
        batch = self.options.global_batch_size
        return local_batch_size(batch, rank=self.rank, world_size=self.world_size)

    @property
    def start_step(self) -> int:
        """Where the options say to begin; 0 in evaluation."""
        step = self.options.start_step + self.options.start_epoch * self.steps_per_epoch
        return step if self.options.training else 0

    @cached_property
    def spec(self) -> dict[str, ArraySpec]:
        """The shape and type of each key of a local batch."""
        rows = self.local_batch_size
        image = (rows, *self.options.image_size, self.dataset.manifest.channels)
        kinds: dict[str, Any] = {"label": np.int32, "index": np.int32, "mask": np.bool_}
        kinds |= {name: values.dtype for name, values in self.columns.items()}
        return {"image": ArraySpec(image, np.dtype(np.uint8))} | {
            name: ArraySpec((rows,), np.dtype(kind)) for name, kind in kinds.items()
        }

    def rounds(self, step: int, *, most_at_once: int = 1) -> Iterator[Round]:
        """This replica's, from `step` on."""
        return self.schedule.rounds(
            step, rank=self.rank, world_size=self.world_size, most_at_once=most_at_once
        )

    def in_split(self, records: Integers) -> Integers:
        """The positions in the split of the schedule's records."""
        return records if self.selection is None else self.selection[records].astype(np.int64)

    def for_replica(self, rank: int, world_size: int) -> "ReadPlan":
        """Another share of the same global batches."""
        local_batch_size(self.options.global_batch_size, rank=rank, world_size=world_size)
        return dataclasses.replace(self, rank=rank, world_size=world_size)

    def state(self, step: int, *, native: bool = False) -> dict[str, Any]:
        """The checkpoint of a run that has taken `step` batches: plain JSON, alike on all ranks."""
        return encode_state(self._state(require_int("step", step), native))

    def restore(self, state: Mapping[str, Any], *, native: bool = False) -> tuple["ReadPlan", int]:
        """The plan and step with which a saved run goes on.

        The plan is this one, unless the dataset has been appended to since: then it is a new one,
        on the version that the run began with.
        """
        saved, plan = decode_state(state), self
        if saved.version < self.dataset.version and self.options.version is None:
            plan = self._on_version(saved.version)
        elif saved.version != self.dataset.version and self.options.version is not None:
            raise UsageError(
                f"The state is from version {saved.version} of its dataset, but this loader has "
                f"version={self.options.version}. Leave version out, or make them agree."
            )
        check_same_run(saved, plan._state(0, native))
        return plan, saved.step if self.options.training else 0

    def _on_version(self, version: int) -> "ReadPlan":
        options = dataclasses.replace(self.options, version=version)
        if options.class_weights is not None:  # an append numbers its new classes last
            classes = open_dataset(self.dataset.uri, version=version).manifest.class_count
            weights = tuple(self.class_weights[:classes])
            options = dataclasses.replace(options, class_weights=weights)
        uri, split = self.dataset.uri, self.split.name
        return plan_reading(uri, split, options, rank=self.rank, world_size=self.world_size)

    def _state(self, step: int, native: bool) -> State:
        options = self.options
        weights = self.class_weights.astype("<f8").tobytes()
        digest = hashlib.blake2b(weights, digest_size=8).hexdigest()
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


def plan_reading(
    uri: str | os.PathLike[str], split: str, options: Options, *, rank: int = 0, world_size: int = 1
) -> ReadPlan:
    """Open a split's index, and settle the options against it."""
    local_batch_size(options.global_batch_size, rank=rank, world_size=world_size)  # fail early
    dataset = open_dataset(uri, version=options.version)
    catalog = open_catalog(dataset, split)
    selection = catalog.in_folds(options.folds) if options.folds else None
    columns = {name: catalog.column(name, options.missing_int) for name in options.columns}
    weights = weight_of_each_class(options.class_weights, dataset.manifest.class_count)
    return ReadPlan(
        options=options,
        rank=rank,
        world_size=world_size,
        catalog=catalog,
        selection=selection,
        columns=columns,
        class_weights=weights,
        cropping=Cropping.of(options, dataset.manifest.default_crop),
        schedule=_schedule(options, catalog, selection, weights),
    )


def _schedule(
    options: Options,
    catalog: Catalog,
    selection: NDArray[np.int32] | None,
    class_weights: NDArray[np.float64],
) -> Schedule:
    chosen = slice(None) if selection is None else selection
    labels, batch = catalog.label[chosen], options.global_batch_size
    records = len(labels)
    if options.training and batch > records:
        raise UsageError(
            f"global_batch_size is {batch:,}, but {catalog.split.name!r} has only {records:,} "
            f"records to train on. Lower it to {records:,} or less."
        )
    sampler: Sampler | None = None
    if options.balanced:
        sampler = ClassBalance(labels, class_weights, power=options.class_power, seed=options.seed)
    elif options.training:
        stored_bytes = int(catalog.length[chosen].sum(dtype=np.int64))
        size = block_records(records=records, stored_bytes=stored_bytes, global_batch_size=batch)
        sampler = BlockShuffle(records=records, block_records=size, seed=options.seed)
    return Schedule(records=records, global_batch_size=batch, seed=options.seed, sampler=sampler)
