"""CSV files that are safe to open in a spreadsheet."""

import csv
import io

import pyarrow as pa

_FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def as_text(value: str) -> str:
    """A cell that a spreadsheet will not run. Remove one leading apostrophe to get it back.

    >>> as_text("=1+1"), as_text("0012")
    ("'=1+1", '0012')
    """
    risky = value.lstrip().startswith(_FORMULA_SIGNS) or value.startswith(("\t", "\r", "\n", "'"))
    return f"'{value}" if risky else value


def encode_csv(table: pa.Table) -> bytes:
    """A table as UTF-8 CSV, with all text quoted and guarded by `as_text`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(table.column_names)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for batch in table.to_batches(max_chunksize=65_536):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue().encode()
