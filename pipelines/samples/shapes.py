"""Pictures of a few shapes, with the mask of where each can be seen."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("disc", "square", "triangle", "ring", "star")
_CHANCES = (16, 8, 4, 2, 1)
_HUES = (0, 40, 85, 150, 205)
_PICTURES = 600
_MOST_SHAPES = 4


class Picture(NamedTuple):
    """`objects` is 0 on the background, and elsewhere a shape's place in `kinds`, from 1."""

    name: str
    objects: Image.Image
    kinds: list[int]

    def seen(self) -> Iterator[tuple[int, tuple[int, int, int, int]]]:
        """The kind, and x0, y0, x1 and y1, of each shape that others have not covered."""
        for number, kind in enumerate(self.kinds, start=1):
            if box := Image.fromarray(np.asarray(self.objects) == number).getbbox():
                yield kind, box


def draw_pictures(folder: Path) -> Iterator[Picture]:
    """Write them as `images/NAME.jpg`. They are the same every time."""
    (folder / "images").mkdir(parents=True)
    for number in range(_PICTURES):
        rng = random.Random(number)
        size = rng.choice([(256, 192), (192, 256), (224, 224)])
        blots = np.random.default_rng(number).integers(40, 130, (4, 4, 3), np.uint8)
        image = Image.fromarray(blots).resize(size, Image.Resampling.BICUBIC)
        objects = Image.new("L", size)
        kinds = rng.choices(range(len(SHAPES)), _CHANCES, k=rng.randint(0, _MOST_SHAPES))
        for place, kind in enumerate(kinds, start=1):
            outline = _outline(SHAPES[kind], size, rng)
            colour = (_HUES[kind] + rng.randrange(20), rng.randint(150, 255), rng.randint(190, 255))
            image.paste(Image.new("HSV", size, colour).convert("RGB"), mask=outline)
            objects.paste(place, mask=outline)
        image.save(folder / "images" / f"{number:04d}.jpg", quality=90)
        yield Picture(f"{number:04d}", objects, kinds)


def _outline(shape: str, size: tuple[int, int], rng: random.Random) -> Image.Image:
    radius = rng.randint(18, 48)
    x, y = (rng.randint(radius // 2, side - radius // 2) for side in size)
    outline, turn = Image.new("1", size), rng.uniform(0, 360)
    pen, square = ImageDraw.Draw(outline), (x - radius, y - radius, x + radius, y + radius)
    if shape in ("disc", "ring"):
        pen.ellipse(square, outline=1, fill=int(shape == "disc"), width=radius // 2)
    for extra in {"square": [0], "triangle": [0], "star": [0, 60]}.get(shape, ()):
        pen.regular_polygon((x, y, radius), 4 if shape == "square" else 3, turn + extra, fill=1)
    return outline
