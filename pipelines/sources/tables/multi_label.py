"""Which columns of each label file give a row's classes, where it can have several."""

from collections.abc import Sequence

import pyarrow as pa

from shardkit.errors import SourceError
from shardkit.wording import option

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
    if len(names) > 1:
        return class_lists.from_indicators(sheet, names)
    return class_lists.from_cells(sheet, names[0])
