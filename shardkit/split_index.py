"""The index of a split, which answers questions about records by their positions."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardkit import storage
from shardkit.errors import CorruptShardError
from shardkit.format import class_lists, example, tfrecord
from shardkit.format.fields.base import Features
from shardkit.format.schema import Schema
from shardkit.format.shard_reading import Identities, read_identities, read_records
from shardkit.stored_split import StoredSplit, joined_column_kinds
from shardkit.support.arrays import Booleans, Integers
from shardkit.support.arrow import Ragged, with_values
from shardkit.support.threads import map_in_order

Positions = NDArray[Any]  # of integers

_SCANNED_AT_ONCE = 2**18
_COLUMN_READERS = 4
_RECORD_READERS = 16


class Entries(NamedTuple):
    """Where some records lie, and the sizes of their images. Each array has a value per record.

    `identity` is what the kernel checks a record against; `kernel.h` defines it.
    """

    shard: Integers
    offset: Integers
    length: Integers
    image_bytes: Integers
    height: Integers
    width: Integers
    identity: Integers

    def take(self, rows: slice | Integers) -> "Entries":
        return Entries._make([values[rows] for values in self])

    @property
    def head_bytes(self) -> Integers:
        """How many bytes of each record's payload come before its image."""
        return self.length - tfrecord.FRAMING_BYTES - self.image_bytes

    @property
    def image_offset(self) -> Integers:
        """Where each record's image begins in its shard."""
        return self.offset + self.length - tfrecord.FOOTER_BYTES - self.image_bytes


class StoredBoxes(NamedTuple):
    """The boxes of some records. `rows` says which of those records each box belongs to."""

    rows: Integers
    fractions: NDArray[np.float32]
    labels: NDArray[np.int32]
    is_crowd: Booleans


