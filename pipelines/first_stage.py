"""Where a build's container files are indexed: on its runner, on the launcher, or only a sample."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence

from shardkit import storage
from shardkit.errors import (
    ConflictError,
    ShardkitError,
    SourceError,
    TooManyRejectsError,
    UsageError,
)
from shardkit.format import layout
from shardkit.support.progress import Reporter
from shardkit.support.units import format_bytes, plural

from .runners.base import Runner
from .sources.indexing.arrays import ArrayInMemory
from .sources.indexing.base import Container
from .sources.indexing.indexer import SMALL_BYTES, Indexer, run_here
from .sources.indexing.sampling import SamplingIndexer
from .sources.indexing.tasks import files_of

_REFUSALS = (SourceError, UsageError, ConflictError, TooManyRejectsError)


@contextlib.contextmanager
def indexing_on(runner: Runner, output: str, reporter: Reporter) -> Iterator[Indexer]:
    """For a build. If it is refused, only what took long to make stays in the output."""

    def run(containers: Sequence[Container], folder: str) -> None:
        files = [one for one in containers if not isinstance(one, ArrayInMemory)]
        if (size := sum(one.size for one in files)) > runner.bytes_to_index_here():
            copies = sum(one.copy_bytes for one in files)
            copying = f", with about {format_bytes(copies)} of scratch files" if copies else ""
            reporter.say(f"Indexing {plural(len(files), 'file')}, {format_bytes(size)}{copying}.")
            runner.index(files, output, reporter)
            containers = [one for one in containers if isinstance(one, ArrayInMemory)]
        run_here(containers, folder)

    indexer = Indexer(storage.join(output, layout.SCRATCH), run=run)
    existed = storage.is_remote(output) or os.path.exists(output)
    try:
        yield indexer
    except _REFUSALS:
        if sum(one.size for one in indexer.written) > SMALL_BYTES:
            reporter.say(
                f"What has been indexed stays in {indexer.home}, for the next build there."
            )
        elif indexer.written:
            for uri in (uri for one in indexer.written for uri in files_of(one, indexer.home)):
                storage.delete(uri)
            storage.remove_empty_folders(
                storage.join(output, layout.INTERNAL) if existed else output
            )
        raise


@contextlib.contextmanager
def sampling(others: Sequence[str]) -> Iterator[Indexer]:
    """For a dry run, which leaves nothing behind. `others` are folders with files to use."""
    with tempfile.TemporaryDirectory(prefix="shardkit-") as folder:
        indexer = SamplingIndexer(folder, others)
        try:
            yield indexer
        except ShardkitError as error:
            if not indexer.is_sampled:
                raise
            raise type(error)(
                f"{indexer.describe()} That may be the cause of this: {error}"
            ) from None
