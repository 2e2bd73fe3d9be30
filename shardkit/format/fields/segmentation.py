"""A segmentation mask: a class for each pixel of the stored image.

It is an 8-bit grey PNG, which any decoder reads as it is. Its rows are unfiltered and in one
chunk, so that a loader needs only zlib, and only as far down as its crop goes.
"""

import zlib
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardkit.errors import CorruptShardError
from shardkit.format.example import Value
from shardkit.format.fields.base import Features, Field, Key, Row, one_string
from shardkit.format.fields.image import size_of
from shardkit.images.png import DEFLATED_AT, png_file

ENCODED = "image/segmentation/class/encoded"
FORMAT = "image/segmentation/class/format"
OUTSIDE = 255  # the value of what is not in the picture, and of a record that was given no mask
# Columns of the index. The offset counts from the payload's start.
OFFSET, BYTES = "segmentation_offset", "segmentation_bytes"

Mask = NDArray[np.uint8]


class Segmentation(Field):
    name = "segmentation"
    format_version = 2
    is_drawn_on_image = True

    def keys(self) -> dict[str, Key]:
        return {ENCODED: Key("string", image=("png", 1)), FORMAT: Key("string")}

    def index_columns(self) -> dict[str, pa.DataType]:
        return {OFFSET: pa.int32(), BYTES: pa.int32()}

    def write(self, row: Row) -> dict[str, Value]:
        return {FORMAT: "png", ENCODED: row["segmentation"]}

    def read(self, features: Features, where: str) -> dict[str, Any]:
        height, width = size_of(features)
        rows = inflate_rows(one_string(features, ENCODED), height, width)
        if rows is None:
            raise damaged_mask(where)
        return {"segmentation": np.frombuffer(rows, np.uint8).reshape(height, -1)[:, 1:].copy()}

    def index_entry(self, features: Features) -> dict[str, Any]:
        return {BYTES: len(one_string(features, ENCODED))}


def encode_mask(mask: Mask) -> bytes:
    height, width = mask.shape
    return png_file(height, width, 1, zlib.compress(np.pad(mask, ((0, 0), (1, 0))).tobytes()))


def inflate_rows(encoded: bytes, rows: int, width: int) -> bytes | None:
    """The first rows of a mask, each after PNG's filter byte. None if it is damaged."""
    size = rows * (width + 1)
    try:  # without zlib's checksum, since the record has its own
        found = zlib.decompressobj(-zlib.MAX_WBITS).decompress(encoded[DEFLATED_AT:], size)
    except zlib.error:
        return None
    return found if len(found) == size else None


def damaged_mask(where: str) -> CorruptShardError:
    return CorruptShardError(
        f"{where} has no mask of its image's size, so it or its index entry is damaged. Run the "
        "build again to restore it."
    )
