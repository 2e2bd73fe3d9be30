"""A build, from top to bottom.

    read output → list → check → decide → work → store → run → publish

`make_plan` goes as far as the work, and `build` does the rest. The pipeline's last step publishes.
"""

import dataclasses
import os
import time
from functools import partial
from typing import TYPE_CHECKING

from shardkit import storage
from shardkit.dataset import Dataset, open_dataset
from shardkit.errors import ConflictError, UsageError
from shardkit.format import naming
from shardkit.settings import Settings
from shardkit.storage.disk.files import free_bytes
from shardkit.support.missing import naming_missing_packages
from shardkit.support.progress import Reporter
from shardkit.support.units import plural
from shardkit.wording import either

from .checking import dry_runs
from .checking.comparison import compare
from .checking.contents import Contents
from .checking.gate import Gate, log_notes
from .checking.listing.findings import listing_findings
from .checking.new_version import new_version
from .checking.rows import list_rows
from .checking.understood import describe, understood
from .checking.work import check_output, leaks_of_earlier_release, work_notes
from .inputs.context import Context
from .output.decide import Action, Comparisons, Mode, Refusal, Step, candidates, decide
from .output.output import Output, read_output
from .output.plan import Plan
from .output.publishing.leftovers import finish_last_build
from .output.publishing.result import BuildResult
from .output.request import BuildRequest, existing_plan, make_request, mode_of
from .output.states import Switching
from .output.work import make_job, published_versions, stored_work
from .planning.rows import Rows
from .runners.base import Runner
from .runners.first_stage import for_build, for_dry_run
from .runners.local import LocalRunner
from .sources.built_in import on_launcher
from .sources.protocol import Source

if TYPE_CHECKING:
    from .runners.dataflow.runner import DataflowRunner
    from .runners.dataflow_job import DataflowJob


@naming_missing_packages()
def build(
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    runner: Runner | None = None,
    overwrite: bool = False,
    append: bool = False,
    progress: bool = False,
    accept_layout: bool = False,
) -> BuildResult:
    """Build a dataset, or finish or repair one that the same call began.

    Args:
        source, output, settings, overwrite, append, accept_layout: As for `plan`.
        runner: Where to run. Default: all of this machine's cores.
        progress: Report on stderr.
    """
    began = time.monotonic()
    runner, reporter = runner or LocalRunner(), Reporter(progress)
    mode = mode_of(overwrite=overwrite, append=append)
    planned = make_plan(
        source, output, settings, mode, runner, reporter, accept_layout=accept_layout
    )
    to_write, reused = len(planned.to_write), planned.task_count - len(planned.to_write)
    others = f"; {reused:,} are whole already" if reused else ""
    reporter.say(f"Writing {plural(to_write, 'shard')}{others}.")
    planned.store()
    runner.run(planned, reporter)
    dataset = open_dataset(planned.output, version=planned.job.version)
    log_notes(overlap := _overlap(dataset))
    return dataclasses.replace(
        BuildResult.of(dataset),
        notes=(*planned.notes, *overlap),
        shards_written=to_write,
        rows_converted=planned.rows_to_convert,
        seconds=time.monotonic() - began,
        understood=planned.summary()["understood"],
    )


@naming_missing_packages()
def submit(
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    runner: "DataflowRunner",
    overwrite: bool = False,
    append: bool = False,
    progress: bool = False,
    accept_layout: bool = False,
) -> "DataflowJob | None":
    """As `build`, but return once Dataflow has the job; `wait` follows it from any machine.

    Container files that are large are indexed first, by a job of their own, which this waits for.
    If no shard is left to write there is no job, and the dataset is published already.
    """
    from .runners.dataflow.runner import DataflowRunner

    if not isinstance(runner, DataflowRunner):
        raise UsageError(f"Only a DataflowRunner can go on without its launcher, not {runner!r}.")
    mode, reporter = mode_of(overwrite=overwrite, append=append), Reporter(progress)
    planned = make_plan(
        source, output, settings, mode, runner, reporter, accept_layout=accept_layout
    )
    planned.store()
    return runner.launch(planned, reporter)


@naming_missing_packages()
def plan(
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    overwrite: bool = False,
    append: bool = False,
    accept_layout: bool = False,
) -> Plan:
    """List the source, try a few of its images, and assign them all to shards.

    An output that holds this same build is resumed, or repaired if it is finished. Nothing is
    written there: container files are indexed on this machine, into its cache.

    Args:
        source: Where the images are.
        output: A folder or a `gs://` prefix.
        settings: Default: the source's own, or on an append the dataset's.
        overwrite: Convert everything again, and replace the dataset once the new one is whole.
        append: Add the ids that the dataset lacks, as a new version.
        accept_layout: Answer every question with "as it is read now". The dataset stores that.
    """
    mode = mode_of(overwrite=overwrite, append=append)
    return make_plan(
        source, output, settings, mode, None, Reporter(False), accept_layout=accept_layout
    )


