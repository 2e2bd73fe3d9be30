"""Quotes that are a character of the text, and would take the rows after them into one cell."""

import functools
import itertools

from shardkit.errors import SourceError

from .image_names import ImageNames, are_alike
from .records import Dialect, read_records, split_line

_SAMPLED_ROWS = 10_000


def find_stray_quotes(
    data: bytes, uri: str, dialect: Dialect, images: ImageNames
) -> dict[int, int]:
    """The line of each, and the position of the cell that it begins.

    A line within quotes is a row if it names an image that has no other row.
    """
    at = dialect.file_column or 0

    def id_in(cells: list[str]) -> str:
        return cells[at].strip() if at < len(cells) else ""

    line_of = {id_in(record.cells): record.line for record in read_records(data, uri, dialect)}

    @functools.cache
    def usual_cells() -> set[tuple[int, str]]:
        records = itertools.islice(read_records(data, uri, dialect), _SAMPLED_ROWS)
        return {cell for record in records for cell in enumerate(record.cells) if cell[1]}

    def is_next_row(first: str, line: str, number: int) -> bool:
        cells = split_line(line, dialect.delimiter)
        own, width = id_in(cells).removesuffix('"'), len(dialect.names)
        if not own or line_of.get(own, number) != number or len(cells) < min(2, width):
            return False
        if own in images and not own.isdigit():
            return True
        opening = id_in(split_line(first, dialect.delimiter)).lstrip('"')
        if len(cells) != width or not (own in images or are_alike(own, opening)):
            return False
        # A line of text can begin with a number too, but seldom goes on with one of the classes.
        is_text = own.isdigit() and own not in line_of and dialect.delimiter != "\t"
        if is_text and usual_cells().isdisjoint(enumerate(cells)):
            raise SourceError(
                f"{uri}, line {number:,}, is within quotes but looks like a row. Close the quote "
                "before it, or if it is text, join it to the line above."
            )
        return True

    records = read_records(data, uri, dialect, is_next_row)
    return {line: cell for line, _, cell in records if cell is not None}
