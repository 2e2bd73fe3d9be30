"""What shardkit aims for, and whether the results reach it."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from benchmarks import build_suite as build
from benchmarks import load_suites as load
from benchmarks.results import Entry, Result, fastest
from benchmarks.suites import SUITES


class Target(NamedTuple):
    """`ours` is to be `ratio` times as fast as `against`, or else as the fastest peer."""

    work: str
    suite: str
    ours: str
    ratio: float
    against: str | None = None


class Verdict(NamedTuple):
    """A row of the table of targets."""

    work: str
    against: str
    measured: str
    target: str
    outcome: str


_ON_COLLAGES = (
    Target("Load 256 px JPEGs", "jpeg256", load.NUMPY, 3),
    Target("Load untouched JPEGs", "jpeg800", load.NUMPY, 2.2),
    Target("Load raw pixels", "raw", load.NUMPY, 2.5, load.FFCV),
    Target("`TFLoader.dataset()`", "jpeg256", load.TF, 0.85, load.NUMPY),
    Target("`XLALoader`, one CPU device", "jpeg256", load.XLA, 0.85, load.NUMPY),
    Target("`TFLoader(native=True)`", "jpeg256", load.TF_NATIVE, 0.95, load.TF_DATA),
    Target("Build", "build", build.SHARDKIT, 1.8),
)
_MIXED_SUITES = {suite.twin: name for name, suite in SUITES.items() if suite.twin}
TARGETS = (
    *(
        target._replace(suite=suite)
        for target in _ON_COLLAGES
        for suite in (target.suite, _MIXED_SUITES[target.suite])
    ),
    Target("RandAugment and erasing", "randaugment", load.NUMPY, 5, load.TORCHVISION),
    Target("RandAugment and erasing", "randaugment", load.NUMPY, 2.5),
    Target("SimCLR's two views", "simclr", load.NUMPY, 5, load.TORCHVISION),
    Target("Load images with masks", "masks", load.NUMPY, 2, load.TF_DATA),
)


def verdicts(results: Mapping[str, Result]) -> Iterator[Verdict]:
    """A verdict on every target whose suite has a result."""
    for target in TARGETS:
        if target.suite in results:
            result = results[target.suite]
            work = f"{target.work}, mixed photos" if SUITES[target.suite].twin else target.work
            yield judge(target._replace(work=work), result.entries)


def judge(target: Target, entries: list[Entry]) -> Verdict:
    """Compare medians. A win over the fastest peer names the peers that did not take part."""
    ours = fastest(entry for entry in entries if entry.name == target.ours)
    rivals = [e for e in entries if (e.name == target.against if target.against else not e.ours)]
    rival = fastest(rivals)
    wanted = f"{target.ratio:g}×"
    if ours is None or rival is None:
        return Verdict(target.work, target.against or "fastest peer", "", wanted, "not measured")
    ratio = ours.rate / rival.rate
    outcome = "met" if ratio >= target.ratio else "**missed**"
    if absent := [entry.name for entry in rivals if entry.absent]:
        outcome += f" without {'; '.join(absent)}"
    shown = math.floor(ratio * 100 + 1e-9) / 100  # a near miss must not print as the target
    against = target.against or f"fastest peer: {rival.name}"
    return Verdict(target.work, against, f"{shown:.2f}×", wanted, outcome)
