"""From a source, an output and settings to a `Plan`. Nothing is written until it is staged."""

import os
from typing import Any

from shardkit import storage
from shardkit.errors import ConflictError, CorruptDatasetError, UsageError
from shardkit.format import layout
from shardkit.images.convert import CONVERTER, codec_versions
from shardkit.settings import Settings
from shardkit.support.units import plural

from .draft import make_draft
from .planning.rows import Rows, list_rows
from .planning.selection import select
from .sources.base import Source
from .state.history import first_rewritten, read_history
from .state.output import own_files
from .state.stored_plan import Generation, is_published, read_generations
from .work import Work
from .writing.preflight import check_disk, check_enough_rows


class Plan:
    """What a build will do, from `plan`. Give it to `WriteShards`."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def summary(self) -> dict[str, Any]:
        """The plan in figures, as `shardkit build --dry-run --json` prints it."""
        return self._work.summary()

    def __repr__(self) -> str:
        return (
            f"<Plan for {self._work.output}: {plural(len(self._work.to_write), 'shard')} to write>"
        )


def plan(
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    overwrite: bool = False,
    append: bool = False,
) -> Plan:
    """List the source, try a few of its images, and deal the rest to shards. Writes nothing.

    An output that holds this same build is resumed, or repaired if it is finished.

    Args:
        source: Where the images are.
        output: A folder or a `gs://` prefix.
        settings: Default: the source's own, or on an append the dataset's.
        overwrite: Replace a dataset that was built from other input or settings.
        append: Add the ids that the dataset lacks, as a new version.
    """
    return Plan(plan_work(source, output, settings, overwrite=overwrite, append=append))


def usual_settings(source: Source, output: str, *, append: bool) -> dict[str, Any]:
    """The settings to use where none are given: the source's, or on an append the dataset's."""
    stored = read_generations(output) if append else []
    return stored[-1].settings.fixed() if stored else dict(source.defaults())


def plan_work(
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None,
    *,
    overwrite: bool,
    append: bool,
    blind: bool = False,
) -> Work:
    """`plan`, as the runners need it. `blind` takes the output to be empty, without looking."""
    if not isinstance(source, Source):
        raise UsageError(f"source is {source!r}; give a Source, such as Folder(path).")
    if overwrite and append:
        raise UsageError("overwrite replaces a dataset and append adds to it; give one of them.")
    root = storage.normalize(output)
    if root in source.locations():
        raise UsageError(f"The output {root} is the source itself. Choose a folder of its own.")
    check_disk(root, 0)
    try:
        stored = [] if blind else read_generations(root)
    except CorruptDatasetError:
        if not overwrite:
            raise
        stored = []
    settings = settings or Settings(**usual_settings(source, root, append=append))

    conflict = _other_settings(stored[-1], settings, append) if stored else None
    if conflict and not overwrite:
        raise ConflictError(
            f"{root} was built with {conflict}. Give the same settings, choose another output, or "
            "replace it with --overwrite."
        )
    columns = list(dict.fromkeys([*settings.keep, *filter(None, [settings.group_by])]))
    rows = list_rows(source, columns)
    if stored and not conflict:
        conflict = _other_input(source, rows, root, stored)
        if overwrite and (
            stored[-1].libraries != codec_versions() or stored[0].converter != CONVERTER
        ):
            conflict = "other codecs"
        if conflict and not (overwrite or append):
            raise ConflictError(
                f"{root} was built from other input: {conflict}. Add new images with --append, "
                "choose another output, or replace it with --overwrite."
            )

    if stored and not conflict:
        work = Work(source, root, settings, rows, stored)
    else:
        kept = [] if overwrite else [old for old in stored if is_published(root, old.version)]
        work = Work(source, root, settings, rows, kept)
        if not blind:
            _make_room(work, may_delete=overwrite or len(kept) < len(stored))
        _add_generation(work, rows)
    needed = sum(task.estimated_bytes for task in work.to_write)
    check_disk(root, needed - sum(work.doomed.values()))
    return work


def _make_room(work: Work, *, may_delete: bool) -> None:
    """Doom whatever of ours the output holds beyond the generations that `work` keeps."""
    ours = own_files(work.output, from_version=len(work.generations) + 1)
    if may_delete:
        work.doomed = ours
    elif layout.MANIFEST in ours:
        raise ConflictError(
            f"{work.output} holds a dataset without the plan it was built from. Choose another "
            "output, or replace it with --overwrite."
        )


def _add_generation(work: Work, rows: Rows) -> None:
    """Plan a generation after those that `work` keeps."""
    output, settings, kept = work.output, work.settings, list(work.generations)
    selection = select(rows, settings, read_history(output, kept), len(kept) + 1)
    if kept and not selection.splits:
        unusable = f" ({selection.new_rejects:,} cannot be used)" * bool(selection.new_rejects)
        work.notes.append(f"The source has no new images to append{unusable}.")
        return
    check_enough_rows(selection)
    work.add(make_draft(work.source, selection, kept))
    usable = sum(map(len, selection.splits.values()))
    if selection.new_rejects > settings.max_rejects * (usable + selection.new_rejects):
        work.notes.append(
            f"{plural(selection.new_rejects, 'row')} cannot be used, which is over --max-rejects: "
            "the shards will be written and kept, but not published."
        )
    if settings.validation and not kept and layout.VALIDATION not in selection.splits:
        work.notes.append("There are too few images to hold any out for validation.")


def _other_settings(stored: Generation, settings: Settings, append: bool) -> str | None:
    before, now = stored.settings.fixed(), settings.fixed()
    changed = [name for name in now if now[name] != before[name]]
    if append and "classes" in changed:  # a class list may grow; numbering checks how
        changed.remove("classes")
    return ", ".join(
        "another class list"
        if name == "classes"
        else f"{name}={before[name]!r} (now {now[name]!r})"
        for name in changed
    )


def _other_input(source: Source, rows: Rows, output: str, stored: list[Generation]) -> str | None:
    if rows.digest() != stored[-1].input_digest:
        return "ids, labels, columns or file sizes have changed"
    if rows.stamps_digest() != stored[-1].stamps_digest and (
        location := first_rewritten(source, rows, output, stored)
    ):
        return f"{location} has changed"
    return None
