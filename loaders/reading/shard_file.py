"""One shard as a loader reads it: pinned to one file, with every record's checksums checked."""

import threading

from shardkit import storage
from shardkit.errors import CorruptShardError, NotFoundError
from shardkit.format import tfrecord
from shardkit.kernel.binding import first_bad_record

from ..order.schedule import Integers


class ShardFile:
    """Safe to call from many threads. `size` is what the manifest lists."""

    def __init__(self, uri: str, size: int) -> None:
        self.uri = uri
        self._size = size
        self._generation: int | None = None
        self._pinning = threading.Lock()

    def read(self, start: int, length: int, offsets: Integers, lengths: Integers) -> bytes:
        """A range, in which the records at these offsets of the shard are sound."""
        for _ in range(2):  # a fault may have been on the way, and not in the file
            data = self._fetch(start, length)
            if (bad := first_bad_record(data, offsets - start, lengths)) is None:
                return data
        offset = int(offsets[bad])
        tfrecord.unframe(memoryview(data)[offset - start :][: lengths[bad]], self.uri, offset)
        raise CorruptShardError(f"The index entries around byte {offset:,} of {self.uri} overlap.")

    def _fetch(self, start: int, length: int) -> bytes:
        try:
            return storage.read(self.uri, start, length, object_generation=self.generation())
        except NotFoundError as error:
            raise CorruptShardError(
                f"Shard {self.uri} is missing, or was replaced while it was being read. Run the "
                "build again to restore it, then open a new loader."
            ) from error

    def generation(self) -> int:
        """The generation at first use, so that a rebuild cannot mix its records into a run."""
        if self._generation is not None:
            return self._generation
        with self._pinning:
            if self._generation is None:
                if (found := storage.stat(self.uri)) is None:
                    raise NotFoundError(f"{self.uri} does not exist.")
                if found.size != self._size:
                    raise CorruptShardError(
                        f"{self.uri} holds {found.size:,} bytes but the manifest lists "
                        f"{self._size:,}. A copy may have been cut short; `shardkit verify` lists "
                        "every damaged shard."
                    )
                self._generation = found.object_generation
            return self._generation