def make_plan(
    source: Source,
    location: str | os.PathLike[str],
    settings: Settings | None,
    mode: Mode,
    runner: Runner | None,
    reporter: Reporter,
    *,
    accept_layout: bool,
    dry_run: bool = False,
) -> Plan:
    """Plan a build, and tell the user what was found.

    Without a `runner`, and in a dry run, nothing is written to the output.
    """
    uri = storage.normalize(location)
    _check_arguments(source, uri, runner, dry_run=dry_run)
    reporter.say("Listing and planning.")
    may_write = bool(runner) and not dry_run
    decide_on = partial(_decide, reporter=reporter, may_write=may_write)

    # Read the output. Settings other than its own are refused before a long listing.
    obstacle = dry_runs.obstacle_to_reading(uri) if dry_run and mode is not Mode.APPEND else None
    output = Output(uri) if obstacle else read_output(uri)
    if may_write and isinstance(output.state, Switching) and not output.state.attempts:
        output = _switched(output, reporter)  # only then can the request follow the newest plan
    request = make_request(source, settings, mode, output.state)
    output, _, _ = decide_on(output, request, None)
    existing = existing_plan(output.state, mode)
    classes = output.published_classes() if existing else ()

    scratch = None if obstacle else storage.join(uri, naming.SCRATCH)
    with for_dry_run(scratch) if dry_run else for_build(runner, uri, reporter) as (indexer, digest):
        # List the source. Listings in the output were made for this build, unless it replaces one.
        if not existing:
            is_for_this_build = mode is not Mode.OVERWRITE or bool(candidates(output.state, mode))
            indexer.distrust(only_cache=is_for_this_build)
        context = Context(indexer=indexer, stored=existing.listing_rules if existing else None)
        request = dataclasses.replace(request, source=on_launcher(source, context))
        rows = list_rows(request.source, context, request.settings, classes)

        # Check the listing.
        if indexer.is_sampled:
            rows, output = dry_runs.as_sample(rows, output.state, indexer), Output(uri)
            findings = list(rows.findings)
        else:
            findings = listing_findings(request.source, rows, request.settings, classes)

        # Decide what to do. An earlier release stored no answers, and a repair cannot store any.
        output, comparisons, action = decide_on(output, request, rows)
        plans = [existing, action.attempt.plan if action.attempt else None]
        is_as_built = bool(existing and existing.is_outdated and action.step is Step.REPAIR)
        gate = Gate(
            rows,
            max_rejects=request.settings.max_rejects,
            answered={name for stored in plans if stored for name in stored.answered},
            accepts_all=accept_layout or is_as_built or indexer.is_sampled,
        )
        gate.add(findings)

        # Work out what is left to do for each version that is stored, and for any new one.
        contents = Contents(request.source, rows, indexer, digest)
        work = stored_work(output, action, comparisons, rows.table)
        published = published_versions(output, work)
        with gate.asking_first():
            contents.need_for(uri, work)
            if action.step in (Step.WRITE, Step.APPEND, Step.REPLACE):
                work += filter(None, [new_version(request, output, published, contents, gate)])
            elif action.step is Step.REPAIR and published:
                gate.add(leaks_of_earlier_release(rows, published))
        check_output(output, work, mode)
        gate.add(work_notes(output, work, comparisons))
        gate.add(dry_runs.notes(contents, obstacle) if dry_run else ())
        planned = Plan(
            job=make_job(request, output, work, gate.cause_of_rejects),
            work=work,
            listed=rows.table,
            copies=indexer.copies_outside(storage.join(uri, naming.SCRATCH)),
            understood=understood(rows),
            notes=gate.notes,
            files_to_delete=len(output.files_from(len(work))) if work[-1].attempt.staging else 0,
            is_estimate=indexer.is_sampled,
        )
    lines = [*planned.notes, *(describe(planned.summary()["understood"]) if runner else ())]
    log_notes(lines)
    for line in lines:
        reporter.say(line)
    return planned


def _check_arguments(source: Source, output: str, runner: Runner | None, *, dry_run: bool) -> None:
    if not isinstance(source, Source):
        raise UsageError(f"source is {source!r}; give a Source, such as Folder(path).")
    if runner:
        runner.check(source, output, dry_run=dry_run)
    if output in source.locations():
        raise UsageError(f"The output {output} is the source itself. Choose a folder of its own.")
    if not storage.is_remote(output):
        free_bytes(output)  # which fails if nothing can be written there


def _decide(
    output: Output, request: BuildRequest, rows: Rows | None, reporter: Reporter, *, may_write: bool
) -> tuple[Output, Comparisons, Action]:
    """The action for a request, with the output as it is once its last build has been finished."""
    comparisons = compare(output, request, rows)
    decision = decide(output.state, comparisons)
    if may_write and decision == Action(Step.FINISH_SWITCH):
        return _decide(_switched(output, reporter), request, rows, reporter, may_write=False)
    if isinstance(decision, Refusal):
        raise ConflictError(f"{output.uri} {decision.reason}")
    if decision.step is Step.FINISH_SWITCH:
        way = either(flags="without --dry-run", arguments="with build()")
        raise ConflictError(
            f"{output.uri} is published, but its files have yet to get their final names. Run the "
            f"build that wrote them again, or this one {way}."
        )
    return output, comparisons, decision


def _switched(output: Output, reporter: Reporter) -> Output:
    reporter.say("Giving the files of the last build their final names.")
    finish_last_build(output)
    return read_output(output.uri)


def _overlap(dataset: Dataset) -> list[str]:
    """A note if the splits share files, which only the finished index shows."""
    if not (groups := dataset.manifest.duplicates.leaking_between_splits):
        return []
    where = storage.join(dataset.uri, naming.DUPLICATES)
    return [
        f"The splits overlap: more than one has each of {plural(groups, 'file')}. {where} lists "
        "them."
    ]
