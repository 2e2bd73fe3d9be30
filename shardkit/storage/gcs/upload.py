"""Writing objects. The service checks each one's CRC32C before it lets the object exist."""

import contextlib
import mimetypes

from google.api_core.exceptions import BadRequest

from shardkit.errors import NotFoundError
from shardkit.kernel.checksums import crc32c
from shardkit.storage.base import Upload, UploadLostError, already_written
from shardkit.storage.gcs.client import TIMEOUT_SECONDS, Connection, connection
from shardkit.storage.gcs.objects import describe, encode_crc
from shardkit.storage.gcs.retry import DamagedInTransitError, NameTakenError, retried

CHUNK_BYTES = 8 * 2**20  # the protocol wants a multiple of 256 KiB
_INCOMPLETE = 308


def put(uri: str, data: bytes, replacing: int | None) -> None:
    """Write an object in one request."""
    crc = crc32c(data)

    def send(link: Connection) -> None:
        blob = link.blob(uri)
        blob.crc32c = encode_crc(crc)
        blob.cache_control = "no-cache"  # or a public bucket serves an old manifest for an hour
        try:
            blob.upload_from_string(
                data,
                content_type=_content_type(uri),
                if_generation_match=replacing,
                checksum=None,
                timeout=TIMEOUT_SECONDS,
                retry=None,
            )
        except BadRequest as error:
            if "CRC32C" not in str(error):
                raise
            raise DamagedInTransitError("the upload failed its CRC32C check twice") from error

    try:
        retried("write", uri, send)
    except NameTakenError:
        _require_identical(uri, len(data), crc)


def copy(source: str, target: str, pinned: int, replacing: int) -> None:
    """Have the service copy an object. Within one storage class it answers after one request."""
    token: str | None = None

    def rewrite(link: Connection) -> str | None:
        onward: str | None = link.blob(target).rewrite(
            link.blob(source),
            token=token,
            if_generation_match=replacing,
            if_source_generation_match=pinned,
            timeout=TIMEOUT_SECONDS,
            retry=None,
        )[0]
        return onward

    try:
        while token := retried("copy", source, rewrite):
            pass
    except NameTakenError:
        if (original := describe(source)).object_generation != pinned:
            raise NotFoundError(f"{source} was replaced while it was being read.") from None
        _require_identical(target, original.size, original.crc32c)


class GcsUpload(Upload):
    """A resumable upload that holds one chunk in memory. A smaller file takes a single request.

    The library's `BlobWriter` would commit what it has when closed or collected. Here only
    `commit` tells the service the total size, and without that no object appears.
    """

    def __init__(self, uri: str, replacing: int) -> None:
        super().__init__(uri, replacing)
        self._unsent = bytearray()
        self._stored_bytes = 0
        self._session: str | None = None
        self._name_taken = False

    def _send(self, data: bytes) -> None:
        if self._name_taken:
            return  # `commit` needs only the checksum to tell whether the other one is the same
        self._unsent += data
        while len(self._unsent) > CHUNK_BYTES:
            self._advance(final=False)

    def commit(self) -> None:
        if self._session is None and not self._name_taken:
            put(self.uri, bytes(self._unsent), self.replacing)
        while self._session is not None:
            self._advance(final=True)
        if self._name_taken:
            _require_identical(self.uri, self.size, self.crc32c)

    def close(self) -> None:
        session, self._session = self._session, None
        self._unsent.clear()
        if session is not None:
            with contextlib.suppress(Exception):  # the service answers 499, or expires it anyway
                connection().send("DELETE", session, {"Content-Length": "0"}).read()

    def _advance(self, *, final: bool) -> None:
        """Send one chunk, and drop from memory as much as the service says that it holds."""
        unsure = False

        def exchange(link: Connection) -> None:
            nonlocal unsure
            if unsure and self._put(link, b"", {"Content-Range": "bytes */*"}):
                return
            unsure = True
            if not self._put(link, *self._next_chunk(final=final)):
                raise ConnectionError("the service kept none of the bytes sent")

        try:
            self._session = self._session or retried("write", self.uri, self._open_session)
            retried("upload", self.uri, exchange)
        except NameTakenError:
            self._name_taken = True
            self.close()

    def _open_session(self, link: Connection) -> str:
        session: str = link.blob(self.uri).create_resumable_upload_session(
            content_type=_content_type(self.uri),
            if_generation_match=self.replacing,
            checksum=None,
            timeout=TIMEOUT_SECONDS,
            retry=None,
        )
        return session

    def _next_chunk(self, *, final: bool) -> tuple[bytes, dict[str, str]]:
        chunk = bytes(memoryview(self._unsent)[:CHUNK_BYTES])
        span = f"{self._stored_bytes}-{self._stored_bytes + len(chunk) - 1}" if chunk else "*"
        if not final:
            return chunk, {"Content-Range": f"bytes {span}/*"}
        return chunk, {
            "Content-Range": f"bytes {span}/{self.size}",
            "X-Goog-Hash": f"crc32c={encode_crc(self.crc32c)}",
        }

    def _put(self, link: Connection, chunk: bytes, headers: dict[str, str]) -> bool:
        """Whether the upload is further on than we knew."""
        assert self._session is not None
        response = link.send("PUT", self._session, headers, chunk)
        response.read()
        if response.status != _INCOMPLETE:
            self._session = None
            return True
        stored = int(response.headers.get("Range", "bytes=0--1").split("-", 1)[1]) + 1
        gained, self._stored_bytes = stored - self._stored_bytes, stored
        if gained < 0:
            raise UploadLostError(
                f"Cannot write {self.uri}: the service lost part of it. Try again."
            )
        del self._unsent[:gained]
        return gained > 0


def _require_identical(uri: str, size: int, crc: int) -> None:
    # A duplicate task, or our own try whose answer was lost, has left the very same bytes.
    with contextlib.suppress(NotFoundError):
        there = describe(uri)
        if (there.size, there.crc32c) == (size, crc):
            return
    raise already_written(uri)


def _content_type(uri: str) -> str:
    return mimetypes.guess_type(uri)[0] or "application/octet-stream"
