"""Positions within runs of equal values."""

import numpy as np
from numpy.typing import NDArray

from shardkit.support.arrays import Integers


def rank_in_run(values: NDArray[np.integer]) -> Integers:
    """How many equal values come just before each one.

    >>> rank_in_run(np.array([7, 7, 7, 2, 9, 9])).tolist()
    [0, 1, 2, 0, 0, 1]
    """
    positions = np.arange(len(values))
    begins = np.ones(len(values), bool)
    begins[1:] = values[1:] != values[:-1]
    return positions - np.maximum.accumulate(np.where(begins, positions, 0))
