"""TFRecord files that another tool wrote, to be rebalanced and indexed."""

import re
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit import storage
from shardkit.errors import NotFoundError, SourceError
from shardkit.format import layout, tfrecord
from shardkit.format.example import decode_example
from shardkit.storage.reader import RangeReader
from shardkit.support.threads import map_in_order
from shardkit.wording import option

from .archives.compression import codec_of, unpacking
from .archives.members import HANDLE_BYTES, RECORD, Handle
from .base import CheckedListing, Entry, Listing
from .example_keys import Keys, image_of
from .files.patterns import Found, find_containers
from .findings import Findings
from .indexing.indexer import current_indexer
from .indexing.records import KEYS, RecordFile
from .names import RECORDS_NAME, numbered, prefixed
from .rooted import ContainerSource, Locations
from .tables import cells

_HEADS_AT_ONCE = 32
_HEAD_BYTES = 2**14


class TFRecords(ContainerSource):
    """Files of `tf.train.Example` records that each hold an encoded image, gzipped or not.

    Args:
        source: A folder, a file or a pattern such as `train*.tfrec`; or `{split: location}`.
            Files go to the split that their name or folder mentions.
        image_key: The feature that holds the image. Default: that of the usual schemas.
        label_column: Likewise for the label, or "" for none.
        id_column: Likewise for the id, or "" to name each record by its file and position.
    """

    def __init__(
        self,
        source: Locations,
        *,
        image_key: str | None = None,
        label_column: str | None = None,
        id_column: str | None = None,
    ) -> None:
        super().__init__(source)
        self.keys = Keys(image=image_key, label=label_column, id=id_column)

    def entries(self, columns: Sequence[str]) -> Listing:
        # By name too, so that a file whose start is damaged is an error and not passed over.
        files = find_containers(
            self.roots,
            "TFRecord files",
            lambda path, uri: re.search(RECORDS_NAME, path) or _holds_frames(uri),
        )
        containers = map_in_order(
            lambda file: self._container(file, columns), files, workers=_HEADS_AT_ONCE
        )
        findings = Findings()
        notes = findings.notes
        parts: dict[str, list[pa.Table]] = defaultdict(list)
        for number, table in current_indexer().listings(list(containers)):
            file = files[number]
            if keys := msgspec.json.decode(table.schema.metadata[KEYS], type=Keys | None):
                if not parts[file.split] and keys != self.keys:
                    notes.append(f"Reading the {file.split} records as {keys.as_options()}.")
                parts[file.split].append(_placed(table.replace_schema_metadata(), file))
        if not parts:
            raise SourceError(f"{files[0].location} and the files beside it hold no records.")
        try:
            splits = [pa.concat_tables(p, promote_options="permissive") for p in parts.values()]
            splits = [self._with_ids(_with_labels(table, findings), notes) for table in splits]
            return CheckedListing.of(
                pa.concat_tables(splits, promote_options="permissive"), findings
            )
        except pa.ArrowTypeError as error:
            raise SourceError(f"A kept key has text in some files only: {error}.") from None

    def read(self, entry: Entry) -> bytes:
        packed, uri = entry.handle or b"", entry.location.rpartition("#")[0]
        if (handle := Handle.unpack(packed)).method != RECORD:
            return super().read(entry)
        try:
            frame = storage.read(uri, handle.offset, handle.stored_bytes)
        except NotFoundError:  # as that, it would make a quiet reject of every record
            raise SourceError(f"{uri} is gone. Put it back, then run this again.") from None
        features = decode_example(tfrecord.unframe(frame, uri, handle.offset), entry.location)
        return image_of(features, packed[HANDLE_BYTES:].decode())

    def _container(self, file: Found, columns: Sequence[str]) -> RecordFile:
        return RecordFile(
            uri=file.location,
            size=file.size,
            stamp=file.stamp,
            is_gzipped=_is_gzipped(storage.read(file.location, 0, tfrecord.HEADER_BYTES)),
            is_training=file.split == layout.TRAIN,
            keys=self.keys,
            columns=tuple(columns),
        )

    def _with_ids(self, table: pa.Table, notes: list[str]) -> pa.Table:
        """One split, named by its own ids if they tell its records apart, and else by position."""
        ids, places = table["id"], table["place"]
        table = table.drop_columns("place")
        firsts = pc.index_in(ids, ids, skip_nulls=True)
        again = pc.index(pc.not_equal(firsts, pa.array(np.arange(len(ids)))), True).as_py()
        if again < 0:
            return table.set_column(0, "id", pc.coalesce(ids, places))
        one, other = (table["location"][at].as_py() for at in (firsts[again].as_py(), again))
        fault = f"The id {ids[again].as_py()!r} is both at {one} and at {other}"
        # Kaggle serves the same images at several sizes, a folder for each.
        if self.keys.id or one.rpartition("/")[0] != other.rpartition("/")[0]:
            raise SourceError(
                f"{fault}. Give only one copy of the data as the source, or keep every record "
                f"with {option('id_column', '')}."
            )
        notes.append(f"{fault}, so records are named by file and position instead.")
        return table.set_column(0, "id", places)


def _with_labels(table: pa.Table, findings: Findings) -> pa.Table:
    """One split, with null for each label that stands for none."""
    labels = cells.without_placeholder(table["label"])
    spelling = cells.missing_among_numbers(labels)
    if spelling and findings.corrects(f"the label {spelling!r} is a class"):
        labels = cells.without_missing(labels)
    return table.set_column(table.column_names.index("label"), "label", labels)


def _placed(table: pa.Table, file: Found) -> pa.Table:
    numbers = numbered(len(table))
    columns = {
        "split": pa.repeat(file.split, len(table)),
        "location": prefixed(f"{file.location}#", numbers).cast(pa.large_string()),
        "place": prefixed(f"{file.path.removesuffix('.gz')}#", numbers),
    }
    return pa.table({name: table[name] for name in ("id", *table.column_names)} | columns)


def _is_gzipped(head: bytes) -> bool:
    return codec_of(head) == "gzip" and not tfrecord.is_header(head)


def _holds_frames(uri: str) -> bool:
    if not _is_gzipped(head := storage.read(uri, 0, tfrecord.HEADER_BYTES)):
        return tfrecord.is_header(head)
    with unpacking(RangeReader(uri), uri, "gzip", _HEAD_BYTES) as stream:
        return tfrecord.is_header(stream.read(tfrecord.HEADER_BYTES))
