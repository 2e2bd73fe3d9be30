"""Rows that could not become records."""

from typing import NamedTuple

import pyarrow as pa


class Reject(NamedTuple):
    """A row that was not written.

    Attributes:
        id: Its name in the source.
        split: The split that it was listed for.
        source: Where its image is.
        reason: A word for the kind of fault.
        detail: A sentence that explains it.
    """

    id: str
    split: str
    source: str
    reason: str
    detail: str


REJECTS_SCHEMA = pa.schema(dict.fromkeys(Reject._fields, pa.string()))
