"""Index files for NVIDIA DALI and the `tfrecord` package: an `offset length` line a record."""

from collections.abc import Iterator

from shardkit.dataset import Dataset
from shardkit.format.manifest import Shard

FOLDER = "index"


def index_path(shard: Shard) -> str:
    """Named after the shard, so that one pattern finds both."""
    return f"{FOLDER}/{shard.path.removesuffix('.tfrecord')}.idx"


def index_files(dataset: Dataset) -> Iterator[tuple[str, bytes]]:
    """Each shard's, from our own index: no shard is read. Lengths include the framing."""
    for name, split in dataset.splits.items():
        offset, length, start = split.array("offset"), split.array("length"), 0
        for shard in dataset.manifest.splits[name].shards:
            rows = slice(start, start := start + shard.records)
            lines = map("{} {}\n".format, offset[rows].tolist(), length[rows].tolist())
            yield index_path(shard), "".join(lines).encode()
