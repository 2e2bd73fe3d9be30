"""CSV and its relatives, in whatever encoding and dialect they were saved."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from shardkit.errors import SourceError

from ..names import IMAGE_NAME
from .cells import name_key

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DELIMITERS = ",;\t| "
_PAST_THE_END = "\uffff"  # a line that we add: if it lands in a cell, a quote was left open
_HEAD_BYTES = 2**20
_HEAD_ROWS = 100
_LONGEST_ROW_BYTES = 2**24  # a row of Landmarks' train_clean.csv names ten thousand images


class Dialect(NamedTuple):
    """How a file is laid out. `names` are "1", "2", … if it has no header."""

    delimiter: str
    names: list[str]
    skipped_lines: int
    has_header: bool


def to_utf8(data: bytes, uri: str, notes: list[str]) -> bytes:
    """Text as UTF-8 with no byte-order mark."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if not encoding and data[:64].count(0) > len(data[:64]) // 4:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        if encoding:
            data = data.decode(encoding).encode()
        elif not data.isascii() and not _is_utf8(data):
            # Line by line, since rows are often added to a file by another program.
            lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
            data = b"".join(s if _is_utf8(s) else s.decode("cp1252").encode() for s in lines)
            notes.append(f"{uri} is not UTF-8, so it was read as Windows-1252.")
    except UnicodeDecodeError as error:
        raise SourceError(
            f"{uri} is cut short, or is not text in UTF-8, UTF-16 or Windows-1252 "
            f"({error.reason}). Save it as CSV UTF-8."
        ) from None
    return data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")


def sniff(data: bytes, uri: str, expected: Collection[str]) -> Dialect:
    """Find the delimiter and the header. `expected` holds the `name_key`s of likely columns."""
    head = data[:_HEAD_BYTES]
    guesses = [_guess(head, uri, delimiter, expected) for delimiter in _DELIMITERS]
    if not any(guesses):
        raise SourceError(f"{uri} has no rows. Check that it is the label file.")
    return max(filter(None, guesses), key=lambda guess: guess[0])[1]


def parse(data: bytes, uri: str, dialect: Dialect, wanted: Callable[[str], bool]) -> pa.Table:
    """The wanted columns as text, with a row for each number that `line_numbers` gives."""
    chosen = {str(at): name for at, name in enumerate(dialect.names) if name and wanted(name)}
    if chosen and (table := _parse_regular(data, dialect, list(chosen))) is not None:
        return table.rename_columns(list(chosen.values()))
    columns: dict[int, list[str]] = {int(at): [] for at in chosen}
    for line, cells in _rows(data, uri, dialect):
        if cells[-1].endswith(_PAST_THE_END):
            raise SourceError(
                f"{uri}, line {line:,}, opens a quote that is never closed. Close it."
            )
        if any(cell.strip() for cell in cells[len(dialect.names) :]):
            raise SourceError(
                f"{uri}, line {line:,}, has {len(cells)} cells under {len(dialect.names)} column "
                f"names. Put quotes around any cell that holds {dialect.delimiter!r}."
            )
        for at, values in columns.items():
            values.append(cells[at] if at < len(cells) else "")
    return pa.table([pa.array(v, pa.string()) for v in columns.values()], list(chosen.values()))


def line_numbers(data: bytes, uri: str, dialect: Dialect) -> list[int]:
    """The line on which each row begins. Slow, and needed only to report a fault."""
    return [line for line, _ in _rows(data, uri, dialect)]


def _parse_regular(data: bytes, dialect: Dialect, positions: list[str]) -> pa.Table | None:
    """With Arrow, which is many times faster than `csv`; None for a file that it might misread."""
    ends = [*itertools.islice(re.finditer(rb"\r\n?|\n", data), dialect.skipped_lines)]
    loose_quotes = data.count(b'"') % 2 or f'{dialect.delimiter} "'.encode() in data
    if loose_quotes or dialect.delimiter == " " or len(ends) < dialect.skipped_lines:
        return None
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data).slice(ends[-1].end() if ends else 0)),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(len(dialect.names))],
                block_size=_LONGEST_ROW_BYTES,
            ),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=positions, column_types=dict.fromkeys(positions, pa.string())
            ),
        )
    except pa.ArrowInvalid:  # rows of several widths
        return None


def _is_utf8(data: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _HEAD_BYTES):  # whole, it could take four times the room
            decoder.decode(data[start : start + _HEAD_BYTES])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _rows(data: bytes, uri: str, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not an empty line, with the number of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW_BYTES))
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="replace", newline="")
    lines = itertools.chain(itertools.islice(text, dialect.skipped_lines, None), [_PAST_THE_END])
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True)
    line = dialect.skipped_lines + 1
    try:
        for cells in reader:
            if cells and cells != [_PAST_THE_END]:
                yield line, cells
            line = dialect.skipped_lines + reader.line_num + 1
    except csv.Error as error:
        raise SourceError(f"{uri}, line {line:,}: {error}. Look for an unclosed quote.") from None


def _guess(
    head: bytes, uri: str, delimiter: str, expected: Collection[str]
) -> tuple[tuple[float, ...], Dialect] | None:
    """The dialect if this is the delimiter, and how well it fits."""
    parsed = itertools.islice(_rows(head, uri, Dialect(delimiter, [], 0, False)), _HEAD_ROWS)
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in parsed]
    rows = [(line, cells) for line, cells in rows if any(cells)]
    if not rows:
        return None
    # Of widths that are as common, the last is the table's and the first a title's.
    width, agreeing = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0]
    known = [
        _known_names(cells, expected) if len(cells) >= min(width, 2) else 0 for _, cells in rows
    ]
    if max(known):
        line, names = rows[known.index(max(known))]
        has_header = True
    else:
        filled = [sum(map(bool, cells)) for _, cells in rows]
        usual = Counter(reversed(filled)).most_common(1)[0][0]
        line, names = next(row for row, count in zip(rows, filled, strict=True) if count >= usual)
        has_header = width > 1 and not _is_data(names)
    if delimiter == " " and max(known) < 2 and not re.search(IMAGE_NAME, names[0]):
        return None  # a space within a name is likelier
    fit = (max(known), len(names) > 1 and width > 1, delimiter != " ", agreeing / len(rows), width)
    if has_header:
        last_line = line + len(re.findall(r"\r\n?|\n", "".join(names)))
        return fit, Dialect(delimiter, [" ".join(n.split()) for n in names], last_line, True)
    return fit, Dialect(delimiter, [str(n + 1) for n in range(len(names))], line - 1, False)


def _known_names(cells: list[str], expected: Collection[str]) -> int:
    count = sum(name_key(cell) in expected for cell in cells if not re.search(r"[,;\t|]", cell))
    return 0 if count < 2 and any(re.search(IMAGE_NAME, cell) for cell in cells) else count


def _is_data(cells: list[str]) -> bool:
    return any(re.search(rf"{IMAGE_NAME}|^[-\d.]+$|\d{{3}}", cell) for cell in cells)
