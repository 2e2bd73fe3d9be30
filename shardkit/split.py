"""Random access to one split, and what its index says."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from shardkit import storage
from shardkit.errors import CorruptDatasetError, UsageError
from shardkit.format import example, tfrecord
from shardkit.format.index import META, index_schema
from shardkit.format.manifest import Manifest
from shardkit.format.parquet import read_listed_table
from shardkit.format.records import Identities, read_identities, read_records
from shardkit.images.stored import Pixels, decode_stored


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """One stored image.

    Attributes:
        id: Its name in the source.
        label: Its class number, or -1.
        image: uint8 pixels, [height, width, channels].
        encoded: The image as it is stored.
        meta: The kept columns; None where a value is missing.
    """

    id: str
    label: int
    image: Pixels = field(repr=False)
    encoded: bytes = field(repr=False)
    meta: dict[str, int | float | str | None]


class Split:
    """A sequence of `Record`s. Everything else here comes from the index, and reads no shard."""

    def __init__(self, root: str, manifest: Manifest, name: str) -> None:
        self.name = name
        self._root = root
        self._manifest = manifest
        self._files = manifest.splits[name]
        self._records = self._files.records
        self._schema = index_schema(manifest.columns)
        self._arrays: dict[str, NDArray[Any]] = {}

    def __len__(self) -> int:
        return self._records

    def __getitem__(self, index: SupportsIndex) -> Record:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"Split {self.name!r} has {len(self):,} records; {position} is none.")
        shard, offset, length, height, width = (
            int(self.array(name)[position])
            for name in ("shard", "offset", "length", "height", "width")
        )
        uri = self.shard_uris[shard]
        where = f"The record at byte {offset:,} of {uri}"
        identity = self._identities.of(np.array([position % len(self)]))
        frame = read_records(uri, offset, length, np.array([offset]), np.array([length]), identity)
        payload = memoryview(frame)[tfrecord.HEADER_BYTES : -tfrecord.FOOTER_BYTES]
        features: dict[str, Any] = example.decode_example(payload, where)
        encoded = features[example.ENCODED][0]
        shape = (height, width, self._manifest.channels)
        return Record(
            id=features[example.ID][0].decode(),
            label=features[example.LABEL][0],
            image=decode_stored(encoded, self._manifest.encoding, shape, where),
            encoded=encoded,
            meta=self._meta_of(position),
        )

    def __iter__(self) -> Iterator[Record]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return f"<Split {self.name}: {len(self):,} records in {len(self._files.shards):,} shards>"

    @cached_property
    def shard_uris(self) -> tuple[str, ...]:
        """Where the shards are, in record order."""
        return tuple(storage.join(self._root, shard.path) for shard in self._files.shards)

    @property
    def labels(self) -> NDArray[np.int32]:
        """Each record's class number; -1 if it is unlabelled."""
        return self.array("label")

    @cached_property
    def class_counts(self) -> NDArray[np.int64]:
        """Records of each class, by class number."""
        return np.bincount(self.labels[self.labels >= 0], minlength=self._manifest.class_count)

    def ids(self, indices: ArrayLike) -> list[str]:
        """The ids at these positions, such as a batch's `index`. Padding (-1) is an error."""
        positions = np.asarray(indices).ravel()
        if positions.size and positions.dtype.kind not in "iu":
            raise UsageError(f"indices must be integers, not {positions.dtype}.")
        if (outside := positions[(positions < 0) | (positions >= len(self))]).size:
            advice = ' It is padding: use batch["index"][batch["mask"]].' * bool(outside[0] == -1)
            raise UsageError(
                f"Index {outside[0]} is outside the {len(self):,} records of {self.name!r}.{advice}"
            )
        return list(self._ids.take(positions.astype(np.int64)).to_pylist())

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """The index, or some of its columns, as an Arrow table with a row for each record."""
        names = list(self._schema.names if columns is None else columns)
        if unknown := [name for name in names if name not in self._schema.names]:
            raise UsageError(
                f"The index has no column {unknown[0]!r}; it has {', '.join(self._schema.names)}."
            )
        return self._read_table(names)

    def _read_table(self, names: list[str]) -> pa.Table:
        parts = [read_listed_table(self._root, index, names) for index in self._files.indexes]
        if (rows := sum(part.num_rows for part in parts)) != len(self):
            uris = [storage.join(self._root, index.path) for index in self._files.indexes]
            raise CorruptDatasetError(
                f"{', '.join(uris)} indexes {rows:,} records but the manifest lists {len(self):,}. "
                "`shardkit verify` lists every damaged file."
            )
        return pa.concat_tables(parts)

    def array(self, column: str) -> NDArray[Any]:
        """A numeric column of the index as a read-only array, fetched once."""
        if column not in self._arrays:
            values = self.table([column])[column].to_numpy()
            values.setflags(write=False)
            self._arrays[column] = values
        return self._arrays[column]

    def _meta_of(self, position: int) -> dict[str, Any]:
        return {name: self._meta[META + name][position].as_py() for name in self._manifest.columns}

    @cached_property
    def _ids(self) -> pa.Array:
        return self.table(["id"])["id"].cast(pa.large_string()).combine_chunks()

    @cached_property
    def _identities(self) -> Identities:
        return read_identities(self._root, self._files)

    @cached_property
    def _meta(self) -> pa.Table:
        return self.table([META + name for name in self._manifest.columns])
