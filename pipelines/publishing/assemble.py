"""From a generation's receipts to its version's tables and manifest."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardkit import storage
from shardkit.errors import CorruptDatasetError
from shardkit.format import layout
from shardkit.format.duplicates import INDEX_COLUMNS, find_duplicates
from shardkit.format.index import CRC, index_schema
from shardkit.format.manifest import Accounting, Balance, Manifest, Shard, SplitManifest, StoredFile
from shardkit.format.parquet import encode_table, read_listed_table, read_table
from shardkit.kernel.checksums import crc32c

from ..planning.balance import class_spread, deviation
from ..planning.selection import ledger
from ..state.stored_plan import Generation

Written = tuple[Shard, pa.Table]  # a shard, and its receipt's rows that became records


def rejects_of(output: str, generation: Generation, failed: Sequence[pa.Table]) -> pa.Table:
    """A version's rejects: those that planning found, and the `failed` rows of its receipts."""
    planned = read_table(generation.work(output, layout.REJECTS_TABLE))
    rejects = pa.concat_tables([planned, *map(ledger, failed)])
    return rejects.sort_by([("origin", "ascending"), ("id", "ascending")])


def assemble(
    output: str,
    generation: Generation,
    previous: Manifest | None,
    written: Sequence[Written],
    rejects: pa.Table,
) -> Manifest:
    """Store a version's tables, and return the manifest that lists them."""

    def store(name: str, table: pa.Table) -> StoredFile:
        data, path = encode_table(table), layout.versioned(generation.version, name)
        storage.write(storage.join(output, path), data)
        return StoredFile(path=path, bytes=len(data), crc32c=crc32c(data))

    splits = dict(previous.splits) if previous else {}
    for name in dict.fromkeys(task.split for task in generation.tasks):
        parts = [w for task, w in zip(generation.tasks, written, strict=True) if task.split == name]
        old = splits.get(name, SplitManifest(shards=(), indexes=(), balance=()))
        index = _index(generation, parts, first_shard=len(old.shards))
        splits[name] = SplitManifest(
            shards=(*old.shards, *(shard for shard, _ in parts)),
            indexes=(*old.indexes, store(layout.INDEX_TABLE.format(split=name), index)),
            balance=(*old.balance, _balance(generation.version, parts)),
        )
    splits = {name: splits[name] for name in sorted(splits, key=layout.split_order)}
    classes = read_table(generation.work(output, layout.CLASSES_TABLE))
    duplicates, duplicate_counts = find_duplicates(
        {name: _digests(output, split) for name, split in splits.items()},
        classes["name"].to_pylist(),
    )
    shards = msgspec.json.encode([split.shards for split in splits.values()])
    return Manifest(
        version=generation.version,
        fingerprint=xxhash.xxh3_128_hexdigest(shards),
        encoding=generation.settings.encoding,
        channels=3 if generation.settings.channels == 3 else 1,
        default_crop=generation.settings.default_crop,
        columns=generation.columns,
        class_count=generation.class_count,
        settings=generation.settings.fixed() | {"classes": bool(generation.settings.classes)},
        libraries=generation.libraries,
        accounting=_accounting(output, generation, splits, rejects),
        duplicates=duplicate_counts,
        classes_file=store(layout.CLASSES_TABLE, classes),
        rejects_file=store(layout.REJECTS_TABLE, rejects),
        duplicates_file=store(layout.DUPLICATES_TABLE, duplicates),
        splits=splits,
    )


def _index(generation: Generation, parts: Sequence[Written], first_shard: int) -> pa.Table:
    schema = index_schema(generation.columns)
    # An older shardkit may have resumed the build, and its receipts have no checksums.
    if generation.index_has_crcs and all(CRC in rows.column_names for _, rows in parts):
        schema = schema.append(pa.field(CRC, pa.uint32()))
    return pa.concat_tables(
        rows.append_column("shard", pa.repeat(number, rows.num_rows))
        .select(schema.names)
        .cast(schema)
        for number, (_, rows) in enumerate(parts, start=first_shard)
    )


def _balance(version: int, parts: Sequence[Written]) -> Balance:
    records = [shard.records for shard, _ in parts]
    return Balance(
        generation=version,
        record_spread=max(records) - min(records),
        class_spread=class_spread([rows["label"].to_numpy() for _, rows in parts]),
        source_bytes_deviation=deviation([pc.sum(rows["size"]).as_py() or 0 for _, rows in parts]),
        bytes_deviation=deviation([shard.bytes for shard, _ in parts]),
    )


def _digests(output: str, split: SplitManifest) -> pa.Table:
    return pa.concat_tables(
        read_listed_table(output, file, INDEX_COLUMNS) for file in split.indexes
    )


def _accounting(
    output: str, generation: Generation, splits: dict[str, SplitManifest], rejects: pa.Table
) -> Accounting:
    records = sum(split.records for split in splits.values())
    found = records + rejects.num_rows + sum(generation.left_out.values())
    if found != generation.rows_in:
        raise CorruptDatasetError(
            f"The receipts in {output} account for {found:,} rows but {generation.rows_in:,} went "
            "in. Delete the output and build again."
        )
    return Accounting(
        rows_in=generation.rows_in,
        records=records,
        rejects=dict(sorted(Counter(rejects["reason"].to_pylist()).items())),
        left_out=generation.left_out,
    )
