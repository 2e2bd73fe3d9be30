"""A build's last step: check every receipt against storage, then commit the manifest."""

import pyarrow as pa

from shardkit import storage
from shardkit.dataset import Dataset
from shardkit.errors import CorruptShardError
from shardkit.format import naming
from shardkit.format.manifest import Manifest, Shard, StoredFile, encode_manifest
from shardkit.format.parquet import encode_table, read_table
from shardkit.kernel.checksums import crc32c
from shardkit.support.threads import for_each, map_in_order

from ...planning.selection import ledger
from ..guarded import Check, file_sizes, look_at, write_guarded
from ..job import Job, overtaken
from ..manifests import added_files, manifest_uri, read_manifest
from ..stored_plan import StoredPlan, Task
from ..tasks import has_size, is_intact, readable_receipt
from .assemble import assemble
from .commit import commit, is_switching
from .leftovers import delete_scratch, delete_stale_staging
from .reject_checks import check_reject_count, check_source_stayed
from .result import BuildResult

_UNUSED = ["location", "stamp", "origin", "split", "label_text", "group", "reason", "detail"]


def publish(job: Job) -> BuildResult:
    """Commit the job's newest version, after restoring any lost table of an earlier one."""
    top = job.check_claim()

    def check() -> None:
        """Even the same plan may have been published meanwhile with other bytes."""
        if job.check_claim().object_generation != top.object_generation:
            raise overtaken(job.output)

    manifest = None
    for plan in job.plans():
        if published := job.published_manifest(plan.version, top.manifest):
            manifest = _restore(job, plan, manifest, published, check)
        else:
            manifest = _assemble(job, plan, manifest, None, check)
    assert manifest is not None
    scratch = look_at(job.output, file_sizes(job.output, naming.SCRATCH))
    commit(job, manifest, top, is_new=published is None)
    delete_stale_staging(job.output)
    delete_scratch(job.output, scratch)
    return BuildResult.of(Dataset(job.output, manifest))


def _restore(
    job: Job, plan: StoredPlan, previous: Manifest | None, newest: Manifest, check: Check
) -> Manifest:
    """A published version's manifest, once it and its tables are intact."""
    output, version = job.output, plan.version

    def require_size(shard: Shard) -> None:
        if not has_size(output, shard):
            raise _lost(output, shard.path)

    of_version = read_manifest(output, version).manifest
    if of_version and not set(of_version.shards()) <= set(newest.shards()):
        of_version = None  # left by a build that was overtaken
    agree = of_version == newest or newest.version > version
    if (
        of_version
        and agree
        and _follows(plan, of_version)
        and _has_intact_tables(output, of_version, previous)
    ):
        # The launcher has read these through, and the tasks have checked those that they wrote.
        shards = [shard for shard in of_version.shards() if shard.generation == version]
        for_each(require_size, shards, workers=storage.workers_for(output))
        manifest = of_version
    else:
        manifest = _assemble(
            job, plan, previous, of_version if of_version and agree else newest, check
        )
    write_guarded(manifest_uri(output, version), encode_manifest(manifest), check)
    return manifest


def _follows(plan: StoredPlan, manifest: Manifest) -> bool:
    described = manifest.schema(), manifest.format_version, manifest.default_crop
    planned = plan.schema(), plan.format_version, plan.settings.default_crop
    return described == planned and manifest.class_count == plan.class_count


def _has_intact_tables(output: str, manifest: Manifest, previous: Manifest | None) -> bool:
    splits = previous.splits.values() if previous else ()
    older = [index for split in splits for index in split.indexes]
    added = [file for file in added_files(manifest) if not isinstance(file, Shard)]
    return set(older) <= set(manifest.tables()) and all(is_intact(output, file) for file in added)


def _assemble(
    job: Job, plan: StoredPlan, previous: Manifest | None, published: Manifest | None, check: Check
) -> Manifest:
    """Store a version's tables, but for those that are `published` and intact."""
    root = job.root(plan.version)
    listed_shards = set(published.shards()) if published else set()
    listed_tables = {table.path: table for table in published.tables()} if published else {}

    def checked_receipt(task: Task) -> tuple[Shard, pa.Table]:
        if receipt := readable_receipt(plan.receipt_uri(root, task)):
            shard = receipt[0]
            if shard in listed_shards and has_size(root, shard):
                return receipt
            if not published and is_intact(root, shard):
                return receipt
        job.check_claim()  # another build's clearing up is the likelier cause
        raise _lost(root, task.shard)

    def store_table(path: str, table: pa.Table) -> StoredFile:
        if path in listed_tables and is_intact(root, listed_tables[path]):
            return listed_tables[path]
        write_guarded(storage.join(root, path), data := encode_table(table), check)
        return StoredFile(path=path, bytes=len(data), crc32c=crc32c(data))

    written, failed = [], []
    for shard, rows in map_in_order(checked_receipt, plan.tasks, workers=storage.workers_for(root)):
        failed.append(rows.filter(rows["reason"].is_valid()))
        written.append((shard, rows.drop_columns(_UNUSED).filter(rows["reason"].is_null())))
    found_in_planning = read_table(plan.working_file(root, naming.REJECTS_TABLE))
    rejects = pa.concat_tables([found_in_planning, *map(ledger, failed)])
    rejects = rejects.sort_by([("origin", "ascending"), ("id", "ascending")])
    if not published and not is_switching(job):
        check_source_stayed(job, plan, failed)
        check_reject_count(job, plan, sum(shard.records for shard, _ in written), rejects)
    classes = read_table(plan.working_file(root, naming.CLASSES_TABLE))
    tables = {"classes": classes, "rejects": rejects}
    return assemble(job.output, plan, previous, written, **tables, store_table=store_table)


def _lost(root: str, path: str) -> CorruptShardError:
    return CorruptShardError(
        f"{storage.join(root, path)} is missing or differs from what was written. Run the same "
        "build to write it again."
    )
