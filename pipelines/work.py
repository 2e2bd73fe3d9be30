"""A planned build as runners see it: what is left to do, and how to put it in the output."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from shardkit import storage
from shardkit.format import layout
from shardkit.settings import Settings
from shardkit.storage.disk.writing import sweep_partials

from .draft import Draft
from .planning.rows import Rows
from .sources.base import Source
from .state import resume
from .state.output import delete_files
from .state.stored_plan import Generation, Task
from .writing.job import Job


class Work:
    """The stored generations that a build keeps, and the new one that it may add.

    Attributes:
        generations: Oldest first. The last is the version that the build publishes.
        to_write: The tasks whose shards are not whole yet.
        doomed: The size of each file, relative to the output, that staging deletes.
        notes: What the user should be told, a sentence each.
    """

    def __init__(
        self,
        source: Source,
        output: str,
        settings: Settings,
        rows: Rows,
        kept: Sequence[Generation],
    ) -> None:
        self.source = source
        self.output = output
        self.settings = settings
        self.generations = list(kept)
        self.notes = list(rows.notes)
        self.doomed: dict[str, int] = {}
        self._pending = resume.find_pending(output, kept)
        self.to_write: list[Task] = [item.task for item in self._pending]
        self._rows: Rows | None = rows
        self._draft: Draft | None = None

    def add(self, draft: Draft) -> None:
        """Take on a new generation."""
        self._draft = draft
        self.generations.append(draft.generation)
        self.to_write += draft.generation.tasks

    @property
    def task_count(self) -> int:
        """All tasks. Those that are done flow through the pipeline too, and end at once."""
        return sum(len(generation.tasks) for generation in self.generations)

    @property
    def rows_to_convert(self) -> int:
        return sum(task.rows for task in self.to_write)

    @property
    def job(self) -> Job:
        return Job(
            source=self.source,
            output=self.output,
            fingerprints=tuple(generation.fingerprint for generation in self.generations),
            max_rejects=self.settings.max_rejects,
        )

    def stage(self) -> None:
        """Put the plan where workers read it, and let go of the listing. Acts only once."""
        if self._rows is None:
            return
        delete_files(self.output, list(self.doomed))
        if not storage.is_remote(self.output):
            sweep_partials(self.output, recursive=False)
            sweep_partials(storage.join(self.output, layout.INTERNAL), recursive=True)
        resume.ready(self.output, self._pending, self._rows)
        if self._draft:
            self._draft.store(self.output)
        self._rows = self._draft = None
        pa.default_memory_pool().release_unused()

    def summary(self) -> dict[str, Any]:
        """The plan in figures. `splits` describes the newest generation."""
        latest = self.generations[-1]
        splits: dict[str, dict[str, int]] = {}
        for task in latest.tasks:
            totals = splits.setdefault(task.split, {})
            for name in ("rows", "source_bytes", "estimated_bytes"):
                totals[name] = totals.get(name, 0) + getattr(task, name)
            totals["shards"] = totals.get("shards", 0) + 1
        return {
            "output": self.output,
            "version": latest.version,
            "settings": self.settings.fixed(),
            "classes": latest.class_count,
            "splits": splits,
            "rows_in": latest.rows_in,
            "rejects": latest.new_rejects,
            "left_out": latest.left_out,
            "shards_to_write": len(self.to_write),
            "shards_reused": self.task_count - len(self.to_write),
            "rows_to_convert": self.rows_to_convert,
            "files_to_delete": len(self.doomed),
            "notes": self.notes,
        }
