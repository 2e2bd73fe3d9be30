"""The files under a source's root, whether they lie in folders, zips or tars."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardkit import storage
from shardkit.support import arrow

from .. import names
from ..archives.members import SEPARATOR
from ..archives.reading import read_member
from ..archives.scratch import FindCopy
from ..indexing.indexer import Indexer

FILES = pa.schema(
    {
        "path": pa.string(),
        "location": pa.large_string(),
        "size": pa.int64(),
        "stamp": pa.int64(),
        "handle": pa.binary(),
    }
)


class File(NamedTuple):
    """A file of a tree. `handle` says where it lies in an archive, and is None for a loose file."""

    path: str
    location: str
    size: int
    stamp: int
    handle: bytes | None

    def read(self, indexer: Indexer) -> bytes:
        return read_file(self.location, self.handle, self.size, indexer.find_copy)


@dataclass(frozen=True)
class Tree:
    """Files by their `path` below a root, with the `Listing` columns that say how to read them.

    `prefix` and a path make an address to show to the user.
    """

    prefix: str
    files: pa.Table

    def __len__(self) -> int:
        return int(self.files.num_rows)

    def __str__(self) -> str:
        return self.prefix.removesuffix(SEPARATOR).removesuffix("/")

    @property
    def paths(self) -> pa.ChunkedArray:
        return self.files["path"]

    def folders(self) -> list[str]:
        """The folders at the top, in order."""
        return sorted(pc.unique(names.first_part(self.paths)).drop_null().to_pylist())

    def only_folder(self) -> str | None:
        """The folder at the top, if every file is in that one."""
        top, slash, _ = str(self.paths[0].as_py() if len(self) else "").partition("/")
        return top if slash and pc.all(pc.starts_with(self.paths, f"{top}/")).as_py() else None

    def depth(self) -> int:
        """How many folders down the deepest file is."""
        return int(pc.max(pc.count_substring(self.paths, "/")).as_py() or 0)

    def unwrapped(self, least_depth: int = 0) -> "Tree":
        """The tree below any folders that hold every file, but still `least_depth` folders deep."""
        if not (only := self.only_folder()) or (least_depth and self.depth() <= least_depth):
            return self
        return self.below(only).unwrapped(least_depth)

    def where(self, mask: pa.ChunkedArray) -> "Tree":
        """The files for which `mask` is true."""
        return Tree(self.prefix, arrow.where(self.files, mask))

    def images(self) -> "Tree":
        """The files that may be images: all but tables, documents and archives."""
        return self.where(names.may_be_image(self.paths))

    def below(self, folder: str) -> "Tree":
        """The files in a folder, with paths relative to that folder."""
        if not folder:
            return self
        inside = self.where(pc.starts_with(self.paths, f"{folder}/"))
        paths = pc.binary_replace_slice(inside.paths, 0, len(folder.encode()) + 1, "")
        return Tree(f"{self.prefix}{folder}/", inside.files.set_column(0, "path", paths))

    def moved_into(self, folder: str) -> "Tree":
        """The same files with `folder`, which is empty or ends in a slash, before each path."""
        return self.with_paths(names.prefixed(folder, self.paths))

    def with_paths(self, paths: pa.ChunkedArray) -> "Tree":
        return Tree(self.prefix, self.files.set_column(0, "path", paths))

    def matching(self, pattern: str) -> "Tree":
        """The files in whose paths a regular expression finds a match."""
        return self.where(pc.match_substring_regex(self.paths, pattern))

    def named(self, pattern: str) -> list[str]:
        """The paths in which a regular expression finds a match, nearest the root first."""
        found = self.paths.filter(pc.match_substring_regex(self.paths, pattern)).to_pylist()
        return sorted(found, key=lambda path: (path.count("/"), path))

    def file(self, path: str) -> File:
        return File(**self.files.slice(pc.index(self.paths, path).as_py(), 1).to_pylist()[0])

    def each(self) -> Iterator[File]:
        for batch in self.files.to_batches(max_chunksize=1024):
            yield from (File(**row) for row in batch.to_pylist())


def read_file(location: str, handle: bytes | None, size: int, find_copy: FindCopy) -> bytes:
    """The content of one of a tree's files."""
    return read_member(location, handle, size, find_copy) if handle else storage.read(location)


def split_address(root: str) -> tuple[str, str]:
    """An archive and a path within it; any other location comes back whole.

    >>> split_address("/data/pets.zip!/train"), split_address("/data/pets")
    (('/data/pets.zip', 'train'), ('/data/pets', ''))
    """
    match = re.fullmatch(rf"(?is)(.*?{names.ARCHIVE_SUFFIX})!(?:/(.*))?", root)
    return (match[1], match[2] or "") if match else (root, "")
