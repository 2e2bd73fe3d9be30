"""The two ways in which a field gets into a batch."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.format.example import parse_example
from shardkit.format.fields.base import Features
from shardkit.kernel.binding import Rows
from shardkit.support.arrays import Integers

from ..reading.catalog import Catalog

Arrays = Mapping[str, NDArray[Any]]


class Crops(NamedTuple):
    """Some rows of a run of batches.

    Attributes:
        indices: Their records' positions in the split.
        crops: The kernel's, as [row, view], through every key that holds images.
        operations: For each of those views, [row, operation]; or None.
    """

    indices: Integers
    crops: Rows
    operations: Sequence[Rows | None]

    def part(self, rows: slice) -> "Crops":
        operations = [None if one is None else one[rows] for one in self.operations]
        return Crops(self.indices[rows], self.crops[rows], operations)


class TaskRows(NamedTuple):
    """A worker's few rows of a batch, whose records are in memory.

    Attributes:
        start: Where they begin among the rows of the run.
        rows: Where they are in the batch.
        images: The address of each one's stored image, which ends its payload.
        address: That of the batch's block.
        arrays: Gives the keys in that block.
    """

    start: int
    rows: range
    images: list[int]
    address: int
    arrays: Callable[[], Arrays]


class BatchField:
    """`row` has the shape and type of one row of each of its keys."""

    row: Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]]


class IndexedField(BatchField):
    """One that the index has, so that it takes a few array operations for each step."""

    def fill(self, step: Crops, batch: Arrays) -> None:
        raise NotImplementedError


class RecordField(BatchField):
    """One that workers make from the records."""

    def begin(
        self, run: Crops, places: Callable[[Sequence[str]], Integers]
    ) -> Callable[[TaskRows], None]:
        """What does a task of this run. `places` says where in a block some keys' views go."""
        raise NotImplementedError


def features_at(catalog: Catalog, index: int, image_address: int) -> Features:
    """Of a record that is in memory."""
    head = int(catalog.head_bytes(index))
    payload = ctypes.string_at(image_address - head, head + int(catalog.image_bytes[index]))
    return parse_example(payload, catalog.where(index))
