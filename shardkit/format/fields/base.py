"""The interface of a field: its keys in a record, its index columns, writing and reading."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import pyarrow as pa

from shardkit.format.example import Value

META = "meta/"  # before a kept column's name, in records and in the index alike

Row = Mapping[str, Any]
Features = Mapping[str, Any]  # from `parse_example`


class Key(NamedTuple):
    """What is stored under one key of a record, for other readers.

    Attributes:
        length: None for one value, and -1 for any number of them.
        image: The encoding and the channels, if it is an image.
    """

    dtype: Literal["string", "int64", "float32"]
    length: int | None = None
    is_optional: bool = False
    is_class: bool = False
    image: tuple[str, int] | None = None


@dataclass(frozen=True)
class Field:
    """One part of every record of a dataset.

    Attributes:
        name: Its name in a manifest's `fields`, if it is listed there.
        format_version: The first version of the format that has it.
        class_column: Its column of the index that lists class numbers, if it has one.
        is_drawn_on_image: Whether it has to move with the image.
    """

    name = ""
    format_version = 1
    class_column: ClassVar[str | None] = None
    is_drawn_on_image = False

    def keys(self) -> dict[str, Key]:
        """The keys that this field adds to a record."""
        raise NotImplementedError

    def index_columns(self) -> dict[str, pa.DataType]:
        return {}

    def write(self, row: Row) -> dict[str, Value]:
        """This field's features, from a task's row merged with the results of converting it."""
        raise NotImplementedError

    def read(self, features: Features, where: str) -> dict[str, Any]:
        """The attributes that this field gives a `Record`."""
        return {}

    def index_entry(self, features: Features) -> dict[str, Any]:
        """The values that this field's index columns should hold for a record."""
        return {}


def one_integer(features: Features, key: str) -> int:
    return int(features[key].int64_list.value[0])


def one_string(features: Features, key: str) -> bytes:
    return bytes(features[key].bytes_list.value[0])
