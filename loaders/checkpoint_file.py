"""Keeping a training checkpoint where it outlives the machine."""

import os
import uuid
from typing import Any

import numpy as np

from shardkit import storage
from shardkit.errors import NotFoundError, UsageError


class CheckpointFile:
    """Bytes on disk or at `gs://`. Whenever the writer is killed, they are the old or the new."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._uri = storage.normalize(location)
        if self.is_shared and self._uri.count("/") < 3:
            raise UsageError(f"{self._uri} is a bucket. Name a file in it.")

    def __str__(self) -> str:
        return self._uri

    @property
    def is_shared(self) -> bool:
        """Whether it is in a bucket, so that one host writes for all. Otherwise each should."""
        return storage.is_remote(self._uri)

    def check_writable(self) -> None:
        """Fail now, and not at the first save. It leaves the checkpoint as it is."""
        if os.path.isdir(self._uri):
            raise UsageError(f"{self._uri} is a folder. Name a file for the checkpoint.")
        trial = f"{self._uri}.{uuid.uuid4().hex}.trial"
        storage.write(trial, b"")
        storage.delete(trial)

    def read(self) -> bytes | None:
        """None if nothing has been written."""
        try:
            return storage.read(self._uri)
        except NotFoundError:
            return None

    def write(self, data: bytes) -> None:
        storage.write(self._uri, data)

    def delete(self) -> None:
        """If it is there."""
        storage.delete(self._uri)


def require_one_step(steps: Any) -> None:
    """Given every host's step after a resume."""
    if len(found := np.unique(steps)) > 1:
        raise UsageError(
            f"The hosts are at different steps, {found[0]:,} to {found[-1]:,}, so they read "
            "different checkpoints. Copy the newest to every host, or keep it at gs://."
        )
