"""Rows of a plan to framed records."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

from shardkit.errors import MissingDependencyError, NotFoundError, SourceError
from shardkit.format import example, tfrecord
from shardkit.format.index import META
from shardkit.images.convert import Converted, convert, convert_each
from shardkit.images.faults import BadImage
from shardkit.settings import Settings

from ..sources.base import Entry, Source

Row = Mapping[str, Any]
Fetched = tuple[Row, bytes | BadImage]


class Outcome(NamedTuple):
    """A record's `frame`, or the `reason` that there is none."""

    frame: bytes = b""
    image_bytes: int | None = None
    height: int | None = None
    width: int | None = None
    digest: bytes | None = None
    reason: str | None = None
    detail: str | None = None


def read_row(source: Source, row: Row) -> bytes:
    """A row's file. Raises `BadImage` if it is gone."""
    fields = {name: row[name] for name in ("id", "location", "size", "stamp", "handle")}
    try:
        data = source.read(Entry(split=row["origin"], **fields))
    except (NotFoundError, FileNotFoundError):
        raise BadImage("missing", "The file does not exist.") from None
    if not isinstance(data, bytes | bytearray | memoryview):
        raise SourceError(
            f"{type(source).__name__}.read gave {type(data).__name__} for {row['id']!r}; it must "
            "give the bytes of an image file."
        )
    return bytes(data)


def content_digest(data: bytes) -> bytes:
    """The index's `digest` of a source file."""
    return xxhash.xxh3_128_digest(data)


def fetch(source: Source, row: Row) -> Fetched:
    """A row with its file, or with the reason that there is none."""
    try:
        return row, read_row(source, row)
    except BadImage as fault:
        return row, fault


def make_records(fetched: Sequence[Fetched], settings: Settings, converter: int) -> list[Outcome]:
    """The outcome of each of a few rows, which are converted together."""
    files = [data for _, data in fetched if isinstance(data, bytes)]
    images, outcomes = iter(convert_each(files, settings, converter)), []
    for row, data in fetched:
        image = next(images) if isinstance(data, bytes) else data
        if isinstance(image, MissingDependencyError):
            raise MissingDependencyError(f"Cannot decode {row['location']}. {image}") from image
        digest = content_digest(data) if isinstance(data, bytes) else None
        if isinstance(image, BadImage):
            outcomes.append(Outcome(digest=digest, reason=image.reason, detail=image.detail))
        else:
            frame = _frame(row, image, settings)
            outcomes.append(Outcome(frame, len(image.data), image.height, image.width, digest))
    return outcomes


def _frame(row: Row, image: Converted, settings: Settings) -> bytes:
    features: dict[str, example.Value] = {
        example.ID: row["id"],
        example.LABEL: row["label"],
        example.LABEL_TEXT: row["label_text"] or "",
        example.FORMAT: settings.encoding,
        example.HEIGHT: image.height,
        example.WIDTH: image.width,
        example.CHANNELS: settings.channels,
        **{key: value for key, value in row.items() if key.startswith(META) and value is not None},
        example.ENCODED: image.data,  # last, where loaders find it without parsing
    }
    return tfrecord.frame(example.encode_example(features))


def reject_reason(source: Source, row: Row, settings: Settings, converter: int) -> str | None:
    """Why a row would be rejected if it were converted now, if it would."""
    try:
        convert(read_row(source, row), settings, converter)
    except BadImage as fault:
        return fault.reason
    return None
