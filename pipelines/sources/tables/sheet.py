"""A label file of any format as one table, whose rows know where they came from."""

import dataclasses
import functools
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardkit.errors import SourceError, UsageError
from shardkit.support import arrow
from shardkit.support.arrays import Integers
from shardkit.wording import either

from . import cells, delimited
from .cells import name_key

_TOTAL = r"(Grand )?(Totals?|TOTALS?):?"
_EXCEL_97 = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True, kw_only=True)
class Sheet:
    """A label file's rows, with text trimmed and blank rows gone.

    Attributes:
        rows: The position that each row of `table` had in the file.
        lines: Gives the line number at each such position; None for a format without lines.
        has_types: Whether the format says which columns are text, so that nothing is inferred.
    """

    uri: str
    table: pa.Table
    rows: Integers
    lines: Callable[[], Sequence[int]] | None = None
    has_types: bool = False
    has_header: bool = True

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    def find(self, name: str) -> str | None:
        """The column of that name, whatever its case, spaces and punctuation."""
        alike = [own for own in self.names if name_key(own) == name_key(name)]
        if len(alike) > 1 and alike.count(name) != 1:
            raise SourceError(f"{self.uri} has {len(alike)} columns called {name!r}. Rename one.")
        return name if name in alike else next(iter(alike), None)

    def require(self, name: str, purpose: str) -> str:
        """`find`, for a column that must be there."""
        if (found := self.find(name)) is None:
            raise UsageError(
                f"{self.uri} has no column {name!r} {purpose}. It has {self.listed(self.names)}."
            )
        return found

    def check_layout(self, dataset: str, needed: Sequence[str]) -> None:
        """Fail unless this has the columns of a known dataset's label file."""
        if lacking := [name for name in needed if not self.find(name)]:
            general = either(flags="`shardkit build table`", arguments="Table")
            raise SourceError(
                f"{self.uri} lacks {self.listed(lacking)}, so it is not a label file of {dataset}. "
                f"For other layouts, use {general}."
            )

    def text(self, name: str) -> pa.ChunkedArray:
        """A column of ids or labels."""
        return cells.as_names(self._plain(name))

    def typed(self, name: str, notes: list[str]) -> pa.ChunkedArray:
        """A column to keep: whole numbers, floats or text."""
        values = self._plain(name)
        if self.has_types or values.type != pa.string():
            return values
        numbers = cells.as_numbers(values)
        if numbers is None:
            digits = pc.match_substring_regex(values, r"^[-+]?[\d.]+$")
            if 0.5 < (pc.mean(digits).as_py() or 0) < 1:
                at = pc.index(digits, False).as_py()
                notes.append(f"{self.cell(name, at)} is no number, so the column is kept as text.")
            return values
        for mark in ",." if any(map(cells.has_decimal_commas, self.table.columns)) else ",":
            if (at := cells.first_grouped(values, mark)) >= 0:
                raise SourceError(
                    f"In {self.cell(name, at)}, {mark!r} may mark decimals or be a thousands "
                    "separator. Save the numbers with a decimal point and no separator."
                )
        return numbers

    def take(self, positions: Integers) -> "Sheet":
        """These rows, which may repeat."""
        return dataclasses.replace(
            self, table=arrow.take(self.table, positions), rows=self.rows[positions]
        )

    def place(self, position: int) -> str:
        """Where a row stands in the file: "line 7"."""
        row = int(self.rows[position])
        return f"line {self.lines()[row]:,}" if self.lines else f"row {row + 1:,}"

    def cell(self, name: str, position: int) -> str:
        """A cell's value and place, to begin a sentence with."""
        value = self.table[name][position].as_py()
        return f"{value or ''!r} (column {name!r} of {self.uri}, {self.place(position)})"

    @staticmethod
    def listed(names: Sequence[str]) -> str:
        """Column names for a message."""
        return ", ".join(map(repr, names[:20])) + (", …" if len(names) > 20 else "")

    def _plain(self, name: str) -> pa.ChunkedArray:
        values = self.table[self.require(name, "to read")]
        if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
            raise SourceError(
                f"The column {name!r} of {self.uri} holds {values.type}, where single numbers or "
                "texts are needed. Give each value a column of its own."
            )
        return values


