"""Keeping a local build from importing what only other programs need."""

import contextlib
import sys
from collections.abc import Iterator

# Beam and Arrow import these if their extras are installed, and do without them otherwise. They
# would double a small build's time. shardkit reaches Cloud Storage by itself, and not through Beam.
_UNUSED = (
    "IPython",
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.gcp.gcsfilesystem",
    "apache_beam.io.gcp.pubsub",
    "apitools",
    "google.cloud.dataflow",
    "pandas",
)


@contextlib.contextmanager
def without_unused_imports() -> Iterator[None]:
    """Within the block, those that have not been imported yet cannot be."""
    finder = _Refusing()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _Refusing:
    def find_spec(self, name: str, *_: object) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"A local build has no use for {name}.", name=name)
