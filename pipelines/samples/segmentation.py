"""A sample with a palette PNG for each picture, in which 0 is the background."""

from pathlib import Path

import numpy as np
from PIL import Image

from .shapes import draw_pictures

_PALETTE = bytes.fromhex("000000 e6194b ffe119 3cb44b 4363d8 f032e6")


def draw(folder: Path) -> None:
    (folder / "masks").mkdir(parents=True)
    for picture in draw_pictures(folder):
        classes = np.array([0, *(kind + 1 for kind in picture.kinds)], np.uint8)
        mask = Image.fromarray(classes[np.asarray(picture.objects)])
        mask.putpalette(_PALETTE)
        mask.save(folder / "masks" / f"{picture.name}.png")
