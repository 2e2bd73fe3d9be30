"""Several splits as one, with their classes matched by name."""

import dataclasses
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import SupportsIndex

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from shardkit.dataset import Dataset
from shardkit.errors import UsageError
from shardkit.format.index import index_schema
from shardkit.format.manifest import ColumnKind
from shardkit.split import Record, Split


class JoinedDataset(Dataset):
    """The first part's dataset, but with the classes of them all."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        first = datasets[0]
        for other in datasets:
            if other.manifest.channels != first.manifest.channels:
                raise UsageError(
                    f"{first.uri} and {other.uri} cannot be mixed: one is grey and the other has "
                    "colour. Build them with the same number of channels."
                )
        classes = list(dict.fromkeys(name for one in datasets for name in one.classes))
        super().__init__(first.uri, replace(first.manifest, class_count=len(classes)))
        vars(self)["classes"] = classes


class JoinedSplit(Split):
    """The parts' records, one part after another. It has the kept columns that any of them has.

    Attributes:
        starts: The position of each part's first record, and then the length.
        columns: The kind of each kept column.
    """

    def __init__(self, dataset: Dataset, parts: Sequence[tuple[Dataset, Split]]) -> None:
        self.name = "+".join(split.name for _, split in parts)
        self.starts = np.cumsum([0, *(len(split) for _, split in parts)])
        self.columns = _joined_columns([one for one, _ in parts])
        self._parts = parts
        self._manifest = replace(dataset.manifest, columns=self.columns)
        self._records, self._schema = int(self.starts[-1]), index_schema(self.columns)
        self._arrays = {}
        numbers = {name: number for number, name in enumerate(dataset.classes)}
        # The last is where -1, for no label, lands.
        self._labels = [
            np.array([*map(numbers.get, one.classes), -1], np.int32) for one, _ in parts
        ]

    def __getitem__(self, index: SupportsIndex) -> Record:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"Split {self.name!r} has {len(self):,} records; {position} is none.")
        position %= len(self)
        part = int(np.searchsorted(self.starts, position, side="right")) - 1
        record = self._parts[part][1][position - self.starts[part]]
        label, meta = (
            int(self._labels[part][record.label]),
            dict.fromkeys(self.columns) | record.meta,
        )
        return dataclasses.replace(record, label=label, meta=meta)

    def __repr__(self) -> str:
        return f"<Split {self.name}: {len(self):,} records in {len(self.shard_uris):,} shards>"

    @cached_property
    def shard_uris(self) -> tuple[str, ...]:
        """Where the shards are, in record order."""
        return tuple(uri for _, split in self._parts for uri in split.shard_uris)

    def _read_table(self, names: list[str]) -> pa.Table:
        tables, first_shard = [], 0
        for (dataset, split), labels in zip(self._parts, self._labels, strict=True):
            has = index_schema(dataset.manifest.columns).names
            own = split.table([name for name in names if name in has] or ["label"])
            columns = {n: own[n] if n in has else pa.nulls(len(split)) for n in names}
            if "label" in columns:
                columns["label"] = labels[split.labels]
            if "shard" in columns:
                columns["shard"] = own["shard"].to_numpy() + first_shard
            tables.append(pa.table(columns).cast(pa.schema(map(self._schema.field, names))))
            first_shard += len(split.shard_uris)
        return pa.concat_tables(tables)


def _joined_columns(datasets: Sequence[Dataset]) -> dict[str, ColumnKind]:
    """Integers give way to floats, and numbers to text."""
    order: list[ColumnKind] = ["int", "float", "text"]
    kinds: dict[str, ColumnKind] = {}
    for dataset in datasets:
        for name, kind in dataset.manifest.columns.items():
            kinds[name] = max(kinds.get(name, kind), kind, key=order.index)
    return kinds
