"""Names for the types of arrays, and choosing a sample of positions."""

import numpy as np
from numpy.typing import NDArray

Booleans = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def evenly_spaced(total: int, most: int) -> Integers:
    """Up to `most` of the positions 0 … total - 1, from the first to the last.

    >>> evenly_spaced(10, 3).tolist(), evenly_spaced(2, 3).tolist()
    ([0, 4, 9], [0, 1])
    """
    return np.linspace(0, total - 1, min(total, most)).astype(np.int64)
