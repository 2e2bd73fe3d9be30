"""Plants a cause of slowness, takes the doctor's advice, and checks the rate that it predicted.

Run as `python -m benchmarks.doctor_advice [CASE ...]`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.datasets import shardkit_dataset
from benchmarks.markdown import table
from benchmarks.photos import photos
from shardkit.loaders import NumpyLoader
from tests.support.gcs import serve

CASES = {
    "storage": "Slow storage: 800 ms per request",
    "oversized": "Oversized images: 800 px",
    "workers": "One worker",
    "cpu": "A target beyond the CPUs",
}
_SHARDKIT = [sys.executable, "-m", "shardkit"]
_PHOTOS = 2000
_DOCTOR_SECONDS = 20  # its default
_WARM_UP_SECONDS = 1
_MEASURED_SECONDS = 4


def consult(uri: str, flags: Sequence[str]) -> tuple[dict[str, Any], float]:
    """The doctor's diagnosis, and how long the command took."""
    command = [*_SHARDKIT, "doctor", uri, "--json", f"--seconds={_DOCTOR_SECONDS}", *flags]
    began = time.perf_counter()
    result = subprocess.run(command, stdout=subprocess.PIPE)
    return json.loads(result.stdout), time.perf_counter() - began


def follow(remedies: Sequence[dict[str, Any]], uri: str, scratch: Path) -> float:
    """Do as the remedies say, and measure the rate once a cache would be warm."""
    options = {name: value for step in remedies for name, value in step["loader_options"].items()}
    if "cache" in options:
        options["cache"] = scratch / "cache"
    if flags := [flag for step in remedies for flag in step["build_flags"]]:
        uri = str(scratch / "rebuilt")
        places = [f"--source={photos(_PHOTOS)}", f"--output={uri}"]
        command = [*_SHARDKIT, "build", "folder", *places, *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        os.sync()
    with NumpyLoader(
        uri, "train", global_batch_size=128, image_size=224, training=True, **options
    ) as loader:
        _whole_epochs(loader, _WARM_UP_SECONDS)
        return _whole_epochs(loader, _MEASURED_SECONDS)


def _whole_epochs(loader: NumpyLoader, seconds: float) -> float:
    images, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        images += sum(len(batch["image"]) for batch in loader)
    return images / (time.perf_counter() - began)


def run_case(case: str) -> list[str]:
    """A row of the table."""
    uri = str(shardkit_dataset(photos(_PHOTOS), "jpeg800" if case == "oversized" else "jpeg256"))
    flags = {"workers": ["--workers=1"], "cpu": ["--target-rate=1e6"]}.get(case, [])
    with serve(separate_process=True) as gcs, tempfile.TemporaryDirectory() as scratch:
        if case == "storage":
            uri = gcs.new_bucket(latency_seconds=0.8).copy_in(uri, "photos")
        diagnosis, seconds = consult(uri, flags)
        before = f"{diagnosis['figures']['images_per_second']['value']:,.0f}"
        row = [CASES[case], diagnosis["bottleneck"] or "nothing", f"{seconds:.0f} s", before]
        if not (remedies := diagnosis["remedies"]):
            return [*row, "", "", ""]
        measured = follow(remedies, uri, Path(scratch))
    predicted = remedies[-1]["predicted_images_per_second"]
    error = predicted / measured - 1
    return [*row, f"{predicted:,.0f}", f"{measured:,.0f}", f"{error:+.0%}"]


def main(cases: Sequence[str]) -> None:
    """Print the table."""
    if unknown := set(cases) - set(CASES):
        sys.exit(f"There is no case {unknown.pop()!r}; choose from {', '.join(CASES)}.")
    rows = [run_case(case) for case in cases or CASES]
    print(
        f"`shardkit doctor --seconds {_DOCTOR_SECONDS}` on {_PHOTOS:,} photos, in images per "
        "second before its advice and after.\n"
    )
    header = ("Planted", "Named", "Took", "Before", "Predicted", "Measured", "Error")
    print(table(header, rows))


if __name__ == "__main__":
    main(sys.argv[1:])