class SplitIndex:
    """The index of one split, or of several whose records follow each other.

    A position is a record's number in the whole, from 0. Callers ask by position and keep no
    column, so only this class knows what is in memory: each column that has been asked about.

    Args:
        parts: The splits. They have the same fields and the same number of channels.
        class_numbers: With several parts, the common number of each of each part's classes.

    Attributes:
        part_starts: The position of each part's first record, and then the number of records.
        encodings: The encoding of each shard's images.
        column_kinds: The kind of each kept column.
    """

    def __init__(
        self, parts: Sequence[StoredSplit], class_numbers: Sequence[Sequence[int]] = ()
    ) -> None:
        first = parts[0].manifest
        self.parts, self.name = parts, "+".join(part.name for part in parts)
        self.part_starts = np.cumsum([0, *(part.files.records for part in parts)])
        self.shards = [shard for part in parts for shard in part.files.shards]
        self.encodings = [part.manifest.encoding for part in parts for _ in part.files.shards]
        self.channels, self.column_kinds = first.channels, joined_column_kinds(parts)
        self.schema = Schema.of(
            first.encoding, first.channels, first.fields or (), self.column_kinds
        )
        self.class_count = len(set().union(*class_numbers)) if class_numbers else first.class_count
        # Each ends with -1, so that looking up the label -1 leaves a record unlabelled.
        self._class_numbers = [np.array([*numbers, -1], np.int32) for numbers in class_numbers]
        self._numpy_columns: dict[str, NDArray[Any]] = {}
        self._arrow_columns: dict[str, pa.Array] = {}

    def __len__(self) -> int:
        return int(self.part_starts[-1])

    @cached_property
    def shard_uris(self) -> tuple[str, ...]:
        return tuple(storage.join(p.root, s.path) for p in self.parts for s in p.files.shards)

    @property
    def column_names(self) -> list[str]:
        """The columns of the index, and the kept columns that only the records hold."""
        return [*self.schema.index.names, *self.schema.unindexed]

    @cached_property
    def mean_record_bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards) // len(self)

    # Questions by position.

    def scan(self, positions: Positions | None = None) -> Iterator[Positions]:
        """These positions, or all, in pieces that are small enough to ask about at once."""
        count = len(self) if positions is None else len(positions)
        for start in range(0, count, _SCANNED_AT_ONCE):
            stop = min(start + _SCANNED_AT_ONCE, count)
            yield np.arange(start, stop) if positions is None else positions[start:stop]

    def sample(self) -> Positions:
        """Up to 1,000 evenly spaced positions."""
        return np.arange(0, len(self), 1 + len(self) // 1000)

    def entries(self, positions: Positions) -> Entries:
        columns = [column[positions] for column in self._entry_columns]
        return Entries._make([*columns, self._identities.of(positions)])

    def numbers(self, column: str, positions: Positions) -> NDArray[Any]:
        """A column of numbers at these positions."""
        return np.asarray(self.whole_column(column)[positions])

    def values(self, column: str, positions: Positions) -> pa.Array:
        """A column of any type at these positions, with nulls for missing values."""
        return self._arrow_column(column).take(positions)

    def part_numbers(self, positions: Positions | int) -> Any:
        """Which of `parts` each record is from."""
        return np.searchsorted(self.part_starts, positions, side="right") - 1

    def rarest_classes(self, positions: Positions) -> NDArray[np.int32]:
        """Each record's class, or the rarest of its classes; -1 if it has none."""
        return self._rarest_classes[positions]

    def labels(self, positions: Positions) -> NDArray[Any]:
        """Each record's class; or multi-hot rows, where records have several classes or boxes."""
        if self._class_lists:
            return class_lists.multi_hot(self._class_lists, positions, self.class_count)
        return self.numbers("label", positions)

    def box_counts(self, positions: Positions) -> Integers:
        starts = self._boxes[0].starts
        return np.asarray(starts[positions + 1] - starts[positions])

    def boxes(self, positions: Positions) -> StoredBoxes:
        labels, fractions, is_crowd = self._boxes
        rows, places = labels.places(positions)
        return StoredBoxes(rows, fractions[places], labels.values[places], is_crowd[places])

    def record_name(self, entries: Entries, row: int = 0) -> str:
        """How an error message refers to one of these records."""
        uri = self.shard_uris[entries.shard[row]]
        return f"The record at byte {entries.offset[row]:,} of {uri}"

    def read_features(self, position: int) -> tuple[Features, str]:
        """Read a record from its shard. Returns its features and its `record_name`."""
        entry = self.entries(np.array([position]))
        uri, name = self.shard_uris[entry.shard[0]], self.record_name(entry)
        start, length = int(entry.offset[0]), int(entry.length[0])
        frame = read_records(uri, start, length, entry.offset, entry.length, entry.identity)
        payload = memoryview(frame)[tfrecord.HEADER_BYTES : -tfrecord.FOOTER_BYTES]
        return example.parse_example(payload, name), name

    def annotations(self, position: int, features: Features, record_name: str) -> dict[str, Any]:
        """A `Record`'s label, meta, boxes and mask. In format 1, `features` may be empty."""
        number, class_column = self.part_numbers(position), self.schema.classes.class_column
        part = self.parts[number]
        kept = part.kept_values(position - int(self.part_starts[number]), features)
        label = -1 if class_column else int(self.whole_column("label")[position])
        found = {"label": label, "meta": dict.fromkeys(self.column_kinds) | kept}
        for field in part.schema.fields:
            found |= field.read(features, record_name)
        if class_column and self._class_numbers:
            found[class_column] = self._class_numbers[number][found[class_column]]
        return found

    def damaged(self, position: int) -> CorruptShardError:
        """The error to raise for an entry that is impossible."""
        number = self.part_numbers(position)
        return CorruptShardError(
            f"The index of {self.parts[number].name!r} in {self.parts[number].root} is damaged: "
            f"its entry for record {position - self.part_starts[number]:,} cannot be right. Run "
            "the build again to restore it."
        )

    # Questions about the whole split.

    @cached_property
    def class_counts(self) -> Integers:
        """How many records have each class."""
        if self._class_lists:
            return class_lists.records_per_class(self._class_lists, self.class_count)
        return self.rarest_class_counts[:-1]

    @cached_property
    def rarest_class_counts(self) -> Integers:
        """How many records have each class as their rarest, and last how many have no class."""
        return np.roll(np.bincount(self._rarest_classes + 1, minlength=self.class_count + 1), -1)

    def integer_range(self, column: str) -> tuple[int, int]:
        """The least and the greatest value of a column of integers; zeros if it has no value."""
        values = self._arrow_columns.get(column) or self.table([column])[0]
        ends = pc.min_max(values).as_py()
        return ends["min"] or 0, ends["max"] or 0

    def all_ids(self) -> pa.Array:
        """Every id, for aligning what a user gives by id."""
        return self._arrow_column("id")

    def whole_column(self, column: str) -> NDArray[Any]:
        """A column of numbers as a read-only array."""
        if column not in self._numpy_columns:
            values = self.table([column])[0].to_numpy()
            values.setflags(write=False)
            self._numpy_columns[column] = values
        return self._numpy_columns[column]

    def table(self, columns: list[str]) -> pa.Table:
        """Read these columns. One that only the records hold takes reading every record."""
        if len(self.parts) == 1:
            return self._read_part(0, columns)
        types = {field.name: field.type for field in self.schema.index}
        types |= {key: column.arrow_type for key, column in self.schema.unindexed.items()}
        schema = pa.schema({name: types[name] for name in columns})
        tables = (self._read_renumbered(number, columns) for number in range(len(self.parts)))
        return pa.concat_tables([table.cast(schema) for table in tables])

    def check_entries(self) -> None:
        """Raise unless every entry is possible, since the kernel is given addresses from them."""
        columns, lists = [*self._entry_columns], self._class_lists
        if lists and (is_unknown := lists.values.astype(np.uint32) >= self.class_count).any():
            raise self.damaged(int(lists.rows[is_unknown.argmax()]))
        columns.append(self._rarest_classes)
        self._identities.of(np.arange(0))  # which reads them, and raises if they have gaps
        pa.default_memory_pool().release_unused()
        sizes = np.array([shard.bytes for shard in self.shards])
        for start in range(0, len(self), _SCANNED_AT_ONCE):
            piece = (column[start : start + _SCANNED_AT_ONCE + 1] for column in columns)
            shard, offset, length, image_bytes, height, width, label = piece
            possible = (shard >= 0) & (shard < len(sizes)) & (height > 0) & (width > 0)
            shard_bytes = sizes[np.where(possible, shard, 0).astype(int)]
            possible &= (offset >= 0) & (offset <= shard_bytes - length)
            possible &= (length > tfrecord.FRAMING_BYTES) & (image_bytes > 0)
            possible &= image_bytes <= length - tfrecord.FRAMING_BYTES
            possible &= (label >= -1) & (label < self.class_count)
            # Records follow each other without a gap, so an entry cannot point at a neighbour's.
            step, ends = np.diff(shard), offset[:-1] + length[:-1]
            possible[1:] &= (step >= 0) & (offset[1:] == np.where(step, 0, ends))
            if not possible.all():
                raise self.damaged(start + int(possible.argmin()))

    # Reading and keeping the columns.

    @cached_property
    def _entry_columns(self) -> list[NDArray[Any]]:
        return list(map_in_order(self.whole_column, Entries._fields[:-1], workers=_COLUMN_READERS))

    @cached_property
    def _identities(self) -> Identities:
        return read_identities((p.root, file) for p in self.parts for file in p.files.indexes)

    @cached_property
    def _class_lists(self) -> Ragged | None:
        """The classes of each record, where records have several classes or boxes."""
        column = self.schema.classes.class_column
        return Ragged.of(self.table([column])[0]) if column else None

    @cached_property
    def _rarest_classes(self) -> NDArray[np.int32]:
        if self._class_lists:
            return class_lists.rarest_classes(self._class_lists, self.class_count)
        return self.whole_column("label")

    @cached_property
    def _boxes(self) -> tuple[Ragged, NDArray[np.float32], Booleans]:
        corners, is_crowd = map(Ragged.of, self.table(["boxes", "box_is_crowd"]).columns)
        labels = self._class_lists
        assert labels
        is_wrong = (corners.lengths != 4 * labels.lengths) | (is_crowd.lengths != labels.lengths)
        if is_wrong.any():
            raise self.damaged(int(is_wrong.argmax()))
        return labels, corners.values.reshape(-1, 4), is_crowd.values

    def _arrow_column(self, column: str) -> pa.Array:
        if column not in self._arrow_columns:
            values = self.table([column])[0]
            if values.type == pa.string():  # one array of this type holds only 2 GB
                values = values.cast(pa.large_string())
            self._arrow_columns[column] = values.combine_chunks()
        return self._arrow_columns[column]

    def _read_part(self, number: int, names: list[str]) -> pa.Table:
        part = self.parts[number]
        in_records = [column for key, column in part.schema.unindexed.items() if key in names]
        table = part.read_index([name for name in names if name not in part.schema.unindexed])
        if not in_records:
            return table

        def read(position: int) -> list[Any]:
            features = self.read_features(position)[0]
            return [column.value(features) for column in in_records]

        positions = range(*self.part_starts[number : number + 2])
        rows = list(map_in_order(read, positions, workers=_RECORD_READERS))
        found = {
            column.key: pa.array([row[place] for row in rows], column.arrow_type)
            for place, column in enumerate(in_records)
        }
        return pa.table([found[name] if name in found else table[name] for name in names], names)

    def _read_renumbered(self, number: int, names: list[str]) -> pa.Table:
        """One of several parts, with the shard and class numbers of the whole."""
        part, class_numbers = self.parts[number], self._class_numbers[number]
        known = {*part.schema.index.names, *part.schema.unindexed}
        table = self._read_part(number, [name for name in names if name in known] or ["shard"])
        columns = {name: table[name] if name in known else pa.nulls(len(table)) for name in names}

        def renumbered(labels: pa.ChunkedArray) -> pa.ChunkedArray:
            """An impossible label stays impossible, so that `check_entries` finds it."""
            stored = labels.fill_null(-2).to_numpy()
            is_known = (stored >= -1) & (stored < part.manifest.class_count)
            return pa.chunked_array([np.where(is_known, class_numbers[stored * is_known], -2)])

        if "label" in columns:
            columns["label"] = renumbered(table["label"])
        if (name := self.schema.classes.class_column) in columns:
            columns[name] = with_values(table[name], renumbered(pc.list_flatten(table[name])))
        if "shard" in columns:
            shards_before = sum(len(earlier.files.shards) for earlier in self.parts[:number])
            columns["shard"] = pc.add(table["shard"], shards_before)
        return pa.table(columns)
