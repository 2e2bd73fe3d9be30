"""Receiving bytes: a slow answer is not taken for a stalled one, and a cut one is continued."""

import gzip
import re
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import urllib3
from google.api_core.exceptions import NotFound, RequestRangeNotSatisfiable

from shardkit.errors import NotFoundError, StorageError
from shardkit.kernel.checksums import crc32c
from shardkit.storage.gcs.client import Connection
from shardkit.storage.gcs.objects import decode_crc
from shardkit.storage.gcs.racing import Attempt
from shardkit.storage.gcs.retry import DamagedInTransitError, raced

_LEAST_PIECE_BYTES = 2**14
_MOST_PIECE_BYTES = 2**19
_PIECE_SECONDS = 0.04  # well within a racer's least patience


def pieces_of(response: urllib3.HTTPResponse, attempt: Attempt) -> Iterator[bytes]:
    """The body as sent, until the attempt has lost. urllib3 raises if it ends early.

    Only a whole piece is a sign of life, and each costs CPU, so their size follows the rate.
    """
    began, received, wanted = time.monotonic(), 0, _LEAST_PIECE_BYTES
    attempt.progressed()
    while not attempt.lost:
        piece = response.read(wanted, decode_content=False)
        attempt.progressed()
        yield piece
        if not piece or response.length_remaining == 0:
            return
        received += len(piece)
        fitting = received * _PIECE_SECONDS / max(attempt.heard_at - began, 1e-6)
        wanted = max(_LEAST_PIECE_BYTES, min(int(fitting), 8 * wanted, _MOST_PIECE_BYTES))
    response.close()
    response.release_conn()


def is_compressed(headers: Mapping[str, str]) -> bool:
    """Whether an answer's body is gzip-encoded."""
    return headers.get("Content-Encoding") == "gzip"


def download(uri: str, start: int, length: int | None, pinned: int | None) -> bytes:
    """Bytes of one object generation, never of two. A whole object's CRC32C is checked."""
    if length == 0:
        return b""
    transfer = _Download(uri, start, length, pinned)
    try:
        return raced("read", uri, transfer.fetch, transfer.kept_bytes)
    except NotFoundError:
        if pinned is None:
            raise
        raise NotFoundError(f"{uri} was replaced or deleted while it was being read.") from None


class _Answer(NamedTuple):
    """The head of an answer, and as much of its body as has come, through any request."""

    status: int
    headers: Mapping[str, str]
    pieces: list[bytes]

    def size(self) -> int:
        return sum(map(len, self.pieces))


class _Download:
    """One read. Each attempt at it goes on from the furthest point that any other has reached."""

    def __init__(self, uri: str, start: int, length: int | None, pinned: int | None) -> None:
        self._uri, self._start, self._length, self._pinned = uri, start, length, pinned
        self._wants_all = start == 0 and length is None
        self._continuable: list[_Answer] = []

    def kept_bytes(self) -> int:
        return max((answer.size() for answer in self._continuable), default=0)

    def fetch(self, link: Connection, attempt: Attempt) -> bytes:
        try:
            response, answer = self._continue(link) or self._begin(link)
        except RequestRangeNotSatisfiable:
            return b""
        if not attempt.lost and self._can_continue(answer):
            # Shorter answers are dropped, or many cuts would leave many lists of the same pieces.
            longer = [other for other in self._continuable if other.size() >= answer.size()]
            self._continuable = [*longer, answer]
        for piece in pieces_of(response, attempt):
            answer.pieces.append(piece)
        return b"" if attempt.lost else self._finish(answer)

    def _begin(self, link: Connection) -> tuple[urllib3.HTTPResponse, _Answer]:
        headers = {} if self._wants_all else self._range_after(0)
        response = link.send("GET", link.media_url(self._uri, self._pinned), headers)
        return response, _Answer(response.status, response.headers, [])

    def _continue(self, link: Connection) -> tuple[urllib3.HTTPResponse, _Answer] | None:
        """Ask for the rest of the longest answer. None if the read has to begin from its start."""
        if not (answers := self._continuable):
            return None
        longest = max(answers, key=_Answer.size)
        kept = longest._replace(pieces=longest.pieces.copy())  # a slower attempt may add to its own
        if not 0 < kept.size() < int(kept.headers["Content-Length"]):
            return None
        url = link.media_url(self._uri, int(kept.headers["X-Goog-Generation"]))
        try:
            response = link.send("GET", url, self._range_after(kept.size()))
        except NotFound:  # the object was replaced or deleted meanwhile
            self._continuable = []
            return None
        if response.status == 206:
            return response, kept
        return response, _Answer(response.status, response.headers, [])

    def _can_continue(self, answer: _Answer) -> bool:
        return (
            answer.status == (200 if self._wants_all else 206)
            and "X-Goog-Generation" in answer.headers
            and "Content-Length" in answer.headers
            and not is_compressed(answer.headers)
        )

    def _range_after(self, kept_bytes: int) -> dict[str, str]:
        last = "" if self._length is None else self._start + self._length - 1
        return {"Range": f"bytes={self._start + kept_bytes}-{last}"}

    def _finish(self, answer: _Answer) -> bytes:
        data, headers = b"".join(answer.pieces), answer.headers
        everything = f"bytes 0-{len(data) - 1}/{len(data)}"
        if answer.status == 200 or headers.get("Content-Range") == everything:
            stored = re.search(r"crc32c=([^,\s]+)", headers.get("X-Goog-Hash", ""))
            if stored and decode_crc(stored[1]) != crc32c(data):
                self._continuable = []
                raise DamagedInTransitError("the bytes failed their CRC32C check twice")
        if is_compressed(headers):
            if self._wants_all:
                return gzip.decompress(data)
            raise StorageError(
                f"{self._uri} is stored gzip-encoded, so parts of it cannot be read. Upload it "
                "again without -z, -Z or --gzip-local."
            )
        # A server may ignore a range and send everything.
        if self._wants_all or answer.status == 206:
            return data
        return data[self._start :][: self._length]
