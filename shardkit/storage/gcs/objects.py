"""What the service knows of an object or a bucket."""

import base64
from typing import NamedTuple

from shardkit.errors import StorageError
from shardkit.storage.gcs.client import TIMEOUT_SECONDS, Connection
from shardkit.storage.gcs.racing import Attempt
from shardkit.storage.gcs.retry import raced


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

    def ask(link: Connection, _: Attempt) -> Description:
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

    def ask(link: Connection, _: Attempt) -> None:
        link.blob(f"{uri}/any").bucket.reload(timeout=TIMEOUT_SECONDS, retry=None)

    raced("look up the bucket of", uri, ask)
