"""Segmentation masks, drawn with each view of their image."""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from shardkit.format.fields.segmentation import BYTES, OFFSET, damaged_mask, inflate_rows
from shardkit.kernel.masks import MaskDrawing
from shardkit.support.arrays import Integers

from ..decoding.image_keys import ImageKey
from ..reading.catalog import Catalog
from .base import Crops, RecordField, TaskRows

KEY = "segmentation"


class Masks(RecordField):
    def __init__(self, catalog: Catalog, images: Sequence[ImageKey]) -> None:
        self._catalog = catalog
        self._offset, self._bytes = (catalog.split.array(name) for name in (OFFSET, BYTES))
        # An address is worked out from these.
        room = catalog.head_bytes(slice(None)).astype(np.int64) - self._offset
        if not (possible := (self._offset > 0) & (self._bytes > 0) & (self._bytes <= room)).all():
            raise catalog.damaged(int(possible.argmin()))
        self.row = {
            image.beside(KEY): ((*image.axes, *image.cropping.size), np.dtype(np.uint8))
            for image in images
        }

    def begin(
        self, run: Crops, places: Callable[[Sequence[str]], Integers]
    ) -> Callable[[TaskRows], None]:
        catalog, indices, crops = self._catalog, run.indices, run.crops.copy()
        outputs = places(list(self.row))
        crops["output"].reshape(-1, *outputs.shape)[:] = outputs
        width = catalog.width[indices].astype(np.int64)
        drawing = MaskDrawing(catalog.height[indices].astype(np.int64), width, crops)
        before_image = catalog.head_bytes(indices) - self._offset[indices]
        masks = np.stack([before_image, self._bytes[indices], drawing.rows, width], axis=1)

        def draw(task: TaskRows) -> None:
            own = masks[task.start : task.start + len(task.rows)].tolist()
            inflated: list[bytes] = []
            for image, (before, size, rows, width) in zip(task.images, own, strict=True):
                found = inflate_rows(ctypes.string_at(image - before, size), rows, width)
                if found is None:
                    raise damaged_mask(catalog.where(indices[task.start + len(inflated)]))
                inflated.append(found)
            drawing.render(task.start, inflated, task.address)

        return draw
