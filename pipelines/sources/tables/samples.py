"""Samples that carry their own columns, as in Parquet and WebDataset, as the rows of a listing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit.errors import SourceError, UsageError
from shardkit.format.fields.base import META
from shardkit.format.fields.multi_label import LABELS
from shardkit.format.layout import TEST, split_order
from shardkit.support.ragged import is_list
from shardkit.wording import listed, option, options

from ..base import CheckedListing
from ..class_sets import NAME_LISTS, as_sets
from ..findings import Findings
from ..label_files.typed import plain_columns
from . import cells, multi_label
from .columns import needs_multi_label
from .join import Joiner
from .row_files import rejecting
from .sheet import Sheet

PLACE, NAME = "place", "name"
OWN_NAME = "/"  # in place of an id column
_SPLIT_COLUMNS = ("split", "set", "subset", "partition", "istrain", "isvalid", "istest")


class Samples(NamedTuple):
    """Those of one container.

    Attributes:
        files: The columns of a listing that say where each image and mask is. Also `PLACE`, which
            no other sample has, and `NAME`, the sample's own if it has one.
        columns: Those that may be needed, of what else it holds.
    """

    split: str
    files: pa.Table
    columns: pa.Table


@dataclass(frozen=True, kw_only=True)
class _SampleSheet(Sheet):
    locations: pa.ChunkedArray

    def place(self, position: int) -> str:
        return str(self.locations[position].as_py())


@dataclass(frozen=True, kw_only=True)
class SampleReader:
    """Makes one listing of the samples of every container.

    Attributes:
        labels: The columns of the classes: one, several of 0 and 1, or none.
        are_named: Whether their values are names that the source has looked up, to use as they are.
        ids: The id column that was given; or, as a list, those that may be one.
    """

    source: str
    labels: Sequence[str]
    are_named: bool = False
    ids: str | Sequence[str]
    kept: Sequence[str]
    findings: Findings

    def listing(self, parts: Sequence[Samples]) -> CheckedListing:
        splits = sorted({part.split for part in parts if len(part.files)}, key=split_order)
        if not splits:
            raise SourceError(f"{self.source} holds no samples. Check the path.")
        tables, sheets = {}, {}
        for split in splits:
            own = [part for part in parts if part.split == split and len(part.files)]
            tables[split] = pa.concat_tables(
                [part.files for part in own], promote_options="default"
            )
            sheets[split] = self._sheet(own, tables[split]["location"])
        for name in self.kept:
            if not any(sheet.find(name) for sheet in sheets.values()):
                raise UsageError(f"{self.source} has no column {name!r} to keep or group by.")
        ids, joiner = self._ids(tables, sheets), Joiner(self.kept, self.findings)
        labels = {split: self._labels(sheet) for split, sheet in sheets.items()}
        has_lists = any(is_list(own.type) for own in labels.values())
        if not (has_lists or self.are_named):
            self.findings.warnings += _minus_one_warnings(list(labels.values()))
        for split, sheet in sheets.items():
            columns = {"id": ids[split], "label": labels[split]}
            if has_lists or self.findings.rules.multi_label:
                lists = columns.pop("label")
                columns[LABELS] = (
                    pa.nulls(len(sheet), NAME_LISTS) if lists.null_count == len(lists) else lists
                )
            columns |= {META + n: sheet.typed(at) for n in self.kept if (at := sheet.find(n))}
            table = _with_masks(tables[split].drop_columns([PLACE, NAME]), split, self.findings)
            joiner.add(
                split,
                pa.table([*table.columns, *columns.values()], [*table.column_names, *columns]),
            )
        return joiner.listing()

    def _sheet(self, parts: Sequence[Samples], locations: pa.ChunkedArray) -> Sheet:
        faults: dict[str, str] = {}
        columns: dict[str, list[pa.ChunkedArray | None]] = {}
        for number, part in enumerate(parts):
            table, own = plain_columns(part.columns, self.source)
            faults |= own
            for name, values in zip(table.column_names, table.columns, strict=True):
                columns.setdefault(name, [None] * len(parts))[number] = values
        lengths = [len(part.files) for part in parts]
        joined = {name: self._joined(name, own, lengths) for name, own in columns.items()}
        return _SampleSheet(
            uri=self.source,
            table=pa.table(joined),
            rows=np.arange(len(locations)),
            findings=self.findings,
            has_types=True,
            faults=faults,
            locations=locations,
        )

    def _joined(
        self, name: str, parts: Sequence[pa.ChunkedArray | None], lengths: Sequence[int]
    ) -> pa.ChunkedArray:
        tables = [
            pa.table({name: pa.nulls(n) if own is None else own})
            for own, n in zip(parts, lengths, strict=True)
        ]
        try:
            values = pa.concat_tables(tables, promote_options="permissive")[0]
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            if any(is_list(table[0].type) for table in tables):
                raise SourceError(
                    f"The column {name!r} of {self.source} has other types in some files than in "
                    "the rest. Give it one."
                ) from None
            values = pa.concat_tables(t.cast(pa.schema({name: pa.string()})) for t in tables)[0]
        is_named = self.are_named and name in self.labels
        return cells.tidy(values) if values.type == pa.string() and not is_named else values

    def _labels(self, sheet: Sheet) -> pa.ChunkedArray:
        names = [found for name in self.labels if (found := sheet.find(name))]
        if not names:
            return pa.chunked_array([pa.nulls(len(sheet), pa.string())])
        values = sheet.column(names[0])
        if self.are_named and is_list(values.type):
            return as_sets(values)
        if len(names) > 1 and not self.findings.rules.multi_label:
            raise needs_multi_label()
        if is_list(values.type) or self.findings.rules.multi_label:
            return multi_label.lists_in(sheet, multi_label.later_columns(sheet, self.labels, ()))
        if self.are_named:
            return values
        return cells.without_placeholder(sheet.labels(names[0]))

    def _ids(
        self, tables: Mapping[str, pa.Table], sheets: Mapping[str, Sheet]
    ) -> dict[str, pa.ChunkedArray]:
        """By the first column that tells the samples apart, or else by their places."""

        def ids_by(column: str, split: str) -> pa.ChunkedArray | None:
            if column in ("", OWN_NAME):
                return tables[split][NAME if column else PLACE]
            found = sheets[split].find(column)
            is_usable = (
                found
                and found not in sheets[split].faults
                and not is_list(sheets[split].table[found].type)
            )
            return cells.as_paths(sheets[split].text(column)) if is_usable else None

        fixed = self.ids if isinstance(self.ids, str) else self.findings.rules.id_column
        for column in [*self.ids, OWN_NAME, ""] if fixed is None else [fixed]:
            found = {split: ids_by(column, split) for split in tables}
            faults = (_fault(ids, tables[split]["location"]) for split, ids in found.items())
            if not (fault := next(filter(None, faults), None)):
                break
            if fixed is not None:
                by = "their own names" if column == OWN_NAME else f"the column {column!r}"
                raise SourceError(
                    f"The samples of {self.source} are named by {by}, but {fault}. Correct that, "
                    f"or build them all with {option('id_column', '')}, to name them by file and "
                    "position."
                )
        self.findings.record(id_column=column)
        if not column and fixed is None:
            self.findings.notes.append(
                "Nothing tells the samples apart, so each is named by its file and its place there."
            )
        elif fixed is None and column != OWN_NAME:
            self.findings.notes.append(f"Naming the samples by {option('id_column', column)}.")
        return {split: ids for split, ids in found.items() if ids is not None}


def label_names(given: str | Sequence[str], known: Sequence[str], source: str) -> list[str]:
    """The columns that `label_column` names, as `known` spells them."""
    if isinstance(given, str):
        given = (
            [given]
            if given in known
            else [name.strip() for name in given.split(",") if name.strip()]
        )
    return [require_column(name, known, source, "label_column") for name in given]


def require_column(name: str, known: Sequence[str], source: str, purpose: str) -> str:
    """As `known`, the columns that could serve the `purpose`, spells it."""
    alike = (
        [name]
        if name in known
        else [one for one in known if cells.name_key(one) == cells.name_key(name)]
    )
    if len(alike) != 1:
        raise UsageError(
            f"{source} has no column {name!r} that suits {option(purpose)}. It has "
            f"{listed(known) or 'none'}."
        )
    return alike[0]


def tell_of_columns(
    source: str,
    chosen: Mapping[str, str],
    unused: Sequence[str],
    findings: Findings,
    *,
    has_more: bool,
) -> None:
    """A warning, unless the dataset `has_more` than images."""
    findings.notes.append(f"Reading {source} as {options(chosen)}.")
    if column := next((name for name in unused if cells.name_key(name) in _SPLIT_COLUMNS), None):
        findings.warnings.append(
            f"The column {column!r} is not used: splits come from the names of the files. Write a "
            f"file for each split, or give {option('keep', column)} and select by it when loading."
        )
    if unused:
        (findings.notes if has_more else findings.warnings).append(
            f"{'' if has_more else 'The images have no label. '}Not used: {listed(unused)}. To "
            f"keep one, give {option('keep', unused[0])}."
        )


def _minus_one_warnings(labels: Sequence[pa.ChunkedArray]) -> list[str]:
    if not all(any(pc.index(own, text).as_py() >= 0 for own in labels) for text in ("-1", "0")):
        return []
    return [
        "The label -1 is read as a class, so it is class number 0 and the label 0 is number 1. If "
        "it means no label, leave those samples out, or put them in a split of their own."
    ]


def _fault(ids: pa.ChunkedArray | None, locations: pa.ChunkedArray) -> str | None:
    if ids is None:
        return f"{locations[0]} has no such column"
    if (at := pc.index(pc.equal(ids.fill_null(""), ""), True).as_py()) >= 0:
        return f"{locations[at]} has none"
    if pc.count_distinct(ids).as_py() == len(ids):
        return None
    firsts = pc.index_in(ids, ids).to_numpy()
    again = int((firsts != np.arange(len(ids))).argmax())
    return f"{locations[firsts[again]]} and {locations[again]} both have {ids[again].as_py()!r}"


def _with_masks(table: pa.Table, split: str, findings: Findings) -> pa.Table:
    """Rows with no mask become rejects; but not in a test split that has none at all."""
    if "mask_location" not in table.column_names:
        return table
    lacks = table["mask_location"].is_null()
    if split == TEST and pc.all(lacks).as_py():
        findings.notes.append(
            "The test split has no masks, so its images get masks of 255, which means no class."
        )
        return table
    return rejecting(table, lacks, "no_mask", "It has no mask.")
