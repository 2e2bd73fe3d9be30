"""The index: one row per record, in the order of the shards."""

from collections.abc import Mapping

import pyarrow as pa

from shardkit.format.manifest import ColumnKind

META = "meta/"  # before a kept column's name, in records and in the index alike

CRC = "crc"  # the checksum that ends a record. It is for readers, and older indexes lack it

COLUMN_TYPES: Mapping[ColumnKind, pa.DataType] = {
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
}
_FIXED = {
    "id": pa.string(),
    "label": pa.int32(),  # -1 if unlabelled
    "shard": pa.int32(),  # position in the split's list of shards
    "offset": pa.int64(),  # of the record's frame in its shard
    "length": pa.int32(),  # of the frame, header and footer included
    "image_bytes": pa.int32(),  # the image is this many bytes at the end of the frame's payload
    "height": pa.int32(),
    "width": pa.int32(),
    "digest": pa.binary(16),  # XXH3-128 of the source file
}


def index_schema(columns: Mapping[str, ColumnKind]) -> pa.Schema:
    """The index's columns for a dataset that keeps `columns`."""
    return pa.schema(_FIXED | {META + name: COLUMN_TYPES[kind] for name, kind in columns.items()})
