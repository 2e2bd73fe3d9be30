"""Planning and running a build in one call."""

import dataclasses
import os
import time
from typing import TYPE_CHECKING

from shardkit import storage
from shardkit.dataset import open_dataset
from shardkit.errors import StorageError, UsageError
from shardkit.format import layout
from shardkit.settings import Settings
from shardkit.support.progress import Reporter
from shardkit.support.units import plural

from .planner import plan_work
from .publishing.result import BuildResult
from .runners.base import Runner
from .runners.local import LocalRunner
from .sources.base import Source
from .work import Work

if TYPE_CHECKING:
    from .runners.dataflow.job import DataflowJob
    from .runners.dataflow.runner import DataflowRunner


def build(
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    runner: Runner | None = None,
    overwrite: bool = False,
    append: bool = False,
    progress: bool = False,
) -> BuildResult:
    """Build a dataset, or finish or repair one that the same call began.

    Args:
        source, output, settings, overwrite, append: As for `plan`.
        runner: Where to run. Default: all of this machine's cores.
        progress: Report on stderr.
    """
    began = time.monotonic()
    runner, reporter = runner or LocalRunner(), Reporter(progress)
    work = plan_for(runner, source, output, settings, reporter, overwrite=overwrite, append=append)
    summary = work.summary()
    reused = f"; {summary['shards_reused']:,} are whole already" * bool(summary["shards_reused"])
    reporter.say(f"Writing {plural(summary['shards_to_write'], 'shard')}{reused}.")
    runner.run(work, reporter)
    return dataclasses.replace(
        BuildResult.of(open_dataset(work.output, version=summary["version"])),
        shards_written=summary["shards_to_write"],
        rows_converted=summary["rows_to_convert"],
        seconds=time.monotonic() - began,
    )


def submit(
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    runner: "DataflowRunner",
    overwrite: bool = False,
    append: bool = False,
    progress: bool = False,
) -> "DataflowJob | None":
    """As `build`, but return once Dataflow has the job; `wait` follows it from any machine.

    If no shard is left to write there is no job, and the dataset is published already.
    """
    from .runners.dataflow.runner import DataflowRunner

    if not isinstance(runner, DataflowRunner):
        raise UsageError(f"Only a DataflowRunner can go on without its launcher, not {runner!r}.")
    reporter = Reporter(progress)
    work = plan_for(runner, source, output, settings, reporter, overwrite=overwrite, append=append)
    return runner.launch(work, reporter)


def plan_for(
    runner: Runner,
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None,
    reporter: Reporter,
    *,
    overwrite: bool,
    append: bool,
    dry_run: bool = False,
) -> Work:
    """`plan`, after the runner's own checks, telling the user what it found."""
    root = storage.normalize(output)
    if isinstance(source, Source):
        runner.check(source, root, dry_run=dry_run)
    reporter.say("Listing and planning.")
    obstacle = _obstacle_to_reading(root) if dry_run and not append else None
    blind = obstacle is not None
    work = plan_work(source, output, settings, overwrite=overwrite, append=append, blind=blind)
    if obstacle:
        work.notes.append(f"The output is planned as if it were empty. {obstacle}")
    for note in work.notes:
        reporter.say(note)
    return work


def _obstacle_to_reading(output: str) -> StorageError | None:
    """Why a bucket cannot be looked into. A dry run should not need credentials for it."""
    try:
        if storage.is_remote(output):
            storage.stat(storage.join(output, layout.MANIFEST))
    except StorageError as error:
        return error
    return None
