"""What earlier builds did with each row, set against the rows that the source lists now."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit import storage
from shardkit.errors import CorruptDatasetError, NotFoundError
from shardkit.format import layout
from shardkit.format.parquet import read_table
from shardkit.images.faults import BadImage
from shardkit.support.threads import map_in_order

from ..planning.rows import Rows, row_keys
from ..sources.base import Source
from ..writing.records import Row, content_digest, read_row
from .receipts import read_receipt
from .stored_plan import LEDGER_SCHEMA, Generation

_READERS = 16
_REMEMBERED = pa.schema(
    {
        "origin": pa.string(),
        "id": pa.string(),
        "split": pa.string(),
        "label": pa.int32(),
        "group": pa.string(),
        "side": pa.int32(),
        "size": pa.int64(),
        "stamp": pa.int64(),
        "digest": pa.binary(16),
        "reason": pa.string(),
    }
)


@dataclass(frozen=True)
class History:
    """The published version that an append builds on. With no arguments, an empty dataset."""

    classes: Sequence[str] = ()
    written: pa.Table = field(default_factory=_REMEMBERED.empty_table)
    rejects: pa.Table = field(default_factory=LEDGER_SCHEMA.empty_table)


def read_history(output: str, published: Sequence[Generation]) -> History:
    """Every record and reject of the last of these generations' versions."""
    if not published:
        return History()
    folder = storage.join(output, layout.versioned(published[-1].version))
    try:
        converted = _converted_rows(output, published, strict=True)
        return History(
            classes=read_table(storage.join(folder, layout.CLASSES_TABLE))["name"].to_pylist(),
            written=converted.filter(converted["reason"].is_null()),
            rejects=read_table(storage.join(folder, layout.REJECTS_TABLE)),
        )
    except NotFoundError as error:
        raise CorruptDatasetError(
            f"{error} An append needs all of the {layout.INTERNAL} folder. Run the command that "
            "last built the dataset to restore it."
        ) from error


def first_rewritten(
    source: Source, rows: Rows, output: str, generations: Sequence[Generation]
) -> str | None:
    """The location of a file whose content changed after it was converted, if there is one.

    Only files with a new stamp are read, so copying the source to another disk changes nothing.
    """
    converted = _converted_rows(output, generations, strict=False)
    at = pc.index_in(row_keys(converted), row_keys(rows.table))
    converted = converted.filter(at.is_valid())
    now = rows.table.take(at.drop_null()).append_column("digest", converted["digest"])
    now = now.filter(pc.not_equal(now["stamp"], converted["stamp"]))

    def suspects() -> Iterator[Row]:
        for batch in now.rename_columns({"split": "origin"}).to_batches(max_chunksize=1024):
            yield from batch.to_pylist()

    def location_if_changed(row: Row) -> str | None:
        try:
            digest = content_digest(read_row(source, row))
        except BadImage:
            digest = None
        return None if digest == row["digest"] else str(row["location"])

    return next(filter(None, map_in_order(location_if_changed, suspects(), workers=_READERS)), None)


def positions_in(rows: pa.Table, others: pa.Table) -> np.ndarray:
    """For each of `rows`, where the same row is in `others`, or -1."""
    if not others.num_rows:
        return np.full(rows.num_rows, -1, np.int32)
    found: np.ndarray = pc.index_in(row_keys(rows), row_keys(others)).fill_null(-1).to_numpy()
    return found


def _converted_rows(output: str, generations: Sequence[Generation], *, strict: bool) -> pa.Table:
    def read(uri: str) -> pa.Table:
        try:
            return read_receipt(uri)[1].select(_REMEMBERED.names)
        except (NotFoundError, CorruptDatasetError):
            if strict:
                raise
            return _REMEMBERED.empty_table()

    uris = [plan.receipt_uri(output, task) for plan in generations for task in plan.tasks]
    return pa.concat_tables(map_in_order(read, uris, workers=_READERS))
