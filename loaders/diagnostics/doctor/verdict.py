"""Draws a verdict and advice from the doctor's measurements. Pure."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from shardkit.support.units import plural

from ..statistics.advice import Cause
from .figures import Figure, figures, rate
from .measurements import Measurements, Workload
from .remedies import Remedy, prescribe

Verdict = Literal["met", "missed", "healthy", "slow"]  # the last two where there is no target

_TPU_ROWS = 8  # a TPU pads each device's batch to a multiple of this


class Diagnosis(NamedTuple):
    """The doctor's report. `bottleneck` may be None, and `kernel` is the kernel's code path."""

    verdict: Verdict
    bottleneck: Cause | None
    summary: str
    remedies: list[Remedy]
    notes: list[str]
    kernel: str
    figures: dict[str, list[Figure]]

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self._asdict() | {
            "remedies": [remedy._asdict() for remedy in self.remedies],
            "figures": {
                figure.name: {"value": figure.value, "basis": figure.basis}
                for group in self.figures.values()
                for figure in group
            },
        }


def judge(measured: Measurements, workload: Workload) -> Diagnosis:
    """Whether this host can feed the workload, what holds it back, and what to do."""
    delivered, needed = measured.loader.images_per_second, workload.rate_per_host
    verdict: Verdict = "slow" if measured.trials else "healthy"
    summary = f"This host delivers {rate(delivered)} from {measured.split}"
    if needed:
        verdict = "met" if workload.is_fed_by(delivered) else "missed"
        about = "" if workload.target_rate else "an estimated "
        summary += f", and a host needs {about}{rate(needed)}"
    bottleneck: Cause | None = None
    if verdict in ("slow", "missed"):
        bottleneck = measured.trials[0].cause if measured.trials else "cpu"
    return Diagnosis(
        verdict=verdict,
        bottleneck=bottleneck,
        summary=f"{summary}. {_blame(verdict, bottleneck, measured, workload)}",
        remedies=[prescribe(trial, records=measured.records) for trial in measured.trials],
        notes=[*measured.notes, *_notes(measured, workload)],
        kernel=measured.kernel,
        figures=figures(measured, workload),
    )


def _blame(
    verdict: Verdict, bottleneck: Cause | None, measured: Measurements, workload: Workload
) -> str:
    setup = measured.loader.setup
    if verdict == "met":
        return "Input is not the bottleneck."
    if verdict == "healthy":
        return f"Only its CPUs hold it back; {workload.target_flags} tells whether that is enough."
    return "The bottleneck is " + {
        "storage": "storage: reads come more slowly than the workers could decode them.",
        "oversized": f"oversized images: they are about {setup.stored_side:,} px on the short "
        f"side, and {setup.needed_side:,} would do.",
        "workers": f"too few workers: {setup.workers} for {plural(measured.cpus, 'CPU')}.",
    }.get(str(bottleneck), "decoding: every worker is busy.")


def _notes(measured: Measurements, workload: Workload) -> Iterator[str]:
    tpu, needed, batch = workload.tpu, workload.rate_per_host, workload.global_batch_size
    best = measured.trials[-1].run if measured.trials else measured.loader
    is_elsewhere = tpu is not None and 2 * measured.cpus < tpu.host_cpus
    if workload.tpu_without_figures:
        yield (
            f"shardkit has no published figures for the slices and hosts of "
            f"{workload.tpu_without_figures}, so it estimates no target and judges this host "
            "alone. Give --target-rate, --batch and --price-per-hour for one host."
        )
    if measured.kernel == "portable":
        yield (
            "The image kernel runs its portable code, which is several times slower than its "
            "vector code. That needs AVX2 or Arm's NEON and CRC, and SHARDKIT_KERNEL not set to "
            "portable."
        )
    if best.setup.workers < best.setup.cpus and not workload.is_fed_by(best.images_per_second):
        yield "Time ran out before every remedy was tried; give more --seconds to see the rest."
    if needed and 0 < best.images_per_second < needed:
        cpus = math.ceil(best.setup.workers * needed / best.images_per_second)
        after = "Even after these remedies, the" if measured.trials else "The"
        has = ""
        if tpu:  # with one thread a core, a host shows half of its published CPUs
            published = f"; a {tpu.name} host has {tpu.host_cpus}"
            has = published if is_elsewhere else f"; this host has {measured.cpus}"
        yield f"{after} target takes an estimated {cpus:,} CPUs like these{has}."
        if measured.cpus > best.setup.cpus:
            yield (
                f"One process was measured, on {best.setup.cpus} of {measured.cpus} CPUs. With a "
                "process for each device, as torchrun and torch_xla.launch start them, the host "
                "can deliver more."
            )
    if tpu and is_elsewhere:
        yield f"This is not a {tpu.name} host. For a verdict on one, run the doctor there."
    if tpu and not workload.target_rate:
        yield "The target is scaled from peak FLOPs; --target-rate gives your model's own."
    if tpu and (rows := batch // tpu.devices) % _TPU_ROWS:
        padded = -(-rows // _TPU_ROWS) * _TPU_ROWS
        yield (
            f"A TPU pads a batch of {rows} a device to {padded} or more. A global batch of "
            f"{padded * tpu.devices:,} wastes less."
        )
    if workload.batch and batch > measured.records:
        yield f"A batch of {batch:,} is more than the {measured.records:,} records there are."
