"""A set of classes for each record, in place of one."""

from typing import Any

import numpy as np
import pyarrow as pa

from shardkit.format.example import LABEL, LABEL_TEXT, Value, integers_of
from shardkit.format.fields.base import Features, Field, Key, Row

LABELS = "labels"


class MultiLabel(Field):
    """The set may be empty, as it is for an unlabelled record."""

    name = "multi_label"
    format_version = 2
    class_column = LABELS

    def keys(self) -> dict[str, Key]:
        return {LABEL: Key("int64", -1, is_class=True), LABEL_TEXT: Key("string", -1)}

    def index_columns(self) -> dict[str, pa.DataType]:
        return {LABELS: pa.list_(pa.int32())}

    def write(self, row: Row) -> dict[str, Value]:
        return {LABEL: np.array(row[LABELS], np.int64), LABEL_TEXT: row["class_names"]}

    def read(self, features: Features, where: str) -> dict[str, Any]:
        return {"labels": integers_of(features[LABEL]).astype(np.int32)}

    def index_entry(self, features: Features) -> dict[str, Any]:
        return {LABELS: integers_of(features[LABEL]).tolist()}