def read_sheet(
    uri: str,
    fetch: Callable[[], bytes],
    notes: list[str],
    *,
    expected: Collection[str],
    narrow: bool = False,
) -> Sheet:
    """Read CSV, TSV, JSON Lines or Parquet, told apart by content, and gzipped or not.

    Args:
        uri: Names the file in messages.
        fetch: Gives its bytes. They are not kept, so it is called again to report a fault.
        notes: Gets what the user should be told.
        expected: Names by which to know the header from a title above it.
        narrow: Leave a CSV's other columns unread.
    """
    keys = set(map(name_key, expected))
    data = _unpacked(fetch(), uri)
    if data.startswith(b"PAR1"):
        return _tidied(uri, _read_parquet(data, uri), has_types=True)
    data = delimited.to_utf8(data, uri, notes)
    if data[:1024].lstrip().startswith((b"{", b"[{", b"[\n", b"[\r", b"[ ")):
        table, numbers = _read_json(data, uri)
        return _tidied(uri, table, lines=(lambda: numbers) if numbers else None)
    dialect = delimited.sniff(data, uri, keys)
    narrow = narrow and not keys.isdisjoint(map(name_key, dialect.names))
    table = delimited.parse(data, uri, dialect, lambda name: not narrow or name_key(name) in keys)

    @functools.cache
    def lines() -> list[int]:
        return delimited.line_numbers(
            delimited.to_utf8(_unpacked(fetch(), uri), uri, []), uri, dialect
        )

    del data
    sheet = _tidied(uri, table, lines=lines, has_header=dialect.has_header)
    last = next(filter(None, (column[-1].as_py() for column in sheet.table.columns)))
    if dialect.has_header and len(sheet) > 1 and re.fullmatch(_TOTAL, last):
        notes.append(f"Took the last row of {uri}, {last!r}, for a total and not an image.")
        return sheet.take(np.arange(len(sheet) - 1))
    return sheet


def _unpacked(data: bytes, uri: str) -> bytes:
    """The file inside a .gz, or inside a zip of one file, as Kaggle serves a large table."""
    try:
        if data.startswith(b"\x1f\x8b"):
            return gzip.decompress(data)
        if data.startswith(b"PK\3\4"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if len(archive.namelist()) == 1:
                    return archive.read(archive.namelist()[0])
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise SourceError(f"{uri} is cut off or damaged ({error}). Copy it again.") from None
    if data.startswith((b"PK\3\4", _EXCEL_97)):
        raise SourceError(f"{uri} is a workbook or an archive. Save the sheet as CSV UTF-8.")
    return data


def _read_parquet(data: bytes, uri: str) -> pa.Table:
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise SourceError(f"{uri} is damaged Parquet ({reason}). Copy it again.") from None
    for at, field in enumerate(table.schema):
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_decimal(kind):
            kind = pa.float64()
        elif kind in (pa.large_string(), pa.string_view()):
            kind = pa.string()
        table = table.set_column(at, field.name, arrow.narrowed(table[at]).cast(kind))
    return table


def _read_json(data: bytes, uri: str) -> tuple[pa.Table, list[int]]:
    """A table from an object a line, or from one array of objects; and each row's line."""
    is_array = data.lstrip().startswith(b"[")
    rows: list[dict[str, Any]] = []
    numbers = []
    for number, line in enumerate([data] if is_array else data.splitlines(), start=1):
        try:
            if is_array:
                rows = msgspec.json.decode(line, type=list[dict[str, Any]])
            elif line.strip():
                rows.append(_decode_line(line))
                numbers.append(number)
        except (ValueError, RecursionError) as error:
            where = uri if is_array else f"{uri}, line {number:,},"
            raise SourceError(
                f"{where} is not JSON with an object for each image ({error}). Write one per line."
            ) from None
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: _column([row.get(name) for row in rows]) for name in names}), numbers


def _decode_line(line: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except msgspec.DecodeError:
        row = json.loads(line)  # Python writes a missing number as NaN, which is not JSON
        if not isinstance(row, dict):
            raise
        return {name: None if value != value else value for name, value in row.items()}


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # numbers among text
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def _tidied(uri: str, table: pa.Table, **details: Any) -> Sheet:
    """Trim every text, and drop the blank rows and the header where it comes again."""
    names = [name.strip() for name in table.column_names]
    columns = [cells.tidy(c) if c.type == pa.string() else c for c in table.columns]
    blank, header = np.ones((2, table.num_rows), bool)
    for name, column in zip(names, columns, strict=True):
        blank &= column.is_null().to_numpy()
        is_text = column.type == pa.string()
        header &= pc.equal(column, name).fill_null(False).to_numpy() if is_text else False
    sheet = Sheet(uri=uri, table=pa.table(columns, names), rows=np.arange(len(blank)), **details)
    rows = np.flatnonzero(~blank & ~(header & sheet.has_header))
    if not len(rows):
        raise SourceError(f"{uri} has no rows. Check that it is the label file.")
    return sheet if len(rows) == len(sheet) else sheet.take(rows)
