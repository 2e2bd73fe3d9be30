"""From a generation's receipts to its version's tables and manifest."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET
from numpy.typing import NDArray

from shardkit.errors import CorruptDatasetError
from shardkit.format import naming
from shardkit.format.duplicates import find_duplicates, index_columns
from shardkit.format.manifest import (
    Accounting,
    Balance,
    Manifest,
    Shard,
    SplitManifest,
    StoredFile,
    fingerprint_of,
)
from shardkit.format.parquet import read_listed_table
from shardkit.format.schema import CRC
from shardkit.wording import option

from ..stored_plan import StoredPlan

Written = tuple[Shard, pa.Table]  # a shard, and its receipt's rows that became records


def assemble(
    output: str,
    plan: StoredPlan,
    previous: Manifest | None,
    written: Sequence[Written],
    *,
    classes: pa.Table,
    rejects: pa.Table,
    store_table: Callable[[str, pa.Table], StoredFile],
) -> Manifest:
    """A version's manifest, with final names. `store_table` is given each table and its path."""

    def store(name: str, table: pa.Table) -> StoredFile:
        return store_table(naming.versioned(plan.version, name), table)

    schema = plan.schema()
    earlier = previous.splits if previous else {}
    digests = {
        name: [read_listed_table(output, file, index_columns(schema)) for file in split.indexes]
        for name, split in earlier.items()
    }
    splits = dict(earlier)
    for name in dict.fromkeys(task.split for task in plan.tasks):
        parts = [w for task, w in zip(plan.tasks, written, strict=True) if task.split == name]
        old = splits.get(name, SplitManifest(shards=(), indexes=(), balance=()))
        index = _index(plan, parts, first_shard=len(old.shards))
        digests.setdefault(name, []).append(index.select(index_columns(schema)))
        splits[name] = SplitManifest(
            shards=(*old.shards, *(shard for shard, _ in parts)),
            indexes=(*old.indexes, store(naming.INDEX_TABLE.format(split=name), index)),
            balance=(*old.balance, _balance(plan.version, parts)),
        )
    splits = {name: splits[name] for name in sorted(splits, key=naming.split_order)}
    duplicates, duplicate_counts = find_duplicates(
        {name: pa.concat_tables(digests[name]) for name in splits},
        classes["name"].to_pylist(),
    )
    return Manifest(
        format_version=schema.format_version,
        version=plan.version,
        fingerprint=fingerprint_of(splits),
        encoding=plan.settings.encoding,
        channels=3 if plan.settings.channels == 3 else 1,
        default_crop=plan.settings.default_crop,
        fields=plan.fields or UNSET,
        columns=plan.columns,
        class_count=plan.class_count,
        settings=plan.settings.fixed() | {"classes": bool(plan.settings.classes)},
        libraries=plan.libraries,
        accounting=_accounting(output, plan, splits, rejects),
        duplicates=duplicate_counts,
        classes_file=store(naming.CLASSES_TABLE, classes),
        rejects_file=store(naming.REJECTS_TABLE, rejects),
        duplicates_file=store(naming.DUPLICATES_TABLE, duplicates),
        splits=splits,
    )


def _index(plan: StoredPlan, parts: Sequence[Written], first_shard: int) -> pa.Table:
    schema = plan.schema().index
    # An older shardkit may have resumed the build, and its receipts have no checksums.
    if plan.index_has_crcs and all(CRC in rows.column_names for _, rows in parts):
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


def class_spread(shard_labels: Sequence[NDArray[np.integer]]) -> int:
    """The largest difference, over all classes, between two shards' counts of one class.

    >>> class_spread([np.array([0, 0, 1]), np.array([1, 2, 2, 2])])
    3
    """
    classes = max((int(labels.max()) for labels in shard_labels if len(labels)), default=0) + 2
    most = np.zeros(classes, np.int64)
    least = np.full(classes, np.iinfo(np.int64).max)
    shards_with = np.zeros(classes, np.int64)
    for labels in shard_labels:
        present, counts = np.unique(labels + 1, return_counts=True)
        most[present] = np.maximum(most[present], counts)
        least[present] = np.minimum(least[present], counts)
        shards_with[present] += 1
    return int((most - np.where(shards_with == len(shard_labels), least, 0)).max())


def deviation(totals: Sequence[int]) -> float:
    """How far the furthest total lies from the mean, as a fraction of the mean.

    >>> deviation([98, 100, 102])
    0.02
    """
    mean = sum(totals) / len(totals)
    return round(max(abs(total - mean) for total in totals) / mean, 6) if mean else 0.0


def _accounting(
    output: str, plan: StoredPlan, splits: dict[str, SplitManifest], rejects: pa.Table
) -> Accounting:
    records = sum(split.records for split in splits.values())
    found = records + rejects.num_rows + sum(plan.left_out.values())
    if found != plan.rows_in:
        raise CorruptDatasetError(
            f"The receipts in {output} account for {found:,} rows but {plan.rows_in:,} went "
            f"in. Build again with {option('overwrite', True)}."
        )
    return Accounting(
        rows_in=plan.rows_in,
        records=records,
        rejects=dict(sorted(Counter(rejects["reason"].to_pylist()).items())),
        left_out=plan.left_out,
    )
