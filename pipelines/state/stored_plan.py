"""The plan as it is stored beside the dataset, where workers and later builds find it."""

import itertools

import msgspec
import pyarrow as pa
from msgspec import Struct

from shardkit import storage
from shardkit.errors import CorruptDatasetError, NotFoundError, UnsupportedFormatError
from shardkit.format import layout
from shardkit.format.manifest import (
    FORMAT_VERSION,
    ColumnKind,
    Count,
    RelativePath,
    SplitName,
    Version,
)
from shardkit.format.rejects import REJECTS_SCHEMA
from shardkit.images.convert import CONVERTER
from shardkit.settings import Settings

PLAN = "plan.json"
# Rejects as a build keeps them: with enough to tell later whether the file has been repaired.
LEDGER_SCHEMA = pa.schema(
    [*REJECTS_SCHEMA, ("origin", pa.string()), ("size", pa.int64()), ("stamp", pa.int64())]
)


class Task(Struct, frozen=True, kw_only=True):
    """The making of one shard."""

    shard: RelativePath
    split: SplitName
    rows: Count
    source_bytes: Count
    estimated_bytes: Count


class Generation(Struct, frozen=True, kw_only=True):
    """The plan of one generation of shards. Storing it claims the output for that plan.

    `rows_in` and `left_out` are those of the whole version. `new_rejects` counts the rows that this
    generation's planning rejected for the first time. `converter` is the number of the one that
    makes its shards; the plans that name none were made for the first.
    """

    format_version: Version = FORMAT_VERSION
    version: Version
    fingerprint: RelativePath
    input_digest: str
    stamps_digest: str
    settings: Settings
    libraries: dict[str, str]
    converter: Version = 1
    index_has_crcs: bool = False
    columns: dict[str, ColumnKind]
    class_count: Count
    rows_in: Count
    left_out: dict[str, Count]
    new_rejects: Count
    tasks: tuple[Task, ...]

    def work(self, output: str, name: str) -> str:
        """A working file. Under the fingerprint, so that no other plan's can be taken for it."""
        return storage.join(output, layout.versioned(self.version, f"{self.fingerprint}/{name}"))

    def rows_uri(self, output: str, task: Task) -> str:
        return self.work(output, f"tasks/{task.shard}.parquet")

    def receipt_uri(self, output: str, task: Task) -> str:
        return self.work(output, f"receipts/{task.shard}.parquet")


class _Header(Struct):
    format_version: Version
    converter: Version = 1


def plan_uri(output: str, version: int) -> str:
    return storage.join(output, layout.versioned(version, PLAN))


def read_generation(output: str, version: int) -> Generation | None:
    """One stored plan, if it is there."""
    uri = plan_uri(output, version)
    try:
        data = storage.read(uri)
        header = msgspec.json.decode(data, type=_Header)
        if header.format_version > FORMAT_VERSION or header.converter > CONVERTER:
            raise UnsupportedFormatError(f"{uri} is from a newer shardkit. Upgrade to build here.")
        return msgspec.json.decode(data, type=Generation)
    except NotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptDatasetError(
            f"{uri} is damaged ({error}). Build again with --overwrite."
        ) from None


def read_generations(output: str) -> list[Generation]:
    """Every stored plan, oldest first. Only the last can be unfinished."""
    found = (read_generation(output, version) for version in itertools.count(1))
    return [plan for plan in itertools.takewhile(lambda plan: plan is not None, found) if plan]


def is_published(output: str, version: int) -> bool:
    """Whether a version has its manifest."""
    uri = storage.join(output, layout.versioned(version, layout.MANIFEST))
    return storage.stat(uri) is not None
