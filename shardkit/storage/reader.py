"""A stored file as a seekable Python file, for libraries that want one."""

import io
from typing import TYPE_CHECKING

from shardkit import storage
from shardkit.errors import NotFoundError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class RangeReader(io.RawIOBase):
    """Each `read` is one request for exactly those bytes. Wrap it in a `BufferedReader` to scan."""

    def __init__(self, uri: str) -> None:
        info = storage.stat(uri)
        if info is None:
            raise NotFoundError(f"{uri} does not exist.")
        self.uri = uri
        self.size, self.object_generation = info
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError(f"Cannot seek before the start of {self.uri}.")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self.size - self._position
        length = left if size is None or size < 0 else min(size, left)
        if length <= 0:
            return b""
        data = storage.read(
            self.uri, self._position, length, object_generation=self.object_generation
        )
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)
