"""Building from Parquet and from WebDataset, beside the same photos in folders."""

import argparse
import itertools
import os
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.build_suite import build_once
from benchmarks.cache import cached
from benchmarks.contenders.work import labelled
from benchmarks.markdown import table
from benchmarks.photos import photos
from benchmarks.ratios import times
from benchmarks.results import Run
from shardkit.support.units import format_bytes

_PHOTOS_PER_FILE = 2_000
_TITLES = {"folder": "Folders", "parquet": "Parquet", "webdataset": "WebDataset"}


def row(title: str, runs: list[Run], folder_runs: list[Run], tenth: Run) -> list[str]:
    """The speed of one packing, and its memory beside that for a tenth of the photos."""
    rates = sorted(run.rate for run in runs)
    ratio = statistics.median(rates) / statistics.median(run.rate for run in folder_runs)
    peak = statistics.median(run.peak_bytes for run in runs)
    speed = [f"{statistics.median(rates):,.0f}", f"{rates[0]:,.0f} to {rates[-1]:,.0f}"]
    return [title, *speed, times(ratio), format_bytes(peak), f"{peak / tenth.peak_bytes - 1:+.0%}"]


def _packed(source: Path, kind: str) -> Path:
    if kind == "folder":
        return source
    write = {"parquet": _write_parquet, "webdataset": _write_tars}[kind]
    return cached(source.with_name(kind), partial(write, source))


def _files(source: Path) -> Iterator[list[tuple[Path, int]]]:
    samples = ((Path(path), label) for path, label in labelled(source))
    while own := list(itertools.islice(samples, _PHOTOS_PER_FILE)):
        yield own


def _write_parquet(source: Path, folder: Path) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    datasets.disable_progress_bars()
    classes = datasets.ClassLabel(names=sorted(path.name for path in source.iterdir()))
    features = datasets.Features({"image": datasets.Image(), "label": classes})
    for number, own in enumerate(_files(source)):
        images = [{"bytes": path.read_bytes(), "path": path.name} for path, _ in own]
        columns = {"image": images, "label": [label for _, label in own]}
        datasets.Dataset.from_dict(columns, features).to_parquet(folder / f"{number:05}.parquet")


def _write_tars(source: Path, folder: Path) -> None:
    import webdataset

    for number, own in enumerate(_files(source)):
        with webdataset.TarWriter(str(folder / f"{number:05}.tar")) as tar:
            for path, label in own:
                tar.write({"__key__": path.stem, "jpg": path.read_bytes(), "cls": label})


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="photos")
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")
    given = parser.parse_args()

    def builder(count: int, kind: str) -> partial[Run]:
        return partial(build_once, _packed(photos(count), kind), kind=kind, count=count)

    builders = {kind: builder(given.count, kind) for kind in _TITLES}
    tenths = {kind: builder(given.count // 10, kind)() for kind in _TITLES}
    runs: dict[str, list[Run]] = {kind: [] for kind in _TITLES}
    for number in range(given.rounds):
        for kind in sorted(_TITLES, reverse=bool(number % 2)):
            runs[kind].append(builders[kind]())
    print(
        f"`shardkit build` of {given.count:,} photos of 800 px to a short side of 256, in "
        f"{given.rounds} runs each, with indexing. The files hold {_PHOTOS_PER_FILE:,} photos, and "
        "are written by `datasets` and `webdataset`. Growth is that of peak memory from a tenth "
        "of the photos.\n"
    )
    header = ["Source", "Images per second", "Slowest to fastest", "To folders", "Peak memory"]
    rows = [row(title, runs[k], runs["folder"], tenths[k]) for k, title in _TITLES.items()]
    print(table([*header, "Growth"], rows))


if __name__ == "__main__":
    main()
