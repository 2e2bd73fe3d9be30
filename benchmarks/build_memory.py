"""A build's peak memory, and how it grows with ten times the photos. No peer has to run."""

import argparse
from pathlib import Path

from benchmarks.build_suite import build_once
from benchmarks.markdown import table
from benchmarks.photos import photos
from shardkit.support.units import format_bytes

_MOST_BYTES = 10**9
_MOST_GROWTH = 0.2


def rows(small_bytes: int, large_bytes: int) -> list[list[str]]:
    """The verdicts on the peaks of a build and of one ten times as large."""
    growth = large_bytes / small_bytes - 1
    peak, grown = format_bytes(large_bytes), f"{growth:+.1%} from {format_bytes(small_bytes)}"
    outcome = {True: "met", False: "**missed**"}
    return [
        ["Peak", peak, f"under {format_bytes(_MOST_BYTES)}", outcome[large_bytes < _MOST_BYTES]],
        ["Growth from a tenth", grown, f"under {_MOST_GROWTH:.0%}", outcome[growth < _MOST_GROWTH]],
    ]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="photos")
    parser.add_argument("--photos", type=Path, help="default: the benchmark's collages")
    given = parser.parse_args()
    counts = (given.count // 10, given.count)
    peaks = [build_once(photos(count, given.photos)).peak_bytes for count in counts]
    print(f"`shardkit build` of {given.count:,} photos of 800 px, to a short side of 256.\n")
    print(table(["", "Measured", "Target", ""], rows(*peaks)))


if __name__ == "__main__":
    main()
