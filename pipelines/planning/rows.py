"""A source's listing, checked and put in the one order that all planning uses."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardkit.errors import SourceError, UsageError
from shardkit.format.index import COLUMN_TYPES, META
from shardkit.format.layout import SPLIT_NAME, TRAIN
from shardkit.format.manifest import ColumnKind
from shardkit.images.faults import MAX_FILE_BYTES
from shardkit.support.arrow import narrowed, widened
from shardkit.wording import option

from ..sources.base import LISTING_SCHEMA, CheckedListing, Entry, Listing, Source
from ..sources.findings import Findings
from ..sources.rules import ListingRules, listing_for

MAX_ROWS = 20_000_000
_ROWS_PER_CHUNK = 100_000


@dataclass(frozen=True)
class Rows:
    """`table` has every column of a `Listing`, one row for each (split, id), sorted by them.

    A text column of more than a gigabyte is `widened`.
    """

    table: pa.Table
    kinds: dict[str, ColumnKind]
    notes: tuple[str, ...]
    left_out: dict[str, int]
    findings: Findings

    @cached_property
    def digest(self) -> str:
        """Changes with the input, but not with where it is kept or when it was written."""
        return self._hash(["split", "id", "label", "size", *(META + name for name in self.kinds)])

    @cached_property
    def stamps_digest(self) -> str:
        """Changes when any file may have been rewritten."""
        return self._hash(["stamp"])

    def _hash(self, names: Sequence[str]) -> str:
        digest = xxhash.xxh3_128()
        for name, start in itertools.product(names, range(0, len(self.table), _ROWS_PER_CHUNK)):
            values = self.table[name].slice(start, _ROWS_PER_CHUNK).combine_chunks()
            digest.update(np.asarray(values.is_null()).tobytes())
            values = values.drop_null()
            if values.type in (pa.string(), pa.large_string()):
                as_list = pa.ListArray.from_arrays([0, len(values)], values)
                digest.update(pc.binary_join(as_list, pa.scalar("\0", values.type))[0].as_buffer())
            else:
                digest.update(values.to_numpy().tobytes())
        return digest.hexdigest()


def list_rows(source: Source, columns: Sequence[str], rules: ListingRules | None = None) -> Rows:
    """List a source, and mark the rows that can be rejected without being read.

    `rules` are those of the dataset that it is listed for, if there is one.
    """
    with listing_for(rules):
        found = source.entries(columns)
        listing = found if isinstance(found, Listing) else Listing(_tabulate(found, columns))
        findings = listing.findings if isinstance(listing, CheckedListing) else Findings()
    _check_count(listing.table.num_rows)
    if not listing.table.num_rows:
        raise SourceError(f"{source!r} lists no images. Check the path and its layout.")
    notes, left_out = tuple(listing.notes), dict(listing.left_out)
    arrays, kinds = _typed_columns(listing.table, columns)
    del found, listing  # so that each column is freed as soon as it has been sorted
    order = _canonical_order(arrays["split"], arrays["id"])
    for name in arrays:
        arrays[name] = widened(arrays[name]).combine_chunks()
        arrays[name] = arrays[name].take(order)
        pa.default_memory_pool().release_unused()
    table = _drop_repeats(pa.table(arrays))
    if repeats := len(order) - table.num_rows:
        left_out["repeated"] = left_out.get("repeated", 0) + repeats
    return Rows(_mark_rejects(table), kinds, notes, left_out, findings)


def row_keys(table: pa.Table) -> pa.ChunkedArray:
    """What identifies a row across builds: the split that the source gave it, and its id."""
    origin = table["origin" if "origin" in table.column_names else "split"]
    parts = (part.cast(pa.large_string()) for part in (origin, table["id"], pa.scalar("/")))
    return pc.binary_join_element_wise(*parts)


def _canonical_order(splits: pa.ChunkedArray, ids: pa.ChunkedArray) -> pa.Array:
    """By split, then by id. Arrow sorts one whole array far faster than a table in chunks."""
    by_id = pc.sort_indices(widened(ids).combine_chunks())
    names = pa.array(sorted(pc.unique(splits).to_pylist()), pa.string())
    numbers = pc.index_in(splits, names).combine_chunks()
    return by_id.take(pc.sort_indices(numbers.take(by_id)))


def _check_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise SourceError(
            "The source is over the limit of 20 million rows per build. Build it in parts, and "
            f"join them with {option('append', True)}."
        )


def _tabulate(entries: Iterable[Entry], columns: Sequence[str]) -> pa.Table:
    names = [field.name for field in dataclasses.fields(Entry) if field.name != "meta"]
    chunks = [LISTING_SCHEMA.empty_table().select(names)]
    remaining = iter(entries)
    try:
        while batch := list(itertools.islice(remaining, _ROWS_PER_CHUNK)):
            _check_count(sum(map(len, chunks)) + len(batch))
            values = {name: [getattr(entry, name) for entry in batch] for name in names}
            for name in ("id", "label", "location"):
                values[name] = [None if value is None else str(value) for value in values[name]]
            chunk = pa.table(values, schema=chunks[0].schema)
            for name in columns:
                if any(name in entry.meta for entry in batch):
                    meta = pa.array([entry.meta.get(name) for entry in batch])
                    chunk = chunk.append_column(META + name, meta)
            chunks.append(chunk)
        return pa.concat_tables(chunks, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
        raise SourceError(f"An Entry holds a value of the wrong type: {error}.") from error


def _typed_columns(
    table: pa.Table, columns: Sequence[str]
) -> tuple[dict[str, pa.ChunkedArray], dict[str, ColumnKind]]:
    arrays = {}
    for field in LISTING_SCHEMA:
        present = field.name in table.column_names
        values = table[field.name] if present else pa.chunked_array([pa.nulls(len(table))])
        arrays[field.name] = _cast(values, field.type)
    arrays["split"] = arrays["split"].fill_null(TRAIN)
    arrays["stamp"] = arrays["stamp"].fill_null(0)
    for name in ("id", "location", "size"):
        lacking = arrays[name].is_null()
        if name != "id":
            lacking = pc.and_(lacking, arrays["reason"].is_null())
        if pc.any(lacking).as_py():
            raise SourceError(f"The source lists a row with no {name}; every image needs one.")
    arrays["size"] = arrays["size"].fill_null(0)
    for split in pc.unique(arrays["split"]).to_pylist():
        if not re.fullmatch(SPLIT_NAME, split):
            raise UsageError(
                f"{split!r} cannot name a split. Use lower-case letters, digits and underscores, "
                "beginning with a letter."
            )
    kinds: dict[str, ColumnKind] = {}
    for name in columns:
        if META + name not in table.column_names:
            raise UsageError(f"The source has no column {name!r} to keep or group by.")
        values = table[META + name]
        kinds[name] = _kind(values.type)
        arrays[META + name] = _cast(values, COLUMN_TYPES[kinds[name]])
    return arrays, kinds


def _cast(values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return (values if kind == pa.large_string() else narrowed(values)).cast(kind)


def _kind(arrow_type: pa.DataType) -> ColumnKind:
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return "int"
    return "float" if pa.types.is_floating(arrow_type) else "text"


def _drop_repeats(table: pa.Table) -> pa.Table:
    after, before = table.slice(1), table.slice(0, table.num_rows - 1)
    same = pc.and_(pc.equal(after["id"], before["id"]), pc.equal(after["split"], before["split"]))
    if not pc.any(same).as_py():
        return table
    for name in ("label", "location"):
        first, second = (part[name].filter(same).fill_null("") for part in (before, after))
        if (at := pc.index(pc.not_equal(first, second), True).as_py()) >= 0:
            raise SourceError(
                f"The id {after['id'].filter(same)[at].as_py()!r} has two {name}s, "
                f"{first[at].as_py()!r} and {second[at].as_py()!r}. Remove one, or rename it."
            )
    return table.filter(np.append(True, ~same.to_numpy())).combine_chunks()


def _mark_rejects(table: pa.Table) -> pa.Table:
    labels = table["label"]
    labels = (
        pc.if_else(pc.equal(labels, ""), None, labels)
        if pc.index(labels, "").as_py() >= 0
        else labels
    )
    labelled_splits = pc.unique(table["split"].filter(labels.is_valid()))
    unlabelled = pc.and_(labels.is_null(), pc.is_in(table["split"], labelled_splits))
    reasons, details = table["reason"], table["detail"]
    for faulty, reason, detail in (
        (unlabelled, "no_label", "It has no label, though other rows of its split do."),
        (pc.less_equal(table["size"], 0), "empty", "The file has no bytes."),
        (
            pc.greater(table["size"], MAX_FILE_BYTES),
            "too_large",
            "The file is over the limit of 1 GiB per image.",
        ),
    ):
        new = pc.and_(faulty, reasons.is_null())
        if pc.any(new).as_py():
            reasons, details = pc.if_else(new, reason, reasons), pc.if_else(new, detail, details)
    for name, values in (("label", labels), ("reason", reasons), ("detail", details)):
        table = table.set_column(table.schema.get_field_index(name), name, values)
    return table
