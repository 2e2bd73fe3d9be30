"""The work that every contender is given."""

from pathlib import Path

BATCH = 128
SIDE = 224
SCALE = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)
CROP_TRIES = 10

# The recipes "randaugment" and "simclr". The first is RandAugment's defaults, and then erasing.
ERASING = 0.25
JITTER, JITTER_CHANCE = (0.8, 0.8, 0.8, 0.2), 0.8
GREY_CHANCE = 0.2
BLUR_SIDE, BLUR_CHANCE = 23, 0.5

SHORT_SIDE = 256
QUALITY = 90
SHARDS = 8

# Peers get one epoch that outlasts any window, so they never pay for starting the next.
ENDLESS = 2_000_000


def labelled(photos: str | Path) -> list[tuple[str, int]]:
    """Each photo's path and class number, with the classes mixed. PNGs beside JPEGs are masks."""
    found = list(Path(photos).glob("*/*.jpg")) or Path(photos).glob("*/*.png")
    paths = sorted(found, key=lambda path: path.name)
    return [(str(path), int(path.parent.name)) for path in paths]
