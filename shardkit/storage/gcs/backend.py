"""Cloud Storage. Builds and loaders alike get their retries, racing and checksums from here."""

import contextlib
from typing import TYPE_CHECKING

from shardkit.errors import NotFoundError
from shardkit.storage.base import FileInfo
from shardkit.storage.gcs.client import TIMEOUT_SECONDS, split_uri
from shardkit.storage.gcs.listing import list_objects
from shardkit.storage.gcs.objects import describe, download
from shardkit.storage.gcs.retry import retried
from shardkit.storage.gcs.upload import GcsUpload, put

if TYPE_CHECKING:
    import pyarrow as pa


class CloudStorage:
    """The `Backend` for `gs://` addresses."""

    def stat(self, uri: str) -> FileInfo | None:
        if _is_folder(uri):
            return None
        try:
            found = describe(uri)
        except NotFoundError:
            return None
        return FileInfo(found.size, found.generation)

    def checksum(self, uri: str) -> int:
        return describe(uri).crc32c

    def read(self, uri: str, start: int, length: int | None, generation: int | None) -> bytes:
        if _is_folder(uri):
            raise NotFoundError(f"{uri} is a bucket or a folder, not a file.")
        return download(uri, start, length, generation)

    def list_files(self, root: str, skip_hidden: bool) -> "pa.Table":
        return list_objects(root, skip_hidden)

    def upload(self, uri: str) -> GcsUpload:
        return GcsUpload(uri)

    def write(self, uri: str, data: bytes, replace: bool) -> None:
        put(uri, data, replace=replace)

    def delete(self, uri: str) -> None:
        with contextlib.suppress(NotFoundError):
            retried(
                "delete",
                uri,
                lambda link: link.blob(uri).delete(timeout=TIMEOUT_SECONDS, retry=None),
            )


GCS = CloudStorage()


def _is_folder(uri: str) -> bool:
    return uri.endswith("/") or not split_uri(uri)[1]
