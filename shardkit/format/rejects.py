"""Rows that could not become records."""

from typing import NamedTuple

import pyarrow as pa


class Reject(NamedTuple):
    """A row that was not written: where it came from, a short `reason`, and a sentence."""

    id: str
    split: str
    source: str
    reason: str
    detail: str


REJECTS_SCHEMA = pa.schema(dict.fromkeys(Reject._fields, pa.string()))
