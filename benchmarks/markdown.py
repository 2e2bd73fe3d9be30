"""Markdown that also reads well in a terminal."""

import re
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table whose columns line up.

    >>> print(table(["Loader", "Rate"], [["ours", 12]]))
    | Loader | Rate |
    |--------|------|
    | ours   | 12   |
    """
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
    lines.insert(1, f"|{'|'.join('-' * (width + 2) for width in widths)}|")
    return "\n".join(lines)


def read_table(text: str) -> list[dict[str, str]]:
    r"""The rows of the first `table` in `text`, by column. Cells keep their escapes.

    >>> read_table("Rates:\n\n" + table(["Loader", "Rate"], [["ours", 12]]))
    [{'Loader': 'ours', 'Rate': '12'}]
    """
    found = re.search(r"(?m)(^\|.*\n?)+", text)
    if not found:
        return []
    header, _, *rows = (
        [cell.strip() for cell in line[1:-1].split(" | ")] for line in found[0].splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def escape(text: str) -> str:
    """Another program's words, as one line that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))
