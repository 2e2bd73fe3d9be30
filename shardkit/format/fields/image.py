"""The field that holds the image."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardkit.format.example import CHANNELS, ENCODED, ENTRY_POINTS, FORMAT, HEIGHT, WIDTH, Value
from shardkit.format.fields.base import Features, Field, Key, Row, one_integer, one_string
from shardkit.settings import Encoding


@dataclass(frozen=True)
class Image(Field):
    """The image is the last `image_bytes` of a payload, where loaders find it without parsing."""

    encoding: Encoding
    channels: int

    def keys(self) -> dict[str, Key]:
        sizes = dict.fromkeys((HEIGHT, WIDTH, CHANNELS), Key("int64"))
        image = Key("string", image=(self.encoding, self.channels))
        return {ENCODED: image, FORMAT: Key("string"), **sizes}

    def index_columns(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(("image_bytes", "height", "width"), pa.int32())

    def write(self, row: Row) -> dict[str, Value]:
        sizes = {HEIGHT: row["height"], WIDTH: row["width"], CHANNELS: self.channels}
        table = {ENTRY_POINTS: row["entry_points"]} if row.get("entry_points") else {}
        return {FORMAT: self.encoding, **sizes, **table, ENCODED: row["encoded"]}

    def index_entry(self, features: Features) -> dict[str, Any]:
        height, width = size_of(features)
        return {"image_bytes": len(one_string(features, ENCODED)), "height": height, "width": width}


def size_of(features: Features) -> tuple[int, int]:
    """The stored image's height and width."""
    return one_integer(features, HEIGHT), one_integer(features, WIDTH)
