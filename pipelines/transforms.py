"""The Beam graph. It is a straight line, which every runner can run, and carries no pixels."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from shardkit.errors import UsageError

from .planner import Plan
from .publishing.publish import publish
from .publishing.result import BuildResult
from .writing.job import Job, tasks_in_lane
from .writing.shard_task import write_shard

# Runners that ignore Reshuffle spread only the elements they start with, so start with many.
_MOST_LANES = 512


class WriteShards(beam.PTransform):  # type: ignore[misc]
    """Writes a plan's shards and publishes the dataset. Emits one `BuildResult`.

    Apply it to the pipeline itself: `pipeline | WriteShards(plan(source, output, settings))`.
    Applying it stores the plan in the output, where the workers read it.

    Args:
        plan: From `plan`.
        threads: Images that each shard task converts at once. Default: the worker's CPUs.
    """

    def __init__(self, plan: Plan, *, threads: int | None = None) -> None:
        super().__init__()
        if not isinstance(plan, Plan):
            raise UsageError(f"WriteShards takes the result of plan(…), not {plan!r}.")
        self._work = plan._work
        self._threads = threads

    def expand(self, start: Any) -> Any:
        self._work.stage()
        job = dataclasses.replace(self._work.job, threads=self._threads)
        return run_job(start, job, self._work.task_count)


def run_job(start: Any, job: Job, tasks: int) -> Any:
    """Add the steps of a job whose plan is staged, or will be before the pipeline runs."""
    lanes = min(tasks, _MOST_LANES)
    return (
        start
        | "Lanes" >> beam.Create(range(lanes), reshuffle=False)
        | "List tasks" >> beam.FlatMap(tasks_in_lane, job, lanes)
        | "Spread tasks" >> beam.Reshuffle()
        | "Write shard" >> beam.Map(write_shard, job)
        | "One key" >> beam.WithKeys(0)
        | "Wait for all" >> beam.GroupByKey()
        | "Publish" >> beam.Map(_publish, job)
    )


def _publish(_: tuple[int, Iterable[str]], job: Job) -> BuildResult:
    return publish(job)
