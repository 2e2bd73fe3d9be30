"""A build's last step: check every receipt against storage, then write the manifest."""

import contextlib
from collections.abc import Callable, Sequence

import pyarrow as pa

from shardkit import storage
from shardkit.dataset import Dataset, open_dataset
from shardkit.errors import (
    ConflictError,
    CorruptDatasetError,
    CorruptShardError,
    NotFoundError,
    TooManyRejectsError,
)
from shardkit.format import layout
from shardkit.format.manifest import Manifest, Shard, encode_manifest
from shardkit.format.parquet import read_table
from shardkit.format.rejects import Reject
from shardkit.report import render_report
from shardkit.support.spreadsheet import encode_csv
from shardkit.support.threads import map_in_order

from ..state.receipts import read_receipt
from ..state.resume import is_whole
from ..state.stored_plan import Generation, Task, is_published
from ..writing.job import Job
from ..writing.preflight import summarize_rejects
from .assemble import assemble, rejects_of
from .result import BuildResult


def publish(job: Job) -> BuildResult:
    """Commit the job's newest version, after restoring any lost table of an earlier one."""
    manifest = None
    for generation in job.generations():
        manifest = _publish_version(job, generation, manifest)
    assert manifest is not None
    if not is_published(job.output, manifest.version + 1):
        dataset = Dataset(job.output, manifest)
        # These describe the newest version, so an append changes them only after it commits.
        if manifest.version == 1:
            _write_summaries(dataset)
        _write_if_changed(storage.join(job.output, layout.MANIFEST), encode_manifest(manifest))
        if manifest.version > 1:
            _write_summaries(dataset)
    return BuildResult.of(Dataset(job.output, manifest))


def _publish_version(job: Job, generation: Generation, previous: Manifest | None) -> Manifest:
    output = job.output
    published = None
    with contextlib.suppress(NotFoundError, CorruptDatasetError):
        published = open_dataset(output, version=generation.version).manifest

    def checked_receipt(task: Task) -> tuple[Shard, pa.Table]:
        with contextlib.suppress(NotFoundError):
            shard, rows = read_receipt(generation.receipt_uri(output, task))
            if published and shard not in published.splits[task.split].shards:
                raise ConflictError(
                    f"{task.shard} came out differently from when it was published, so the source "
                    "or a codec's version has changed. Build again with --overwrite."
                )
            if is_whole(output, shard):
                return shard, rows
        raise CorruptShardError(
            f"{storage.join(output, task.shard)} is missing or differs from what was written. Run "
            "the same command to write it again."
        )

    receipts = []
    for shard, rows in map_in_order(
        checked_receipt, generation.tasks, workers=storage.workers_for(output)
    ):
        receipts.append((shard, rows.filter(rows["reason"].is_valid()), _written(rows)))
    if published and all(is_whole(output, file) for file in published.tables()):
        return published
    rejects = rejects_of(output, generation, [rejected for _, rejected, _ in receipts])
    if not published:
        _check_rejects(job, generation, [shard for shard, _, _ in receipts], rejects)
    job.generation(generation.version)  # the output is still ours
    shards = [(shard, written) for shard, _, written in receipts]
    manifest = assemble(output, generation, previous, shards, rejects)
    uri = storage.join(output, layout.versioned(generation.version, layout.MANIFEST))
    storage.write(uri, encode_manifest(manifest))
    return manifest


def _written(rows: pa.Table) -> pa.Table:
    """A receipt's records, without the columns that would only take up memory."""
    unused = ["location", "stamp", "origin", "split", "label_text", "group", "reason", "detail"]
    return rows.drop_columns(unused).filter(rows["reason"].is_null())


def _check_rejects(
    job: Job, generation: Generation, shards: Sequence[Shard], rejects: pa.Table
) -> None:
    rows = sum(task.rows for task in generation.tasks) + generation.new_rejects
    written = sum(shard.records for shard in shards)
    if written and (rows - written) / rows <= job.max_rejects:
        return
    first = generation.version == 1
    name = layout.REJECTS if first else layout.versioned(generation.version, layout.REJECTS)
    uri = storage.join(job.output, name)
    storage.write(uri, encode_csv(rejects.select(Reject._fields)))
    enough = min(1.0, -(-(rows - written) * 1000 // rows) / 1000)
    advice = (
        f"The shards are kept: to accept them, run again with --max-rejects {enough:g}."
        if written
        else "Nothing could be written."
    )
    raise TooManyRejectsError(
        f"{rows - written:,} of {rows:,} rows were rejected, and --max-rejects is "
        f"{job.max_rejects:g} ({summarize_rejects(rejects)}). {uri} lists them. {advice}"
    )


def _write_summaries(dataset: Dataset) -> None:
    """The files that are there for people to read."""
    rejects = storage.join(dataset.uri, dataset.manifest.rejects_file.path)
    contents: dict[str, Callable[[], bytes]] = {
        layout.REPORT: lambda: render_report(dataset),
        layout.REJECTS: lambda: encode_csv(read_table(rejects).select(Reject._fields)),
        layout.DUPLICATES: lambda: encode_csv(dataset.duplicates()),
    }

    def write(name: str) -> None:
        _write_if_changed(storage.join(dataset.uri, name), contents[name]())

    list(map_in_order(write, contents, workers=len(contents)))


def _write_if_changed(uri: str, data: bytes) -> None:
    with contextlib.suppress(NotFoundError):
        if storage.read(uri) == data:
            return
    storage.write(uri, data)
