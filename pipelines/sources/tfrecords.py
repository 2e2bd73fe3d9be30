"""TFRecord files that another tool wrote, to be rebalanced and indexed."""

import fnmatch
import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit import storage
from shardkit.errors import NotFoundError, SourceError, UsageError
from shardkit.format import layout, tfrecord
from shardkit.format.example import decode_example
from shardkit.format.fields.base import META
from shardkit.kernel.checksums import crc32c
from shardkit.support.threads import map_in_order
from shardkit.wording import option, split_option

from .archives.gunzipped import open_stream, read_gunzipped
from .base import LISTING_SCHEMA, CheckedListing, Entry, Listing
from .example_keys import Keys, check_encoded, image_of, label_of, single
from .files.listing import list_files
from .findings import Findings
from .names import RECORDS_NAME, split_in
from .rooted import Locations, RootedSource
from .tables import cells

_HANDLE = struct.Struct("<QI?q")  # offset, length, gzipped, the file's stamp; then the image's key
_FILES_AT_ONCE = 8
_NO_LABEL = "-1"  # as TensorFlow Datasets marks a test record


class _File(NamedTuple):
    uri: str
    path: str
    stamp: int
    split: str


class TFRecords(RootedSource):
    """Files of `tf.train.Example`s, gzipped or not, that each hold an encoded image.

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
        files = [file for name, root in self.roots.items() for file in _record_files(root, name)]
        findings = Findings()
        notes = findings.notes
        parts: dict[str, list[pa.Table]] = defaultdict(list)
        scans = map_in_order(lambda file: self._scan(file, columns), files, workers=_FILES_AT_ONCE)
        for file, (table, keys) in zip(files, scans, strict=True):
            if keys:
                if not parts[file.split] and keys != self.keys:
                    notes.append(f"Reading the {file.split} records as {keys.as_options()}.")
                parts[file.split].append(table)
        if not parts:
            raise SourceError(f"{files[0].uri} and the files beside it hold no records.")
        try:
            splits = [pa.concat_tables(p, promote_options="permissive") for p in parts.values()]
            splits = [self._with_ids(_with_labels(table, findings), notes) for table in splits]
            return CheckedListing.of(
                pa.concat_tables(splits, promote_options="permissive"), findings
            )
        except pa.ArrowTypeError as error:
            raise SourceError(f"A kept key has text in some files only: {error}.") from None

    def read(self, entry: Entry) -> bytes:
        handle, uri = entry.handle or b"", entry.location.rpartition("#")[0]
        offset, length, gzipped, stamp = _HANDLE.unpack_from(handle)
        try:
            if gzipped:
                frame = read_gunzipped(uri, stamp, offset, length)
            else:
                frame = storage.read(uri, offset, length)
        except NotFoundError:  # as that, it would make a quiet reject of every record
            raise SourceError(f"{uri} is gone. Put it back, then run this again.") from None
        features = decode_example(tfrecord.unframe(frame, uri, offset), entry.location)
        return image_of(features, handle[_HANDLE.size :].decode())

    def locations(self) -> Sequence[str]:
        return [_split_pattern(root)[0] for root in self.roots.values()]

    def _scan(self, file: _File, columns: Sequence[str]) -> tuple[pa.Table, Keys | None]:
        """A row for each record, with its checksums checked; and the keys that were used."""
        head = storage.read(file.uri, 0, tfrecord.HEADER_BYTES)
        gzipped = head.startswith(b"\x1f\x8b") and not tfrecord.is_header(head)
        keys = None
        rows: list[dict[str, Any]] = []
        kept: dict[str, list[Any]] = {name: [] for name in columns}
        with open_stream(file.uri, gzipped=gzipped) as stream:
            for number, (offset, payload) in enumerate(tfrecord.read_frames(stream.read, file.uri)):
                where = f"{file.uri}#{number}"
                features = decode_example(payload, where)
                keys = keys or self.keys.settled(
                    features, file.uri, training=file.split == layout.TRAIN
                )
                if not number:
                    check_encoded(features, keys.image, where)
                image, own_id = image_of(features, keys.image), single(features, keys.id, where)
                length = tfrecord.HEADER_BYTES + len(payload) + tfrecord.FOOTER_BYTES
                handle = _HANDLE.pack(offset, length, gzipped, file.stamp)
                rows.append(
                    {
                        "id": None if own_id in (None, "") else str(own_id),
                        "split": file.split,
                        "label": label_of(features, keys.label, where),
                        "location": where,
                        "size": len(image),
                        "stamp": crc32c(image),
                        "handle": handle + str(keys.image).encode(),
                    }
                )
                for name, values in kept.items():
                    values.append(
                        single(features, name if name in features else META + name, where)
                    )
        table = pa.Table.from_pylist(rows, LISTING_SCHEMA)
        stem = file.path.removesuffix(".gz")
        table = table.append_column(
            "place", pa.array([f"{stem}#{n}" for n in range(len(rows))], pa.string())
        )
        for name, values in kept.items():
            if any(value is not None for value in values):
                is_text = any(isinstance(value, str) for value in values)
                texts = [None if value is None else str(value) for value in values]
                table = table.append_column(META + name, pa.array(texts if is_text else values))
        return table, keys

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
    """One split. If every label is -1 it is unlabelled; among others, -1 may well be a class."""
    labels = table["label"]
    if pc.all(pc.equal(labels, _NO_LABEL)).as_py():
        labels = pa.nulls(len(table), pa.string())
    elif (spelling := cells.missing_among_numbers(labels)) and findings.corrects(
        f"the label {spelling!r} is a class"
    ):
        labels = cells.without_missing(labels)
    return table.set_column(table.column_names.index("label"), "label", labels)


def _split_pattern(root: str) -> tuple[str, str]:
    """The folder above a location's first wildcard, and the pattern below it."""
    match = re.fullmatch(r"([^*?]*)/([^/]*[*?].*)", root)
    return (match[1], match[2]) if match else (root, "*")


def _record_files(root: str, split: str | None) -> list[_File]:
    location, pattern = _split_pattern(root)
    folder, listed = list_files(location)
    files = []
    for row in listed.sort_by("path").to_pylist():
        path, uri = row["path"], storage.join(folder, row["path"])
        if not fnmatch.fnmatchcase(path, pattern) or path.startswith(f"{layout.INTERNAL}/"):
            continue
        # By name too, so that a file whose start is damaged is an error and not passed over.
        if folder != location or re.search(RECORDS_NAME, path) or _holds_frames(uri):
            named = next(filter(None, map(split_in, reversed(path.split("/")))), "")
            files.append(_File(uri, path, row["stamp"], split or named))
    if not files:
        raise SourceError(
            f"Found no TFRecord files in {root}. Check the path; files in a zip or a tar must be "
            "unpacked first."
        )
    unnamed = [file for file in files if not file.split]
    if unnamed and len(unnamed) < len(files):
        raise UsageError(
            f"The name of {unnamed[0].uri} does not say which split it is in, though others do. "
            f"Give each split as {split_option(place='PATTERN')}."
        )
    return [file._replace(split=file.split or layout.TRAIN) for file in files]


def _holds_frames(uri: str) -> bool:
    head = storage.read(uri, 0, tfrecord.HEADER_BYTES)
    if tfrecord.is_header(head) or not head.startswith(b"\x1f\x8b"):
        return tfrecord.is_header(head)
    with open_stream(uri, gzipped=True) as stream:
        return tfrecord.is_header(stream.read(tfrecord.HEADER_BYTES))
