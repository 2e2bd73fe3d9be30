"""One shard as a loader reads it."""

import threading

from shardkit import storage
from shardkit.errors import CorruptShardError
from shardkit.format.records import missing_shard, read_records
from shardkit.support.arrays import Integers


class ShardFile:
    """Safe to call from many threads. `size` is what the manifest lists."""

    def __init__(self, uri: str, size: int) -> None:
        self.uri = uri
        self._size = size
        self._is_checked = False
        self._checking = threading.Lock()

    def read(
        self, start: int, length: int, offsets: Integers, lengths: Integers, identities: Integers
    ) -> bytes:
        """A range, in which the records at these offsets are sound and are those meant."""
        self.check_size()
        return read_records(self.uri, start, length, offsets, lengths, identities)

    def check_size(self) -> None:
        """Once, so that a copy that was cut short fails at its first record."""
        with self._checking:
            if self._is_checked:
                return
            if (found := storage.stat(self.uri)) is None:
                raise missing_shard(self.uri)
            if found.size != self._size:
                raise CorruptShardError(
                    f"{self.uri} holds {found.size:,} bytes but the manifest lists {self._size:,}. "
                    "A copy may have been cut short, or the dataset built anew; `shardkit verify` "
                    "lists every damaged shard."
                )
            self._is_checked = True
