"""All that a worker is told. Its size does not depend on the dataset's."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from shardkit.errors import ConflictError
from shardkit.storage.gcs import settings as gcs_settings

from ..sources.base import Source
from ..state.stored_plan import Generation, read_generation


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One run of a build.

    Attributes:
        source: Reads the images.
        output: The dataset's folder.
        fingerprints: Of each generation's plan, oldest first.
        max_rejects: As in `Settings`; it may differ from run to run.
        threads: Images that one task converts at once. Default: the worker's CPUs.
        shared_threads: Whether the tasks of one process have that many between them instead.
        scratch: A local folder shared with the launcher, for live progress and for stopping.
        environment: The launcher's storage settings, such as the project that pays for reads.
    """

    source: Source
    output: str
    fingerprints: tuple[str, ...]
    max_rejects: float
    threads: int | None = None
    shared_threads: bool = False
    scratch: str | None = None
    environment: Mapping[str, str] = field(default_factory=gcs_settings.for_workers)

    def generation(self, version: int) -> Generation:
        """A stored plan, if it is still the one that this job was launched for."""
        gcs_settings.adopt(self.environment)  # every step on a worker begins here
        stored = read_generation(self.output, version)
        if stored is None or stored.fingerprint != self.fingerprints[version - 1]:
            raise ConflictError(
                f"The plan in {self.output} was replaced while this build ran. Another build is "
                "writing there; let it finish, or choose another output."
            )
        return stored

    def generations(self) -> list[Generation]:
        return [self.generation(version + 1) for version in range(len(self.fingerprints))]


def tasks_in_lane(lane: int, job: Job, lanes: int) -> list[tuple[int, int]]:
    """Every `lanes`-th task of a job, as (version, position in that version's plan)."""
    return _addresses(job)[lane::lanes]


@functools.lru_cache(maxsize=1)  # or each of hundreds of lanes would wait for the plan in turn
def _addresses(job: Job) -> list[tuple[int, int]]:
    return [
        (generation.version, number)
        for generation in job.generations()
        for number in range(len(generation.tasks))
    ]
