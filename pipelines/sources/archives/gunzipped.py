"""Ranges of gzipped files, from a copy that each machine unpacks once into its temporary folder.

Every shard takes records from every file, and gzip can be read only from its start: without the
copy, each task would unpack the whole input.
"""

import atexit
import contextlib
import fcntl
import functools
import gzip
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import xxhash

from shardkit import storage
from shardkit.errors import StorageError
from shardkit.storage.reader import RangeReader

from .members import damaged

_READ_BYTES = 8 * 2**20
_IN_USE = "in-use"


@contextlib.contextmanager
def open_stream(uri: str, *, gzipped: bool) -> Iterator[io.BufferedIOBase]:
    """A file's content from start to end, fetched in large pieces."""
    file = io.BufferedReader(RangeReader(uri), _READ_BYTES)
    try:
        yield gzip.GzipFile(fileobj=file) if gzipped else file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise damaged(uri, f"it does not unpack ({error})") from None


def read_gunzipped(uri: str, stamp: int, start: int, length: int) -> bytes:
    """A range of a gzipped file's content. `stamp` tells it from an earlier file of that name."""
    try:
        copy = _folder(tempfile.gettempdir()) / xxhash.xxh3_128_hexdigest(f"{stamp} {uri}".encode())
        if not copy.exists():
            _unpack(uri, copy)
    except OSError as error:
        raise StorageError(
            f"Cannot unpack {uri} into {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a "
            "folder with room for all the input, or gunzip the files first."
        ) from error
    return storage.read(str(copy), start, length)


def _unpack(uri: str, copy: Path) -> None:
    partial = copy.with_suffix(".partial")
    with copy.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not copy.exists():
            with open_stream(uri, gzipped=True) as stream, partial.open("wb") as file:
                shutil.copyfileobj(stream, file, _READ_BYTES)
            partial.rename(copy)


@functools.cache
def _folder(parent: str) -> Path:
    """The folder of copies. The last process to use it empties it as it exits."""
    folder = Path(parent, f"shardkit-gunzipped-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise StorageError(f"{folder} belongs to another user. Set TMPDIR to a folder of yours.")
    descriptor = os.open(folder / _IN_USE, os.O_RDWR | os.O_CREAT)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    atexit.register(_leave, folder, descriptor)
    return folder


def _leave(folder: Path, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path in folder.iterdir():
            if path.name != _IN_USE:
                path.unlink()
    os.close(descriptor)
