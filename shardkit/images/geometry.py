"""The size to store an image at, turning it upright, and cutting away a dark background."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.images.regions import connected_regions, opening

_SEARCH_SIDE = 512  # the foreground is found in a copy about this large
_ABOVE_BACKGROUND = 0.05  # of the way from the darkest grey to the brightest
_LEAST_SHARE = 0.2  # of the largest region; anything smaller is a marker or lettering
_MARGIN = 0.01  # of each side


def target_size(
    height: int, width: int, *, short_side: int | None, long_side: int | None
) -> tuple[int, int]:
    """The (height, width) to store. Never larger than the image, and never 0.

    >>> target_size(600, 800, short_side=256, long_side=None)
    (256, 341)
    >>> target_size(1, 5000, short_side=None, long_side=100)
    (1, 100)
    """
    have = min(height, width) if short_side else max(height, width)
    want = min(short_side or long_side or have, have)
    return max(1, round(height * want / have)), max(1, round(width * want / have))


def decoding_scale(size: tuple[int, int], new_size: tuple[int, int]) -> int:
    """How much of a reduction to leave to the JPEG decoder, which is fast but filters poorly.

    Halving is most of the gain. Going further only while the resize still has a factor of two to
    do keeps the result near Lanczos.

    >>> [decoding_scale((side, 200), (10, 10)) for side in (19, 20, 79, 80, 160)]
    [1, 2, 2, 4, 8]
    """
    reduction = min(size[0] / new_size[0], size[1] / new_size[1])
    return 8 if reduction >= 16 else 4 if reduction >= 8 else 2 if reduction >= 2 else 1


def turn_upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation, 1 to 8."""
    if orientation >= 5:
        pixels = pixels.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def resize_nearest(values: NDArray[Any], size: Sequence[int]) -> NDArray[Any]:
    """Resize so that each new pixel takes the value that lies under its centre.

    >>> resize_nearest(np.arange(6).reshape(1, 6), (1, 2)).tolist()
    [[1, 4]]
    """
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(values.shape, size, strict=False)
    )
    return np.asarray(values.take(rows, 0).take(columns, 1))


def crop_foreground(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Crop to the large bright regions, with a thin margin. A uniform image stays whole."""
    height, width, _ = pixels.shape
    step = max(1, max(height, width) // _SEARCH_SIDE)
    # `max(axis=2)` is many times slower.
    grey = _box_blur(reduce(np.maximum, pixels[::step, ::step].transpose(2, 0, 1)))
    darkest, brightest = np.percentile(grey, (1, 99.9))
    bright = grey > darkest + _ABOVE_BACKGROUND * (brightest - darkest)
    # Opening removes a scanner's frame lines, which would join the subject to every edge.
    top, bottom, left, right, area = connected_regions(opening(bright, 5))
    if not len(area):
        return pixels
    large = area >= _LEAST_SHARE * area.max()

    def span(starts: np.ndarray, stops: np.ndarray, side: int) -> slice:
        margin = round(side * _MARGIN) + step - 1
        start, stop = starts[large].min() * step, stops[large].max() * step
        return slice(max(0, start - margin), stop + margin)

    return np.ascontiguousarray(pixels[span(top, bottom, height), span(left, right, width)])


def _box_blur(grey: NDArray[np.uint8]) -> NDArray[np.uint16]:
    """The rounded mean of each 3 × 3 square, with the image mirrored at its edges."""
    padded = np.pad(grey.astype(np.uint16), 1, "reflect")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] + 4) // 9, np.uint16)
