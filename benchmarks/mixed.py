"""Crops of real photographs, in the mix of sizes and JPEG settings of a web-scraped dataset."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from shardkit.errors import UsageError

Size = tuple[int, int]  # width, height
_T = TypeVar("_T")

_DEBIAN_SHARE = Path("/usr/share")
_MATE = (
    "Aqua",
    "Blinds",
    "Dune",
    "FreshFlower",
    "Garden",
    "GreenMeadow",
    "LadyBird",
    "RainDrops",
    "Storm",
    "TwoWings",
    "Wood",
    "YellowFlower",
)
# MATE's are mostly soft close-ups, which alone would be unusually cheap to decode.
_PLASMA = (
    "BytheWater",
    "ColdRipple",
    "ColorfulCups",
    "EveningGlow",
    "FallenLeaf",
    "Grey",
    "OneStandsOut",
    "Path",
)

# Each maps a value to its share of the photos.
_LONG_SIDES = {(300, 400): 0.08, (400, 1_000): 0.77, (1_000, 2_000): 0.15}
_ASPECTS = {4 / 3: 0.3, 3 / 2: 0.25, 16 / 9: 0.1, 1.0: 0.1, 3 / 4: 0.13, 2 / 3: 0.1, 2.2: 0.02}
_SUBSAMPLINGS = {"4:2:0": 0.75, "4:2:2": 0.1, "4:4:4": 0.15}


class MissingPhotographs(UsageError):
    """The Debian packages that hold the large photographs are not installed."""


class Recipe(NamedTuple):
    """The `box` of photograph number `source`, shrunk to `size`, and how it is encoded."""

    source: int
    box: tuple[int, int, int, int]
    size: Size
    quality: int
    subsampling: str
    optimize: bool
    progressive: bool
    grey: bool


def large_photographs() -> list[Path]:
    """The photographs of two Debian packages. Raises `MissingPhotographs`."""
    paths = [
        *(_DEBIAN_SHARE / f"backgrounds/mate/nature/{name}.jpg" for name in _MATE),
        *(_DEBIAN_SHARE / f"wallpapers/{name}/contents/images/2560x1600.jpg" for name in _PLASMA),
    ]
    for path in paths:
        if not path.is_file():
            raise MissingPhotographs(
                f"{path} is missing, and the mixed photos are cut from it. On Debian or Ubuntu, "
                "run `sudo apt-get install mate-backgrounds plasma-workspace-wallpapers`."
            )
    return paths


def recipe(number: int, sources: Sequence[Size], *, long_side: float | None = None) -> Recipe:
    """Photo `number`, from one of the photographs that it fits in without being enlarged.

    Its `long_side` is drawn from the mix, unless it is given.
    """
    random = np.random.default_rng(number)

    def pick(shares: dict[_T, float]) -> _T:
        return list(shares)[random.choice(len(shares), p=list(shares.values()))]

    least, most = pick(_LONG_SIDES)
    drawn = math.exp(random.uniform(math.log(least), math.log(most)))
    long_side = long_side or drawn
    aspect = pick(_ASPECTS)
    if random.random() < 0.3:  # trimmed by its owner
        aspect *= random.uniform(0.85, 1.15)
    shape = np.array([aspect, 1]) / max(aspect, 1)
    longest = (np.array(sources) / shape).min(axis=1)  # the long side that each has room for
    long_side = min(long_side, longest.max())
    source = int(random.choice(np.flatnonzero(longest >= long_side)))
    # At least half of the frame's side, since a small patch of a large photograph is a blur.
    cut = random.uniform(max(long_side, longest[source] / 2), longest[source])
    width, height = (round(side) for side in shape * cut)
    left, top = random.integers(np.array(sources[source]) - (width, height) + 1).tolist()
    return Recipe(
        source=source,
        box=(left, top, left + width, top + height),
        size=(round(shape[0] * long_side), round(shape[1] * long_side)),
        quality=round(random.triangular(60, 90, 98)),
        subsampling=pick(_SUBSAMPLINGS),
        optimize=random.random() < 1 / 3,
        progressive=random.random() < 0.03,
        grey=random.random() < 0.02,
    )


def render(recipe: Recipe, sources: Sequence[Image.Image]) -> bytes:
    """The JPEG. It has no metadata, since only some contenders would heed an orientation."""
    image = sources[recipe.source].resize(recipe.size, Image.Resampling.LANCZOS, recipe.box)
    image.info.clear()
    (image.convert("L") if recipe.grey else image).save(
        data := io.BytesIO(),
        "JPEG",
        quality=recipe.quality,
        subsampling="4:4:4" if recipe.grey else recipe.subsampling,
        optimize=recipe.optimize,
        progressive=recipe.progressive,
    )
    return data.getvalue()
