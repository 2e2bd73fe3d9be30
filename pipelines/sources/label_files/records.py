"""Delimited text, a row at a time."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardkit.errors import SourceError

from ..names import IMAGE_NAME

LONGEST_ROW_BYTES = 2**24  # a row of Landmarks' train_clean.csv names ten thousand images


class Dialect(NamedTuple):
    """How a file is laid out. `names` are "1", "2", … if it has no header.

    Attributes:
        skipped_lines: Before the first row.
        header_lines: How many of those the header takes.
        file_column: The position of the column that names images, if one is known to.
        name_has_spaces: Between spaces: the first cell runs on to an image's suffix.
        label_has_spaces: Between spaces: the second cell is the rest of the line.
        stray_quotes: The lines that open a quote which is only a character of the text.
    """

    delimiter: str
    names: list[str]
    skipped_lines: int = 0
    has_header: bool = False
    header_lines: int = 0
    file_column: int | None = None
    name_has_spaces: bool = False
    label_has_spaces: bool = False
    stray_quotes: frozenset[int] = frozenset()


class Record(NamedTuple):
    """`stray_quote` is the position of the cell that began with one, if any did."""

    line: int
    cells: list[str]
    stray_quote: int | None = None


# Given a row's first line, and a further one that its open quote would take in, with its number.
IsNextRow = Callable[[str, str, int], bool]


def read_records(
    data: bytes, uri: str, dialect: Dialect, is_next_row: IsNextRow | None = None
) -> Iterator[Record]:
    """Every row, blank ones too. A quote that is never closed is stray."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW_BYTES))
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="replace", newline="")
    lines = _Lines(itertools.islice(text, dialect.skipped_lines, None), is_next_row)
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True)
    line = dialect.skipped_lines + 1
    try:
        while True:
            lines.begin_row(line, is_one_line=line in dialect.stray_quotes)
            if (cells := next(reader, None)) is None:
                return
            stray = None
            if lines.ran_out:
                cells, stray = _with_literal_quote(lines.keep_first(), dialect.delimiter)
            if dialect.delimiter == " ":
                cells = _joined(cells, dialect)
            yield Record(line, cells, stray)
            line += len(lines.taken)
    except csv.Error as error:
        raise SourceError(f"{uri}, line {line:,}: {error}. Look for an unclosed quote.") from None


def split_line(line: str, delimiter: str) -> list[str]:
    """One line's cells, with a quote that it leaves open as text."""
    return _with_literal_quote(line, delimiter)[0]


class _Lines(Iterator[str]):
    """Feeds `csv`, and can end a row that is within a quote."""

    def __init__(self, lines: Iterator[str], is_next_row: IsNextRow | None) -> None:
        self._lines, self._is_next_row = lines, is_next_row
        self._returned: deque[str] = deque()
        self.begin_row(0, is_one_line=False)

    def begin_row(self, number: int, *, is_one_line: bool) -> None:
        self.taken: list[str] = []
        self.ran_out, self._number, self._is_one_line = False, number, is_one_line

    def __next__(self) -> str:
        line = self._returned.popleft() if self._returned else next(self._lines, None)
        if line is not None:
            self.taken.append(line)
            if len(self.taken) == 1:
                return line
            number = self._number + len(self.taken) - 1
            is_next_row = self._is_next_row and self._is_next_row(self.taken[0], line, number)
            if not (self._is_one_line or is_next_row):
                return line
        self.ran_out = True
        raise StopIteration

    def keep_first(self) -> str:
        """Put back all the row's lines but the first."""
        self._returned.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        return self.taken[0]


def _with_literal_quote(line: str, delimiter: str) -> tuple[list[str], int | None]:
    def parsed(text: str) -> list[str]:
        return next(csv.reader([text + "\n"], delimiter=delimiter, skipinitialspace=True), [])

    cells = parsed(line.rstrip("\r\n"))
    if not (cells and cells[-1].endswith("\n")):
        return cells, None
    rest = f'"{cells[-1][:-1]}'.split(delimiter)
    return [*cells[:-1], *rest], len(cells) - 1


def _joined(words: list[str], dialect: Dialect) -> list[str]:
    words = words[:-1] if words[-1:] == [""] else words
    if dialect.name_has_spaces:
        end = next((at for at, word in enumerate(words) if re.search(IMAGE_NAME, word)), 0)
        words = [" ".join(words[: end + 1]), *words[end + 1 :]]
    return [words[0], " ".join(words[1:])] if dialect.label_has_spaces and words else words
