"""Recognising a tar, compressed or not, and indexing it."""

import re
import tempfile
from dataclasses import dataclass, replace

import pyarrow as pa

from shardkit import storage
from shardkit.errors import SourceError
from shardkit.images.identify import LFS_ADVICE, LFS_POINTER
from shardkit.storage.reader import RangeReader

from ..archives.compression import READ_BYTES, codec_of, unpacking
from ..archives.members import damaged, member_table
from ..archives.tars import BLOCK, begins_as_tar, scan_tar
from ..names import ARCHIVE_NAME
from .container import Container, IndexTask

HEADS_AT_ONCE = 32  # threads that call `as_tar`
_FIRST_BYTES = 2 * 2**20
_PIECE_BYTES = 2**20


@dataclass(frozen=True, kw_only=True)
class Tar(Container):
    """A tar, whose listing is a `member_table`. If it is compressed, its copy is the plain tar.

    Attributes:
        text_names: A pattern of the members whose content the listing has, as `text`.
    """

    codec: str | None = None
    text_names: str | None = None

    @property
    def copy_bytes(self) -> int:
        return self.size if self.codec else 0

    def index(self, task: IndexTask) -> tuple[pa.Table, float]:
        if self.codec:
            is_unpacked = storage.stat(task.copy_uri) and not self.most_bytes
            share = 1.0 if is_unpacked else self._unpack(task)
            file = RangeReader(task.copy_uri)
            stop = file.size if share < 1 else None
        else:
            file, stop = task.open(), self.most_bytes
            share = min(1, (stop or self.size) / self.size)
        is_cut = bool(self.codec and stop)
        members, texts = scan_tar(
            file, self.uri, stop=stop, text_names=self.text_names, is_cut=is_cut
        )
        table = member_table(self.uri, members, self.stamp, self.key if self.codec else b"")
        if self.text_names:
            column = [texts.get(offset) for _, _, _, offset, _, _ in members]
            table = table.append_column("text", pa.array(column, pa.large_binary()))
        return table, share

    def first_members(self) -> pa.Table:
        """The `member_table` of the tar's start. Its handles cannot be read: no copy is kept."""
        start = replace(self, most_bytes=_FIRST_BYTES)
        with tempfile.TemporaryDirectory(prefix="shardkit-") as folder:
            return start.index(IndexTask(start, folder))[0]

    def _unpack(self, task: IndexTask) -> float:
        """Write the copy, and return the share of the compressed file that it covers."""
        file, read_bytes = task.open(), _PIECE_BYTES // 16 if self.most_bytes else READ_BYTES
        with unpacking(file, self.uri, self.codec, read_bytes) as tar, task.copying() as copy:
            while piece := tar.read(read_bytes if self.most_bytes else _PIECE_BYTES):
                if not (copy.size or begins_as_tar(piece)):
                    raise SourceError(
                        f"{self.uri} is compressed with {self.codec}, but what it holds is no "
                        "tar. Give a folder, a zip or a tar."
                    )
                copy.write(piece)
                if self.most_bytes and self.most_bytes <= file.tell() < self.size:
                    return file.tell() / self.size
        return 1


def as_tar(uri: str, size: int, stamp: int) -> Tar | None:
    """A `Tar` if the file's content is a tar, and None if it is a zip. Raises for others."""
    head = storage.read(uri, 0, BLOCK)
    codec = None if begins_as_tar(head) else codec_of(head)
    if codec or begins_as_tar(head):
        return Tar(uri=uri, size=size, stamp=stamp, codec=codec)
    if head.startswith(b"PK"):
        return None
    if head.startswith(LFS_POINTER):
        raise SourceError(f"{uri} is {LFS_ADVICE}.")
    if re.search(ARCHIVE_NAME, uri):
        raise damaged(uri, f"it begins with {head[:24]!r}, as no zip or tar does")
    raise SourceError(f"{uri} is neither a folder, a zip nor a tar. Unpack any other archive.")
