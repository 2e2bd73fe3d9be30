"""Telling what kind of archive a file is, and listing its members."""

import contextlib
import os
import re
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from shardkit import __version__, storage
from shardkit.errors import SourceError, StorageError
from shardkit.images.identify import LFS_ADVICE, LFS_POINTER

from .members import damaged
from .tars import BLOCK, header_size, index_tar
from .zips import index_zip

ARCHIVE_NAME = r"(?i)\.(zip|tar)$"
COMPRESSED_TAR_NAME = r"(?i)\.(tar\.(gz|bz2|xz|zst)|tgz|tbz2?|txz)$"
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f": "zstd"}
_WORTH_KEEPING_BYTES = 64 * 2**20


def index_archive(uri: str, size: int, stamp: int) -> pa.Table:
    """The `member_table` of a zip or a tar, told apart by content."""
    head = storage.read(uri, 0, BLOCK)
    if header_size(head) is not None or head == bytes(BLOCK):
        remote = storage.is_remote(uri) and size >= _WORTH_KEEPING_BYTES
        return _kept_index(uri, size, stamp) if remote else index_tar(uri, stamp)
    if head.startswith(b"PK"):
        return index_zip(uri)
    if head.startswith(LFS_POINTER):
        raise SourceError(f"{uri} is {LFS_ADVICE}.")
    for signature, program in _COMPRESSORS.items():
        if head.startswith(signature):
            raise SourceError(
                f"{uri} is compressed with {program}, so its members cannot be read by range. "
                f"Make it a plain tar: {_decompress_command(uri, program)}"
            )
    if re.search(ARCHIVE_NAME, uri):
        raise damaged(uri, f"it begins with {head[:24]!r}, as no zip or tar does")
    raise SourceError(f"{uri} is neither a folder, a zip nor a tar. Give one of those.")


def _decompress_command(uri: str, program: str) -> str:
    stem = re.sub(ARCHIVE_NAME, ".plain", re.sub(COMPRESSED_TAR_NAME, "", uri))
    packed, plain = shlex.quote(uri), shlex.quote(f"{stem}.tar")
    if storage.is_remote(uri):
        return f"gcloud storage cat {packed} | {program} -dc | gcloud storage cp - {plain}"
    return f"{program} -dc {packed} > {plain}"


def _kept_index(uri: str, size: int, stamp: int) -> pa.Table:
    """Indexing a tar in a bucket downloads it, so a dry run, a build and a resume share this."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    key = xxhash.xxh3_128_hexdigest(f"{__version__} {size} {stamp} {uri}".encode())
    path = cache / "shardkit" / "tars" / f"{key}.parquet"
    with contextlib.suppress(OSError, pa.ArrowException):
        return pq.read_table(path, page_checksum_verification=True)
    members = index_tar(uri, stamp)
    sink = pa.BufferOutputStream()
    pq.write_table(members, sink, compression="zstd", write_page_checksum=True)
    with contextlib.suppress(StorageError):  # a read-only home only costs time
        storage.write(str(path), sink.getvalue().to_pybytes())
    return members
