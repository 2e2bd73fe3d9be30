"""Checking a dataset against its manifest, down to every record."""

import contextlib
import io
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit import storage
from shardkit.dataset import Dataset, open_dataset
from shardkit.errors import CorruptDatasetError, CorruptShardError, NotFoundError
from shardkit.format import example, naming, tfrecord
from shardkit.format.fields.base import META, one_string
from shardkit.format.manifest import Manifest, Shard, SplitManifest, StoredFile, fingerprint_of
from shardkit.format.parquet import read_listed_table
from shardkit.format.schema import NAMED_FIELDS, Schema
from shardkit.format.shard_reading import read_identities, with_one_reread
from shardkit.kernel.binding import BY_ID
from shardkit.kernel.checksums import crc32c
from shardkit.storage.reader import RangeReader
from shardkit.support.host import usable_cpus
from shardkit.support.threads import map_in_order

_READ_BYTES = 16 * 2**20
_MOST_WORKERS = 16


class Damage(NamedTuple):
    """A file of the dataset, and what is wrong with it."""

    path: str
    problem: str


def verify(dataset: Dataset, on_checked: Callable[[int], None] = lambda _: None) -> list[Damage]:
    """List every damaged file. `on_checked` gets each shard's number of records once read."""
    manifest = dataset.manifest
    found = [
        Damage(file.path, problem)
        for file in manifest.tables()
        if (problem := _file_problem(dataset.uri, file))
    ]
    unusable = {damage.path for damage in found}

    def shards() -> Iterator[tuple[Shard, pa.Table | None]]:
        for name, split in manifest.splits.items():
            entries = None
            if not unusable & {file.path for file in split.indexes}:
                try:
                    entries = _entries(dataset, name)
                except CorruptDatasetError as error:
                    found.append(Damage(split.indexes[-1].path, str(error)))
            for number, shard in enumerate(split.shards):
                yield (
                    shard,
                    None if entries is None else entries.filter(pc.field("shard") == number),
                )

    def check(item: tuple[Shard, pa.Table | None]) -> tuple[Shard, str | None]:
        return item[0], _shard_problem(dataset.uri, manifest.schema(), *item)

    workers = min(2 * usable_cpus(), _MOST_WORKERS)
    for shard, problem in map_in_order(check, shards(), workers=workers):
        on_checked(shard.records)
        if problem:
            found.append(Damage(shard.path, problem))
    if found:
        return found
    for name, stated, actual in _claims(dataset):
        if stated != actual:
            problem = f"{name} is {stated!r}, but they give {actual!r}"
            return [Damage(naming.MANIFEST, f"It disagrees with its files: {problem}.")]
    return []


def _entries(dataset: Dataset, split: str) -> pa.Table:
    names = [name for name in dataset.manifest.schema().index.names if not name.startswith(META)]
    table = dataset.splits[split].table(names)
    files = dataset.manifest.splits[split].indexes
    identities = read_identities((dataset.uri, file) for file in files)
    return table.append_column("identity", pa.array(identities.of(np.arange(table.num_rows))))


def _size_problem(uri: str, file: StoredFile) -> str | None:
    info = storage.stat(uri)
    if info is None:
        return "It is missing."
    if info.size != file.bytes:
        return f"It holds {info.size:,} bytes but the manifest lists {file.bytes:,}."
    return None


def _file_problem(root: str, file: StoredFile) -> str | None:
    uri = storage.join(root, file.path)
    problem = _size_problem(uri, file)
    if problem is None and storage.checksum(uri) != file.crc32c:
        return "Its CRC32C is not the one in the manifest."
    return problem


def _shard_problem(root: str, schema: Schema, shard: Shard, entries: pa.Table | None) -> str | None:
    uri = storage.join(root, shard.path)
    if problem := _size_problem(uri, shard):
        return problem
    try:
        with_one_reread(lambda: _scan(uri, schema, shard, entries))
    except (CorruptDatasetError, NotFoundError) as error:
        return str(error).replace(uri, "It")
    return None


