"""Reading records from a shard, each checked to be the one that its index means.

A record is known by its content, and never by where it lies: a shard that was built anew can have
records of the very same sizes. An index holds each record's checksum, or else its id and label.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardkit import storage
from shardkit.errors import CorruptDatasetError, CorruptShardError, NotFoundError
from shardkit.format import tfrecord
from shardkit.format.manifest import StoredFile
from shardkit.format.parquet import read_listed_table
from shardkit.format.schema import CRC
from shardkit.kernel.binding import BY_ID, first_bad_record, identify
from shardkit.support.arrays import Integers

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Identities:
    """Four bytes that identify each record of a split. `kernel.h` defines them."""

    values: NDArray[np.uint32]
    index_ends: Integers  # just beyond the last record of each generation's index
    index_kinds: Integers  # BY_ID or 0

    def of(self, indices: Integers) -> Integers:
        """The identities of the records at these positions, in the form that the kernel takes."""
        kinds = self.index_kinds[np.searchsorted(self.index_ends, indices, side="right")]
        return np.asarray(kinds + self.values[indices])


def read_identities(indexes: Iterable[tuple[str, StoredFile]]) -> Identities:
    """Read the identities of the records in these index files, each with its dataset's root."""
    parts, ends, kinds = [np.empty(0, np.uint32)], [0], [0]
    for root, index in indexes:
        table = read_listed_table(root, index, [CRC], fallback=["id", "label"])
        if any(column.null_count for column in table.columns):
            raise CorruptDatasetError(f"{storage.join(root, index.path)} is damaged: it has gaps.")
        by_id = CRC not in table.column_names
        parts += map(_identify, table.to_batches()) if by_id else [table[CRC].to_numpy()]
        ends.append(ends[-1] + table.num_rows)
        kinds.append(BY_ID if by_id else 0)
    return Identities(np.concatenate(parts), np.array(ends), np.array(kinds))


def _identify(rows: pa.RecordBatch) -> NDArray[np.uint32]:
    ids = rows["id"].cast(pa.string())
    _, ends, text = ids.buffers()
    return identify(text.address, ends.address + 4 * ids.offset, rows["label"].to_numpy())


def with_one_reread(read: Callable[[], Result]) -> Result:
    """Read, and once more if the bytes are corrupt: they may have been damaged in transit."""
    try:
        return read()
    except CorruptShardError:
        return read()


def read_records(
    uri: str, start: int, length: int, offsets: Integers, lengths: Integers, identities: Integers
) -> bytes:
    """Read a range of a shard, and check the checksums and identities of the records in it."""

    def read() -> bytes:
        data = storage.read(uri, start, length)
        if (bad := first_bad_record(data, offsets - start, lengths, identities)) is None:
            return data
        offset = int(offsets[bad])
        try:
            tfrecord.unframe(memoryview(data)[offset - start :][: lengths[bad]], uri, offset)
        except CorruptShardError as error:
            advice = "If the dataset has been built anew, open it again."
            raise CorruptShardError(f"{error} {advice}") from None
        raise CorruptShardError(
            f"The record at byte {offset:,} of {uri} is not the one in the index. If the dataset "
            "has been built anew, open it again; if not, `shardkit verify` lists every wrong shard."
        )

    try:
        return with_one_reread(read)
    except NotFoundError as error:
        raise missing_shard(uri) from error


def missing_shard(uri: str) -> CorruptShardError:
    return CorruptShardError(
        f"Shard {uri} is missing. If the dataset has been built anew, open it again; if not, run "
        "the build again to restore it."
    )
