"""Which columns of each label file give a row's classes, where it can have several."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit.errors import SourceError
from shardkit.support.ragged import Ragged
from shardkit.wording import option

from ..class_sets import as_sets
from . import class_lists, columns
from .columns import Columns
from .sheet import Sheet


def first_columns(
    sheet: Sheet, given: Columns, used: Sequence[str], kept: Sequence[str]
) -> list[str]:
    """One that lists classes, several of 0 and 1, or none."""
    if given.label is not None:
        names = [given.label] if sheet.find(given.label) else given.label_parts
        return [sheet.require(name, f"for {option('label_column')}") for name in names if name]
    taken = {*used, *map(sheet.find, kept)}
    spare = [name for name in sheet.names if name not in taken and sheet.find(name)]
    indicators = [name for name in spare if class_lists.is_indicator(sheet, name)]
    if len(spare) > 1 and not sheet.has_header:
        return spare
    if len(indicators) > 1 and not any(map(columns.is_usual_label, {*spare} - {*indicators})):
        return indicators
    return [*filter(None, [columns.label_column(sheet, given, used, kept)])]


def later_columns(sheet: Sheet, first: Sequence[str], used: Sequence[str]) -> list[str]:
    """In a further split's file: those like the `first` file's, or none."""
    if len(first) < 2:
        found = columns.usual_label_column(sheet, "".join(first))
        return [found] if found and found not in used else []
    lacking = [name for name in first if not sheet.find(name)]
    if 0 < len(lacking) < len(first):
        raise SourceError(
            f"{sheet.uri} has no column {lacking[0]!r}, though it has others of the classes. Give "
            "every label file all of them, or none."
        )
    return [] if lacking else list(first)


def lists_in(sheet: Sheet, names: Sequence[str]) -> pa.ChunkedArray:
    findings, own = sheet.findings, sheet.findings.rules.class_columns
    if lacking := [
        name for name in own if name not in names and (len(names) > 1 or names[0] in own)
    ]:
        raise SourceError(
            f"{sheet.uri} gives no column {lacking[0]!r}, which is a class of the dataset, so its "
            "rows would all be taken to lack that class. Add the column."
        )
    if len(names) == 1:
        return class_lists.from_cells(sheet, names[0])
    if own and (new := [name for name in names if name not in own]):
        findings.warnings.append(f"{new[0]!r} is a new class, and no earlier record has it.")
    findings.record(class_columns=tuple(names))
    return class_lists.from_indicators(sheet, names)


def joined_by_id(
    sheet: Sheet, column: str, lists: pa.ChunkedArray, ids: pa.ChunkedArray
) -> pa.ChunkedArray:
    """Where an image has a row for each class, all of them in each row.

    Not if those rows differ in another column too, which may say that a class is absent.
    """
    firsts = pc.index_in(ids, ids).to_numpy()
    if not len(later := np.flatnonzero(firsts != np.arange(len(firsts)))):
        return lists
    others = sheet.table.select([n for n, name in enumerate(sheet.names) if name != column])
    if not others.take(later).equals(others.take(firsts[later])):
        return lists
    rows = firsts[Ragged.of(lists).rows]
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(len(lists) + 1)).astype(np.int32)
    names = pc.list_flatten(lists).take(order).combine_chunks()
    joined = pa.ListArray.from_arrays(starts, names).take(firsts)
    return as_sets(pc.if_else(lists.is_valid(), joined, lists))