def _scan(uri: str, schema: Schema, shard: Shard, index_rows: pa.Table | None) -> None:
    """Read a whole shard, and raise at the first thing that differs from its index or manifest."""
    file = io.BufferedReader(RangeReader(uri), _READ_BYTES)
    crc = records = 0

    def read(length: int) -> bytes:
        nonlocal crc
        data = file.read(length)
        crc = crc32c(data, crc)
        return data

    entries = None if index_rows is None else index_rows.to_pylist()
    for offset, payload in tfrecord.read_frames(read, uri):
        described = _expected_entry(schema, offset, payload)
        if entries is not None and not (
            records < len(entries) and _matches(entries[records], described, payload)
        ):
            raise CorruptShardError(f"The record at byte {offset:,} is not the one in the index.")
        records += 1
    indexed = records if entries is None else len(entries)
    if not records == indexed == shard.records:
        raise CorruptShardError(
            f"It holds {records:,} records; the manifest lists {shard.records:,} and the index "
            f"{indexed:,}."
        )
    if crc != shard.crc32c:
        raise CorruptShardError("Its CRC32C is not the one in the manifest.")


def _expected_entry(schema: Schema, offset: int, payload: memoryview) -> dict[str, Any]:
    """The index entry that a record should have."""
    where = f"The record at byte {offset:,}"
    features = example.parse_example(payload, where)
    try:
        entry = schema.index_entry(features)
        for field in schema.fields:
            field.read(features, where)
    except (LookupError, ValueError):
        raise CorruptShardError(f"{where} lacks its id, its image or another field.") from None
    if not bytes(payload).endswith(one_string(features, example.ENCODED)):
        raise CorruptShardError(f"{where} does not end with its image.")
    length = tfrecord.HEADER_BYTES + len(payload) + tfrecord.FOOTER_BYTES
    return entry | {"offset": offset, "length": length}


def _matches(entry: dict[str, Any], described: dict[str, Any], payload: memoryview) -> bool:
    is_same = entry["identity"] >= BY_ID or entry["identity"] == tfrecord.masked_crc(payload)
    return bool(is_same and all(entry[name] == value for name, value in described.items()))


def _claims(dataset: Dataset) -> Iterator[tuple[str, object, object]]:
    """Each claim's name, its value in the manifest, and its value according to the intact files."""
    root, manifest = dataset.uri, dataset.manifest
    accounting = manifest.accounting
    yield "fingerprint", manifest.fingerprint, fingerprint_of(manifest.unstaged().splits)
    yield "version", manifest.version, max((s.generation for s in manifest.shards()), default=0)
    yield "class_count", manifest.class_count, len(read_listed_table(root, manifest.classes_file))
    reasons = read_listed_table(root, manifest.rejects_file, ["reason"])["reason"].to_pylist()
    yield "accounting.rejects", accounting.rejects, dict(Counter(reasons))
    rows = accounting.records + len(reasons) + sum(accounting.left_out.values())
    yield "accounting.rows_in", accounting.rows_in, rows
    yield "duplicates.records", manifest.duplicates.records, len(dataset.duplicates())
    for name, split in manifest.splits.items():
        yield from _claims_on_records(root, manifest, name, split)
    if manifest.staging_folder():  # the version's own manifest may still be the old one
        return
    with contextlib.suppress(NotFoundError, CorruptDatasetError):  # readers can do without it
        versioned = open_dataset(root, version=manifest.version).manifest
        for name in ("default_crop", "settings", "libraries", "accounting", "duplicates"):
            yield name, getattr(manifest, name), getattr(versioned, name)


def _claims_on_records(
    root: str, manifest: Manifest, name: str, split: SplitManifest
) -> Iterator[tuple[str, object, object]]:
    schema = manifest.schema()
    yield "format_version", manifest.format_version, schema.format_version
    for file in split.indexes:
        index = read_listed_table(root, file)
        yield "columns", _kept_types(schema.index), _kept_types(index.schema)
        found = [f.name for f in NAMED_FIELDS if set(f.index_columns()) <= {*index.column_names}]
        yield "fields", list(schema.names), found
        for entry in index.select(["shard", "offset", "length"]).slice(0, 1).to_pylist():
            uri, offset = storage.join(root, split.shards[entry["shard"]].path), entry["offset"]
            payload = tfrecord.unframe(storage.read(uri, offset, entry["length"]), uri, offset)
            features: dict[str, Any] = example.decode_example(payload, uri)
            yield "encoding", manifest.encoding, features[example.FORMAT][0].decode()
            yield "channels", manifest.channels, features[example.CHANNELS][0]
    if split.shards:
        yield "a split's name", name, split.shards[0].path.rpartition("/")[2].partition("-")[0]


def _kept_types(index: pa.Schema) -> dict[str, str]:
    return {f.name.removeprefix(META): str(f.type) for f in index if f.name.startswith(META)}
