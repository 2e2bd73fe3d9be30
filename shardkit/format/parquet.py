"""Parquet files with page checksums, so that reading a few columns is still a checked read."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from shardkit import storage
from shardkit.errors import CorruptDatasetError
from shardkit.storage.reader import RangeReader

_ROWS_A_GROUP = 2**20
_SMALL_FILE_BYTES = 2**20  # one request for all of it costs less than one for each column


def encode_table(table: pa.Table) -> bytes:
    """The bytes of a Parquet file, the same for equal tables however they are chunked."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, table.schema, compression="zstd", use_dictionary=False, write_page_checksum=True
    ) as writer:
        for start in range(0, table.num_rows, _ROWS_A_GROUP):
            writer.write_table(table.slice(start, _ROWS_A_GROUP).combine_chunks())
    return bytes(sink.getvalue())


def read_table(uri: str, columns: Sequence[str] | None = None) -> pa.Table:
    """A stored table. With `columns`, only their bytes are fetched from a large file."""
    source = None if columns is None else RangeReader(uri)
    if source is None or source.size <= _SMALL_FILE_BYTES:
        source = pa.BufferReader(storage.read(uri))
    try:
        with pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False) as file:
            table = file.read(columns, use_threads=False)
        return table if columns is None else table.select(columns)
    except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        detail = " ".join(str(error).split())
        raise CorruptDatasetError(
            f"{uri} is damaged ({detail}). Run the build again to restore it."
        ) from error
