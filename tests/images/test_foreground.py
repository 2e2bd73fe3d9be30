"""The foreground crop is exactly the one that OpenCV's routines give."""

import cv2
import numpy as np
import pytest

from shardkit.images.geometry import crop_foreground
from shardkit.images.regions import connected_regions, opening


def crop_by_opencv(pixels):
    height, width, _ = pixels.shape
    step = max(1, max(height, width) // 512)
    grey = cv2.blur(pixels[::step, ::step].max(axis=2), (3, 3))
    darkest, brightest = np.percentile(grey, (1, 99.9))
    bright = (grey > darkest + 0.05 * (brightest - darkest)).astype(np.uint8)
    solid = cv2.morphologyEx(bright, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    regions = cv2.connectedComponentsWithStats(solid)[2][1:]
    if not len(regions):
        return pixels
    left, top, across, down, area = regions.T
    large = area >= 0.2 * area.max()

    def span(starts, lengths, side):
        margin = round(side * 0.01) + step - 1
        start, stop = starts[large].min() * step, (starts + lengths)[large].max() * step
        return slice(max(0, start - margin), stop + margin)

    return pixels[span(top, down, height), span(left, across, width)]


def mammogram(rng):
    """Half an ellipse that fades into noise, a marker and a frame line."""
    height, width = rng.integers(300, 1700, 2)
    down, across = np.ogrid[-1 : 1 : height * 1j, 0 : 1 : width * 1j]
    tissue = 1 - (across / rng.uniform(0.3, 0.8)) ** 2 - (down / rng.uniform(0.4, 0.9)) ** 2
    grey = (200 * tissue.clip(0, 1)).astype(np.uint8) + rng.integers(0, 18, tissue.shape, np.uint8)
    side = rng.integers(5, 200)
    grey[20 : 20 + side, -20 - side : -20] = grey[: rng.integers(1, 8)] = 250
    return np.rot90(grey, rng.integers(4))[..., None]


def noisy(rng):
    """Specks so dense that many small regions survive the opening."""
    shape = (*rng.integers(20, 200, 2), rng.choice([1, 3]))
    specks = rng.random(shape) < rng.uniform(0.1, 0.3) / shape[2]
    return specks * rng.integers(1, rng.integers(2, 256), shape, np.uint8)


def spiral(rng):
    """One long winding region, and a square that is large only beside a piece of it."""
    side = rng.integers(200, 800)
    down, across = np.ogrid[-side // 2 : side // 2, -side // 2 : side // 2]
    radius = np.hypot(down, across)
    turns = radius / rng.uniform(14, 24) + np.arctan2(down, across) / (2 * np.pi)
    flags = (turns % 1 < 0.45) & (radius < side / 3)
    flags[5 : side // 8, 5 : side // 8] = True
    return np.uint8(255 * flags)[..., None]


def tiny(rng):
    shape = (*rng.integers(1, 16, 2), rng.choice([1, 3]))
    pixels = rng.integers(0, rng.choice([1, 2, 4, 256]), shape, np.uint8)
    pixels[: rng.integers(8), : rng.integers(16)] = 0
    return pixels


@pytest.mark.parametrize(
    ("draw", "count"), [(mammogram, 12), (noisy, 100), (spiral, 8), (tiny, 600)]
)
def test_the_crop_is_that_of_opencv(draw, count):
    cropped = 0
    for seed in range(count):
        pixels = draw(np.random.default_rng(seed))
        expected = crop_by_opencv(pixels)
        assert np.array_equal(crop_foreground(pixels), expected), seed
        cropped += expected.shape != pixels.shape
    assert cropped > count / 5


def test_openings_and_regions_are_those_of_opencv():
    rng = np.random.default_rng(0)
    for _ in range(300):
        flags = rng.random(rng.integers(1, 60, 2)) < rng.choice([0, 0.2, 0.4, 0.6, 0.95, 1])
        opened = cv2.morphologyEx(np.uint8(flags), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
        assert np.array_equal(opening(flags, 5), opened)
        stats = cv2.connectedComponentsWithStats(np.uint8(flags))[2][1:]
        expected = [(y, y + down, x, x + across, area) for x, y, across, down, area in stats]
        assert sorted(zip(*connected_regions(flags), strict=True)) == sorted(expected)
