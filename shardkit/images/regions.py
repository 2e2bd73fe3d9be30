"""The connected regions of a boolean image, and removing its thin lines."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.support.arrays import Integers


class Regions(NamedTuple):
    """Each region's bounding box, with `bottom` and `right` exclusive, and its number of pixels."""

    top: Integers
    bottom: Integers
    left: Integers
    right: Integers
    area: Integers


def opening(flags: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
    """Erode and then dilate with a square of an odd side. The image's edge erodes nothing."""
    return _dilate(~_dilate(~flags, side), side)


def connected_regions(flags: NDArray[np.bool_]) -> Regions:
    """The regions of true pixels that touch at an edge or a corner.

    The unit of work is a *run* of true pixels in a row, since there are far fewer runs than pixels.

    >>> connected_regions(np.array([[1, 0, 0, 1], [0, 1, 0, 1], [1, 0, 0, 0]], bool)).area.tolist()
    [3, 2]
    """
    padded = np.pad(flags, ((0, 0), (1, 1)))  # so that no run continues into the next row
    stride, flat = padded.shape[1], padded.ravel()
    starts, stops = np.flatnonzero(flat[1:] != flat[:-1]).reshape(-1, 2).T
    # The runs that one run touches in the row above are consecutive.
    roots = _join(
        np.searchsorted(stops, starts - stride, "left"),
        np.searchsorted(starts, stops - stride, "right"),
    )
    order = np.argsort(roots, kind="stable")
    firsts = np.flatnonzero(np.diff(roots[order], prepend=-1))
    (rows, columns), lengths = np.divmod(starts[order], stride), (stops - starts)[order]
    return Regions(
        top=np.minimum.reduceat(rows, firsts),
        bottom=np.maximum.reduceat(rows, firsts) + 1,
        left=np.minimum.reduceat(columns, firsts),
        right=np.maximum.reduceat(columns + lengths, firsts),
        area=np.add.reduceat(lengths, firsts),
    )


def _join(starts: Integers, stops: Integers) -> Integers:
    """Union-find: the lowest number in each item's set, where item i joins starts[i]:stops[i]."""
    parents = list(range(len(starts)))
    for item, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
        root = item
        for other in range(start, stop):
            while parents[other] != other:
                parents[other] = parents[parents[other]]  # halving the path keeps searches short
                other = parents[other]
            parents[root] = parents[other] = root = min(root, other)
    for item, parent in enumerate(parents):  # a parent comes first, so it has its root already
        parents[item] = parents[parent]
    return np.array(parents, np.intp)


def _dilate(flags: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
    height, width = flags.shape
    padded = np.pad(flags, side // 2)
    rows = reduce(np.logical_or, (padded[at : at + height] for at in range(side)))
    return reduce(np.logical_or, (rows[:, at : at + width] for at in range(side)))
