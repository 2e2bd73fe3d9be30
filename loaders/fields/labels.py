"""Several classes for each row, as multi-hot."""

import numpy as np

from shardkit.format.fields.multi_label import LABELS

from ..reading.catalog import Catalog
from .base import Arrays, Crops, IndexedField


class Labels(IndexedField):
    def __init__(self, catalog: Catalog) -> None:
        self._split = catalog.split
        self.row = {LABELS: ((catalog.dataset.manifest.class_count,), np.dtype(np.uint8))}

    def fill(self, step: Crops, batch: Arrays) -> None:
        batch[LABELS][:] = self._split._labels_at(step.indices)
