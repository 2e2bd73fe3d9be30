"""The photos that benchmarks run on: seeded collages or crops of photographs, or a user's own."""

import functools
import hashlib
import itertools
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Literal

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from benchmarks import mixed
from benchmarks.cache import CACHE, cached
from benchmarks.contenders.work import labelled
from shardkit.errors import UsageError
from shardkit.support.host import usable_cpus

CLASSES = 20
DISTINCT_MIXED_PHOTOS = 2_000
DISTINCT_800_PX_PHOTOS = 500

# The mixed photos as they are, all cut to a long side of 800 px, or all progressive.
Mix = Literal["mixed", "mixed800", "progressive"]

# The colour photographs inside scikit-image's wheel; its other samples need a download.
_PHOTOGRAPHS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "motorcycle_left.png",
    "rocket.jpg",
)
_SHAPES = ((600, 800), (600, 800), (533, 800), (533, 800), (800, 600), (800, 533))
_TILE_PIXELS = 280
_QUALITY = 86  # about 110 KB a collage


def photos(count: int, own: Path | None = None) -> Path:
    """A folder of class folders that hold `count` JPEGs. A smaller count is a subset of a larger.

    They are collages, or come from the folder `own`, which may hold fewer. What is made from the
    photos belongs beside the folder that is returned.
    """
    if own is None:
        home = CACHE / f"collages-{count}"
        return cached(home / "photos", lambda folder: _link(_collages(count), folder))
    chosen = _own_photos(own)[:count]
    listing = repr([(str(path), path.stat().st_size, path.stat().st_mtime) for path in chosen])
    home = CACHE / f"own-{hashlib.sha256(listing.encode()).hexdigest()[:8]}-{len(chosen)}"
    return cached(home / "photos", lambda folder: _link(chosen, folder))


def mixed_photos(count: int, mix: Mix = "mixed") -> Path:
    """As `photos`, of mixed sizes and qualities. Past the distinct ones, files repeat.

    Raises `MissingPhotographs` if they have yet to be made, and cannot be.
    """
    distinct = min(count, DISTINCT_800_PX_PHOTOS if mix == "mixed800" else DISTINCT_MIXED_PHOTOS)

    def link(folder: Path) -> None:
        pool = cached(
            CACHE / f"{mix}-{distinct}/pool", functools.partial(_write_mixed, distinct, mix)
        )
        _link([pool / f"{number % distinct:06}.jpg" for number in range(count)], folder)

    return cached(CACHE / f"{mix}-{count}/photos", link)


def describe_photos(folder: Path) -> str:
    """What `photos` or `mixed_photos` returned, or a folder made beside it, in a few words."""
    sizes = [Path(path).stat().st_size for path, _ in labelled(folder)]
    kinds = {
        "collages": "collages of 800 px",
        "mixed": "mixed photos of 300 to 2,000 px",
        "mixed800": "mixed photos of 800 px",
        "progressive": "mixed photos of 300 to 2,000 px, all progressive",
    }
    kind = kinds.get(folder.parent.name.partition("-")[0], "photos")
    return f"{len(sizes):,} {kind}, {sum(sizes) / len(sizes) / 1000:,.0f} KB on average"


def collage(number: int) -> bytes:
    """A JPEG of 800 px. Tiles are cut pixel for pixel, as resampling would blur their detail."""
    random = np.random.default_rng(number)
    height, width = _SHAPES[random.integers(len(_SHAPES))]
    canvas = np.empty((height, width, 3), np.uint8)
    for top, bottom in _cuts(height, random):
        for left, right in _cuts(width, random):
            tall, wide = bottom - top, right - left
            fitting = [one for one in _photographs() if len(one) >= tall and len(one[0]) >= wide]
            source = fitting[random.integers(len(fitting))]
            y, x = random.integers([len(source) - tall + 1, len(source[0]) - wide + 1])
            canvas[top:bottom, left:right] = source[y : y + tall, x : x + wide]
    return bytes(simplejpeg.encode_jpeg(canvas, _QUALITY, colorsubsampling="420"))


def _cuts(length: int, random: np.random.Generator) -> list[tuple[int, int]]:
    edges = np.linspace(0, length, round(length / _TILE_PIXELS) + 1).astype(int)
    edges[1:-1] += random.integers(-40, 41, len(edges) - 2)
    return list(itertools.pairwise(edges.tolist()))


def _small_photographs() -> list[Path]:
    return [Path(str(files("skimage"))) / "data" / name for name in _PHOTOGRAPHS]


@functools.cache
def _photographs() -> list[NDArray[np.uint8]]:
    upright = [np.asarray(Image.open(path).convert("RGB")) for path in _small_photographs()]
    return upright + [np.ascontiguousarray(one[:, ::-1]) for one in upright]


def _collages(count: int) -> list[Path]:
    pool = CACHE / "collages"
    pool.mkdir(parents=True, exist_ok=True)

    def make(number: int) -> Path:
        path = pool / f"{number:06}.jpg"
        if not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_bytes(collage(number))
            partial.replace(path)
        return path

    with ThreadPoolExecutor(usable_cpus()) as threads:
        return list(threads.map(make, range(count)))


def _write_mixed(count: int, mix: Mix, pool: Path) -> None:
    paths = [*mixed.large_photographs(), *_small_photographs()]
    sources = [Image.open(path).convert("RGB") for path in paths]
    sizes = [source.size for source in sources]

    def write(number: int) -> None:
        recipe = mixed.recipe(number, sizes, long_side=800 if mix == "mixed800" else None)
        if mix == "progressive":
            recipe = recipe._replace(progressive=True)
        (pool / f"{number:06}.jpg").write_bytes(mixed.render(recipe, sources))

    with ThreadPoolExecutor(usable_cpus()) as threads:
        list(threads.map(write, range(count)))


def _own_photos(folder: Path) -> list[Path]:
    """Its JPEGs, the one format that every peer reads, in an order that mixes the sub-folders."""
    found = [
        path
        for path in folder.resolve().rglob("[!.]*")
        if path.suffix.lower() in (".jpg", ".jpeg") and path.is_file()
    ]
    if not found:
        raise UsageError(f"{folder} holds no .jpg or .jpeg file; give a folder of photos.")
    return sorted(found, key=lambda path: hashlib.sha256(os.fsencode(path)).digest())


def _link(paths: Sequence[Path], folder: Path) -> None:
    for number, path in enumerate(paths):
        target = folder / f"{number % CLASSES:02}" / f"{number:06}.jpg"
        target.parent.mkdir(exist_ok=True)
        try:
            target.hardlink_to(path.resolve())
        except OSError:  # on another disk
            shutil.copyfile(path, target)
