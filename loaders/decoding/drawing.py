"""From records and their crops to the kernel's rows, and what to do where the kernel cannot."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.images.stored import decode_stored, undecodable
from shardkit.kernel.binding import CROP, IMAGE, Drawing, Encoding, Status, address_of
from shardkit.support.arrays import Integers

from ..reading.catalog import Catalog
from ..reading.reader import RecordReader
from .crops import Placement

_ENCODINGS = {"jpeg": Encoding.JPEG, "raw": Encoding.PIXELS, "png": Encoding.OTHER}
_SHORTEST_SHRUNK_SIDE = 8  # below this, a size does not tell Pillow which scale is meant


def shrink_factors(source: Sequence[NDArray[Any]], target: Sequence[NDArray[Any]]) -> Integers:
    """By 1, 2, 4 or 8: how far a JPEG decoder may shrink regions, given as (heights, widths).

    >>> shrink_factors(np.array([[300, 500, 500], [300, 500, 400]]), np.full((2, 3), 224)).tolist()
    [1, 2, 1]
    """
    tall, wide = (
        have // np.maximum(want, _SHORTEST_SHRUNK_SIDE)
        for have, want in zip(source, target, strict=True)
    )
    return np.take([1, 1, 2, 2, 4, 4, 4, 4, 8], np.asarray(np.minimum(tall, wide)), mode="clip")


class Painter:
    """Draws the rows of a split's batches. Safe to call from many threads."""

    def __init__(self, catalog: Catalog, reader: RecordReader, size: tuple[int, int]) -> None:
        self._catalog, self._reader, self._size = catalog, reader, size
        self._encoding = catalog.dataset.manifest.encoding
        self._channels = catalog.dataset.manifest.channels

    def describe(self, indices: Integers, placement: Placement) -> Drawing:
        """The kernel's rows, lacking only where each image and each output lies."""
        catalog, (source, target, flip) = self._catalog, placement
        shrink = np.ones_like(indices)
        if self._encoding == "jpeg":
            shrink = shrink_factors((source.height, source.width), (target.height, target.width))
        # An eighth is each block's plain mean, in which fine stripes alias; and it saves little.
        decoded_at = np.minimum(shrink, 4)
        images = np.zeros(len(indices), IMAGE)
        for name in ("image_bytes", "offset", "length", "height", "width"):
            images[name] = getattr(catalog, name)[indices]
        images["encoding"], images["shrink"] = _ENCODINGS[self._encoding], decoded_at
        if self._reader.pictures:
            images["slot"] = self._reader.pictures.slots(indices, decoded_at)

        crops = np.zeros(len(indices), CROP)
        top, left, bottom, right = (edge * shrink for edge in source.edges(shrink))
        bottom = np.minimum(bottom, -(-images["height"] // decoded_at) * decoded_at)
        right = np.minimum(right, -(-images["width"] // decoded_at) * decoded_at)
        crops["top"], crops["height"] = top, bottom - top
        crops["left"], crops["width"] = left, right - left
        crops["target_top"], crops["target_height"] = target.top, target.height
        mirrored = self._size[1] - target.left - target.width  # uneven bars change sides too
        crops["target_left"] = np.where(flip, mirrored, target.left)
        crops["target_width"], crops["flip"] = target.width, flip
        crops["output_height"], crops["output_width"] = self._size
        return Drawing(images, crops, channels=self._channels, cache=self._reader.pictures)

    def finish(self, drawing: Drawing, row: int, index: int, output_base: int) -> None:
        """Draw a row that the kernel did not: read it the usual way, and use Pillow if need be."""
        image = drawing.images[row]
        if image["status"] == Status.OK:
            return
        if image["data"]:
            data = ctypes.string_at(int(image["data"]), int(image["image_bytes"]))
        else:
            data = self._reader.read_image(index)  # which explains any fault
        if image["status"] == Status.BAD_RECORD:
            image["data"] = address_of(data)
            drawing.render(row, row + 1, output_base)
        shape = int(image["height"]), int(image["width"]), self._channels
        where = self._catalog.where(index)
        if image["status"] == Status.UNSUPPORTED:
            pixels = decode_stored(data, self._encoding, shape, where, shrink=int(image["shrink"]))
            image["data"], image["image_bytes"] = address_of(pixels), pixels.nbytes
            image["encoding"] = Encoding.PIXELS
            drawing.render(row, row + 1, output_base)
        if image["status"] != Status.OK:
            raise undecodable(where, self._encoding, shape)
