"""The photos in the forms that loaders read."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import process
from benchmarks.cache import cached
from benchmarks.contenders.work import QUALITY, SHORT_SIDE, labelled
from shardkit.images.convert import CONVERTER, convert
from shardkit.images.stored import Pixels
from shardkit.settings import Settings
from shardkit.support.cpus import usable_cpus
from shardkit.support.threads import map_in_order

_FLAGS = {
    "jpeg256": [f"--short-side={SHORT_SIDE}", f"--quality={QUALITY}"],
    "jpeg800": [],
    "raw256": [f"--short-side={SHORT_SIDE}", "--encoding=raw"],
}


def shardkit_dataset(photos: Path, kind: str) -> Path:
    """The dataset "jpeg256", "jpeg800" (the photos, untouched) or "raw256". Its split is train."""
    # A loader's speed depends on how its images were encoded.
    return cached(
        photos.with_name(f"shardkit-{kind}"),
        lambda output: process.run(build_command(photos, output, kind)),
        stamp=f"converter {CONVERTER}, with checksums in the index",
    )


def build_command(photos: Path, output: Path, kind: str) -> list[str]:
    """The `shardkit build` that makes that kind of dataset."""
    locations = [f"--source={photos}", f"--output={output}"]
    return [sys.executable, "-m", "shardkit", "build", "folder", *locations, *_FLAGS[kind]]


def small_pixels(path: str) -> Pixels:
    """What shardkit encodes for a photo."""
    stored = convert(Path(path).read_bytes(), Settings(short_side=SHORT_SIDE, encoding="raw"))
    return np.frombuffer(stored.data, np.uint8).reshape(stored.height, stored.width, 3)


def small_jpegs(photos: Path) -> Path:
    """Class folders with the images of "jpeg256", for peers."""

    def write_all(folder: Path) -> None:
        def write(path: str) -> None:
            target = folder / Path(path).relative_to(photos)
            target.parent.mkdir(exist_ok=True)
            Image.fromarray(small_pixels(path)).save(target, quality=QUALITY)

        list(map_in_order(write, [path for path, _ in labelled(photos)], workers=usable_cpus()))

    return cached(photos.with_name("photos256"), write_all)


def read_into_memory(folder: Path) -> None:
    """Fill the page cache, so that no contender waits for the disk."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.read(2**20):
                pass
