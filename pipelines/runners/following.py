"""Following a build that runs elsewhere, from what it leaves in its output."""

import contextlib
import math
import os
import time
from collections.abc import Sequence

from shardkit import storage
from shardkit.dataset import open_dataset
from shardkit.errors import NotFoundError, ShardkitError
from shardkit.support.progress import Reporter
from shardkit.support.threads import map_in_order

from ..publishing.result import BuildResult
from ..state.stored_plan import Generation, read_generations
from .dataflow.job import JobMonitor, UnknownStateError, gist, recorded_job

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10.0
_RECEIPT_POLL_SECONDS = 2.0
_WORKERS = 16


def wait(
    output: str | os.PathLike[str],
    *,
    timeout_seconds: float | None = None,
    progress: bool = False,
    dataflow_endpoint: str | None = None,
) -> BuildResult:
    """Block until the build that was started on an output has published its dataset.

    If a Dataflow job ends without doing so, this raises the job's error. Of other runners it sees
    only the output, so a build that has died there looks like a slow one.

    Args:
        output: As given to the build.
        timeout_seconds: Raise a `ShardkitError` after this long. The build goes on.
        progress: Report on stderr.
        dataflow_endpoint: If the job was submitted with Beam's option of that name.
    """
    root, reporter = storage.normalize(output), Reporter(progress)
    if not (generations := read_generations(root)):
        raise NotFoundError(
            f"No build has been started in {root}. Check the path, or run `shardkit build`."
        )
    version = generations[-1].version
    if not is_finished(root, version):
        job = recorded_job(root, version)
        if job:
            reporter.say(f"Dataflow job: {job.url}")
        monitor = JobMonitor(job, dataflow_endpoint) if job else None
        follow(root, generations, reporter, monitor, timeout_seconds)
    return BuildResult.of(open_dataset(root, version=version))


def follow(
    output: str,
    generations: Sequence[Generation],
    reporter: Reporter,
    monitor: JobMonitor | None,
    timeout_seconds: float | None = None,
) -> None:
    """Show progress until the newest of `generations` is published, or its job has ended."""
    deadline = time.monotonic() + (math.inf if timeout_seconds is None else timeout_seconds)
    pause, version = _FIRST_PAUSE_SECONDS, generations[-1].version
    said: set[str] = set()
    with watch_receipts(output, generations, reporter):
        while not is_finished(output, version):
            try:
                # The job may have published since the look above, so look again before blaming it.
                if monitor and (ending := monitor.ending()) and not is_finished(output, version):
                    raise monitor.failure(ending)
                news = [f"Dataflow: {gist(text)}." for text in monitor.errors()] if monitor else []
            except UnknownStateError as error:
                news = [f"{error}. Watching the output alone, where a failure does not show."]
            for line in dict.fromkeys(news):
                if line not in said:
                    reporter.say(line)
                    said.add(line)
            if time.monotonic() >= deadline:
                raise ShardkitError(
                    f"{output} was not finished after {timeout_seconds:g} s. Wait again, or if the "
                    "build has died, run its command again to resume."
                )
            time.sleep(max(0, min(pause, deadline - time.monotonic())))
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)


def watch_receipts(
    output: str, generations: Sequence[Generation], reporter: Reporter
) -> contextlib.AbstractContextManager[None]:
    """A progress bar over the shards that have no receipt yet. It costs one listing a poll."""
    left = {
        generation.receipt_uri(output, task): task.rows
        for generation in generations
        for task in generation.tasks
    }
    folders = {uri.rpartition("/")[0] for uri in left}

    def rows_left() -> int:
        for folder in folders:
            for name in storage.list_files(folder)["path"].to_pylist():
                left.pop(storage.join(folder, name), None)
        return sum(left.values())

    total = rows_left()
    return reporter.watch(total, lambda: total - rows_left(), poll_seconds=_RECEIPT_POLL_SECONDS)


def is_finished(output: str, version: int) -> bool:
    """Whether the version is published. A repair has a manifest all along, so shards count too."""
    try:
        dataset = open_dataset(output)
    except NotFoundError:
        return False
    if dataset.version < version:
        return False
    shards = [uri for split in dataset.splits.values() for uri in split.shard_uris]
    return all(map_in_order(storage.stat, shards, workers=_WORKERS))
