"""Measuring how even a set of shards is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def class_spread(shard_labels: Sequence[NDArray[np.integer]]) -> int:
    """The largest difference, over all classes, between two shards' counts of one class.

    >>> class_spread([np.array([0, 0, 1]), np.array([1, 2, 2, 2])])
    3
    """
    classes = max((int(labels.max()) for labels in shard_labels if len(labels)), default=0) + 2
    most = np.zeros(classes, np.int64)
    least = np.full(classes, np.iinfo(np.int64).max)
    shards_with = np.zeros(classes, np.int64)
    for labels in shard_labels:
        present, counts = np.unique(labels + 1, return_counts=True)
        most[present] = np.maximum(most[present], counts)
        least[present] = np.minimum(least[present], counts)
        shards_with[present] += 1
    return int((most - np.where(shards_with == len(shard_labels), least, 0)).max())


def deviation(totals: Sequence[int]) -> float:
    """How far the furthest total lies from the mean, as a fraction of the mean.

    >>> deviation([98, 100, 102])
    0.02
    """
    mean = sum(totals) / len(totals)
    return round(max(abs(total - mean) for total in totals) / mean, 6) if mean else 0.0
