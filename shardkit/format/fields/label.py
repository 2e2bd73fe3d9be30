"""One class for each record."""

from typing import Any

import pyarrow as pa

from shardkit.format.example import LABEL, LABEL_TEXT, Value
from shardkit.format.fields.base import Features, Field, Key, Row, one_integer


class Label(Field):
    """The label is -1 if the record is unlabelled."""

    def keys(self) -> dict[str, Key]:
        return {LABEL: Key("int64", is_class=True), LABEL_TEXT: Key("string")}

    def index_columns(self) -> dict[str, pa.DataType]:
        return {"label": pa.int32()}

    def write(self, row: Row) -> dict[str, Value]:
        return {LABEL: row["label"], LABEL_TEXT: row["label_text"] or ""}

    def index_entry(self, features: Features) -> dict[str, Any]:
        return {"label": one_integer(features, LABEL)}
