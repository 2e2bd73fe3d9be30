"""Beam on this machine's cores."""

import dataclasses
import math
import tempfile
from dataclasses import dataclass

from shardkit import storage
from shardkit.errors import UsageError
from shardkit.support.cpus import usable_cpus
from shardkit.support.progress import Reporter

from ..planned import Plan
from ..writing import heartbeat
from .base import Runner, plain_failures
from .shard_processes import shard_writer

# Codecs release the GIL but the steps between them do not, so large hosts need several processes.
_THREADS_PER_PROCESS = 12
# While one task opens or commits its shard, another keeps the cores busy.
_TASKS_ON_DISK = 2
_TASKS_IN_A_BUCKET = 4  # there, opening and committing take several round trips


@dataclass(frozen=True, kw_only=True)
class LocalRunner(Runner):
    """Runs here. `workers` is the number of cores to use; the default is all of them.

    Attributes:
        processes: Default: one for every 12 workers.
    """

    processes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.processes is not None and self.processes < 1:
            raise UsageError(f"processes is {self.processes}; it must be at least 1.")

    def rehearse(self, plan: Plan) -> list[str]:
        return [f"It would run on {self.workers or usable_cpus()} of this machine's cores."]

    def run(self, plan: Plan, reporter: Reporter) -> None:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions

        from ..transforms import run_job

        cores = self.workers or usable_cpus()
        wanted = self.processes or math.ceil(cores / _THREADS_PER_PROCESS)
        processes = max(1, min(wanted, len(plan.to_write)))
        tasks = _TASKS_IN_A_BUCKET if storage.is_remote(plan.output) else _TASKS_ON_DISK
        options = PipelineOptions(
            [
                "--runner=FnApiRunner",  # DirectRunner would first try to download Prism
                "--direct_running_mode=in_memory",  # any other opens ports on every interface
                f"--direct_num_workers={processes if processes > 1 else tasks}",
                *self.beam_options,
            ]
        )
        plan.store()
        with (
            tempfile.TemporaryDirectory(prefix="shardkit-", ignore_cleanup_errors=True) as scratch,
            reporter.watch(plan.rows_to_convert, lambda: heartbeat.rows_done(scratch)),
            plain_failures(),
        ):
            job = dataclasses.replace(
                plan.job,
                threads=math.ceil(cores / processes),
                shared_threads=self.workers is not None,
                scratch=scratch,
            )
            with shard_writer(job, processes) as write:
                pipeline = beam.Pipeline(options=options)
                run_job(pipeline, job, plan.task_count, write)
                try:
                    pipeline.run().wait_until_finish()
                except BaseException as error:
                    heartbeat.stop(scratch, error)
                    raise
