"""A sample whose label file lists the shapes in each picture, with a caption."""

import csv
from pathlib import Path

from .shapes import SHAPES, draw_pictures


def draw(folder: Path) -> None:
    rows = [("id", "labels", "caption")]
    for picture in draw_pictures(folder):
        seen = [SHAPES[kind] for kind, _ in picture.seen()]
        caption = f"A {' and a '.join(seen)}." if seen else "Nothing."
        rows.append((picture.name, " ".join(sorted(set(seen))), caption))
    with (folder / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
