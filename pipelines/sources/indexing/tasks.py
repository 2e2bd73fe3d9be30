"""Indexing one container: what a Beam worker does. Running it twice, even at once, is harmless."""

import contextlib
from collections.abc import Callable, Sequence

import msgspec
import pyarrow as pa
import xxhash

from shardkit import storage
from shardkit.format.parquet import encode_table
from shardkit.storage.base import UploadLostError

from ..archives.scratch import copy_uri, listing_uri
from .arrays import StoredArray
from .base import Container, Task
from .parquet import ParquetFile
from .records import RecordFile
from .tars import Tar

SHARE = b"shardkit.share"  # in a listing's metadata: how much of its container it covers
_KINDS = {kind.__name__: kind for kind in (Tar, ParquetFile, RecordFile, StoredArray)}
_UPLOAD_RESTARTS = 2


def index(
    container: Container, folder: str, on_read: Callable[[int], None] = lambda _: None
) -> None:
    """Write its copy, if it needs one, and then its listing; unless both are there."""
    if all(map(storage.stat, files_of(container, folder))):
        return
    for _ in range(_UPLOAD_RESTARTS):
        with contextlib.suppress(UploadLostError):
            _store(container, folder, on_read)
            return
    _store(container, folder, on_read)


def _store(container: Container, folder: str, on_read: Callable[[int], None]) -> None:
    listing = listing_of(container, Task(container, folder, on_read))
    storage.write(listing_uri(folder, container.key), encode_table(listing))


def listing_of(container: Container, task: Task) -> pa.Table:
    table, share = container.index(task)
    return table.replace_schema_metadata({**(table.schema.metadata or {}), SHARE: repr(share)})


def files_of(container: Container, folder: str) -> list[str]:
    """Those that its task leaves."""
    key = container.key
    return [listing_uri(folder, key), *[copy_uri(folder, key)] * bool(container.copy_bytes)]


def encode_tasks(containers: Sequence[Container]) -> tuple[str, bytes]:
    """The name and the content of a file that lists them. Each line is a task."""
    data = b"\n".join(msgspec.json.encode((type(one).__name__, one)) for one in containers)
    return f"{xxhash.xxh3_64_hexdigest(data)}.tasks", data


def decode_task(line: bytes) -> Container:
    kind, fields = msgspec.json.decode(line)
    return msgspec.convert(fields, _KINDS[kind])
