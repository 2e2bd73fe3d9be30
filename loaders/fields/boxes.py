"""Boxes, moved with each view of their image and padded to one number."""

from collections.abc import Sequence

import numpy as np

from shardkit.support.units import plural

from ..decoding.image_keys import ImageKey
from ..reading.catalog import Catalog
from .base import Arrays, Crops, IndexedField
from .box_geometry import cropped, visible

KEYS = ("boxes", "box_labels", "box_is_crowd")


class Boxes(IndexedField):
    """Of those that a crop shows, a row has the first `most`."""

    def __init__(self, catalog: Catalog, images: Sequence[ImageKey], most: int) -> None:
        lists = catalog.split._class_lists
        assert lists
        self._catalog, self._images, self._most, self._lists = catalog, images, most, lists
        self._fractions, self._is_crowd = catalog.boxes
        kinds = zip(KEYS, [(4,), (), ()], (np.float32, np.int32, np.bool_), strict=True)
        self.row = {
            image.beside(name): ((*image.axes, most, *shape), np.dtype(kind))
            for name, shape, kind in kinds
            for image in images
        }

    def overflow(self, selection: np.ndarray | None) -> str | None:
        """A warning, if some of these records have too many."""
        counts = self._lists.lengths[slice(None) if selection is None else selection]
        if not (over := int((counts > self._most).sum())):
            return None
        return (
            f"max_boxes is {self._most:,}, so boxes will be left out of up to "
            f"{plural(over, 'record')}. To keep them all, give max_boxes={counts.max()}."
        )

    def fill(self, step: Crops, batch: Arrays) -> None:
        catalog, count = self._catalog, len(step.indices)
        rows, places = self._lists.places(step.indices)
        sides = [catalog.width[step.indices], catalog.height[step.indices]] * 2
        stored = self._fractions[places] * np.stack(sides, axis=1).astype(np.float64)[rows]
        views = ((image, number) for image in self._images for number in range(image.count or 1))
        for view, (image, number) in enumerate(views):
            crops, operations = step.crops[rows, view], step.operations[view]
            moved, is_kept = visible(
                cropped(stored, crops), crops, None if operations is None else operations[rows]
            )
            kept = np.flatnonzero(is_kept)
            slots = np.arange(len(kept)) - np.searchsorted(rows[kept], rows[kept])
            kept, slots = kept[slots < self._most], slots[slots < self._most]
            values = moved[kept], self._lists.values[places[kept]], self._is_crowd[places[kept]]
            for name, own, padding in zip(KEYS, values, (0, -1, False), strict=True):
                array = batch[image.beside(name)].reshape(count, -1, self._most, *own.shape[1:])
                array[:, number] = padding
                array[rows[kept], number, slots] = own
