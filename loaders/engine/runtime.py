"""What carries out a read plan on this host: caches, counters, and streams with their threads."""

import math
import warnings

import numpy as np

from shardkit.errors import UsageError
from shardkit.support.callers import callers_level
from shardkit.support.cpus import usable_cpus
from shardkit.wording import option

from ..decoding.drawing import Painter
from ..fields.boxes import Boxes
from ..order.balance import ClassBalance
from ..reading.reader import RecordReader
from ..stats.advice import Setup
from ..stats.monitor import Monitor
from ..values import require_int
from .processes import ProcessBatches
from .read_plan import ReadPlan
from .stream import Stream
from .threaded import ThreadedBatches

_MOST_WORKERS = 64  # beyond this, threads of one process only queue for the interpreter's lock
_WELL_ABOVE = 1.5


class Runtime:
    """It holds no position and no thread: its streams do.

    Args:
        local_replicas: How many runtimes share this host's CPUs and memory.
        monitor: One to go on reporting to. Default: a new one.
    """

    def __init__(
        self, plan: ReadPlan, *, local_replicas: int = 1, monitor: Monitor | None = None
    ) -> None:
        options, processes = plan.options, plan.options.processes or 1
        self.plan = plan
        self._local_replicas = require_int("local_replicas", local_replicas, 1)
        if plan.local_batch_size % processes:
            raise UsageError(
                f"processes is {processes}, which does not divide a replica's "
                f"{plan.local_batch_size} rows. Use a number that does."
            )
        cpus = min(_MOST_WORKERS * processes, -(-usable_cpus() // local_replicas))
        self.workers = options.workers or cpus
        self.monitor = monitor or Monitor(_setup(plan, self.workers, cpus))
        for field in plan.keys.indexed if monitor is None and plan.rank == 0 else ():
            if isinstance(field, Boxes) and (overflow := field.overflow(plan.selection)):
                warnings.warn(overflow, stacklevel=callers_level())
        sampler = plan.schedule.sampler
        repeats = sampler.repeats if isinstance(sampler, ClassBalance) else None
        self._reader = RecordReader(
            plan.catalog,
            options,
            repeats=repeats,
            local_replicas=local_replicas,
            whole_records=plan.needs_whole_records,
        )
        self.painter = Painter(plan.catalog, self._reader)

    def stream(self, step: int = 0) -> Stream:
        """Start making local batches from `step`. Streams are independent of each other."""
        plan, monitor, workers = self.plan, self.monitor, self.workers
        step = require_int("step", step)
        if plan.options.processes:
            replicas = self._local_replicas
            return Stream(ProcessBatches(plan, step, monitor, workers, replicas), monitor)
        batches = ThreadedBatches(plan, step, self._reader, self.painter, monitor, workers)
        return Stream(batches, monitor)

    def on(self, plan: ReadPlan) -> "Runtime":
        """One for another plan, which reports to the same monitor."""
        if plan is self.plan:
            return self
        return Runtime(plan, local_replicas=self._local_replicas, monitor=self.monitor)


def _setup(plan: ReadPlan, workers: int, cpus: int) -> Setup:
    """Compares a sample of the stored sizes with what the crop needs."""
    sample = slice(None, None, 1 + len(plan.split) // 1000)
    height, width = plan.catalog.height[sample], plan.catalog.width[sample]
    stored_side = int(np.median(np.minimum(height, width)))
    encoding = plan.dataset.manifest.encoding
    if not plan.images:
        return Setup(workers, cpus, stored_side, stored_side, encoding, plan.options.cache)
    cropping = max((key.cropping for key in plan.images), key=lambda one: math.prod(one.size))
    rows, columns = cropping.size
    fit = np.minimum if cropping.kind == "letterbox" else np.maximum
    enlargement = float(np.median(fit(rows / height, columns / width)))
    needed_side = round(stored_side * enlargement / cropping.center_fraction)
    if enlargement > _WELL_ABOVE and plan.rank == 0:
        warnings.warn(
            f"image_size is {rows}×{columns}, but the stored images are about {stored_side} px "
            f"on the short side and will be enlarged {enlargement:.1f} times. Lower "
            f"image_size, or rebuild with {option('short_side', needed_side)}.",
            stacklevel=callers_level(),
        )
    return Setup(workers, cpus, stored_side, needed_side, encoding, plan.options.cache)
