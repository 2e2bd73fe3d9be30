"""Reading one object: its description, or its bytes."""

import base64
import gzip
import re
from typing import NamedTuple

import urllib3
from google.api_core.exceptions import RequestRangeNotSatisfiable

from shardkit.errors import NotFoundError, StorageError
from shardkit.kernel.checksums import crc32c
from shardkit.storage.gcs.client import TIMEOUT_SECONDS, Connection
from shardkit.storage.gcs.racing import Attempt
from shardkit.storage.gcs.retry import DamagedInTransitError, raced

_PIECE_BYTES = 2**19


class Description(NamedTuple):
    """What the service knows of an object."""

    size: int
    object_generation: int
    crc32c: int


def encode_crc(crc: int) -> str:
    """A CRC32C as the service spells it.

    >>> encode_crc(1), decode_crc("AAAAAQ==")
    ('AAAAAQ==', 1)
    """
    return base64.b64encode(crc.to_bytes(4, "big")).decode()


def decode_crc(text: str) -> int:
    """The reverse of `encode_crc`."""
    return int.from_bytes(base64.b64decode(text), "big")


def describe(uri: str) -> Description:
    """An object's size, generation and checksum, or a `NotFoundError`."""

    def ask(link: Connection, _: Attempt[Description]) -> Description:
        blob = link.blob(uri)
        blob.reload(timeout=TIMEOUT_SECONDS, retry=None)
        if blob.crc32c is None:
            raise StorageError(
                f"{uri} has no checksum, as if it were encrypted with a key that its owner "
                "supplies. Such objects cannot be read; copy it without that key."
            )
        return Description(blob.size, blob.generation, decode_crc(blob.crc32c))

    return raced("read", uri, ask)


def check_bucket(uri: str) -> None:
    """Fail unless this account may look up the bucket itself, which no other operation needs."""

    def ask(link: Connection, _: Attempt[None]) -> None:
        link.blob(f"{uri}/any").bucket.reload(timeout=TIMEOUT_SECONDS, retry=None)

    raced("look up the bucket of", uri, ask)


def download(uri: str, start: int, length: int | None, pinned: int | None) -> bytes:
    """Bytes from one answer, so never from two generations. A whole object's CRC32C is checked."""
    if length == 0:
        return b""
    wants_all = start == 0 and length is None
    last = "" if length is None else start + length - 1
    headers = {} if wants_all else {"Range": f"bytes={start}-{last}"}

    def fetch(link: Connection, attempt: Attempt[bytes]) -> bytes:
        try:
            response = link.send("GET", link.media_url(uri, pinned), headers)
        except RequestRangeNotSatisfiable:
            return b""
        data = _receive(response, attempt)
        if attempt.lost:
            return b""
        if response.status == 200 or _spans_object(response, len(data)):
            _check(data, response)
            if response.headers.get("Content-Encoding") == "gzip" and wants_all:
                return gzip.decompress(data)
        if response.headers.get("Content-Encoding") == "gzip":
            raise StorageError(
                f"{uri} is stored gzip-encoded, so parts of it cannot be read. Upload it again "
                "without -z, -Z or --gzip-local."
            )
        # A server may ignore a range and send everything.
        return data if wants_all or response.status == 206 else data[start:][:length]

    try:
        return raced("read", uri, fetch)
    except NotFoundError:
        if pinned is None:
            raise
        raise NotFoundError(f"{uri} was replaced or deleted while it was being read.") from None


def _receive(response: urllib3.HTTPResponse, attempt: Attempt[bytes]) -> bytes:
    """The body as stored. urllib3 raises if it ends before its declared length."""
    pieces: list[bytes] = []
    while not attempt.lost:
        attempt.progressed()
        piece = response.read(_PIECE_BYTES, decode_content=False)
        pieces.append(piece)
        if not piece or response.length_remaining == 0:
            return b"".join(pieces)
    response.close()
    response.release_conn()
    return b""


def _spans_object(response: urllib3.HTTPResponse, size: int) -> bool:
    return response.headers.get("Content-Range") == f"bytes 0-{size - 1}/{size}"


def _check(data: bytes, response: urllib3.HTTPResponse) -> None:
    stored = re.search(r"crc32c=([^,\s]+)", response.headers.get("X-Goog-Hash", ""))
    if stored and decode_crc(stored[1]) != crc32c(data):
        raise DamagedInTransitError("the bytes failed their CRC32C check twice")
