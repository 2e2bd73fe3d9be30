"""From records and their crops to the kernel's rows, and what to do where the kernel cannot."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.images.stored import decode_stored, undecodable
from shardkit.kernel.binding import CROP, IMAGE, Encoding, Rows, Status, address_of, render
from shardkit.loaders.catalog import Catalog
from shardkit.loaders.crops import Placement
from shardkit.loaders.reader import RecordReader
from shardkit.loaders.schedule import Integers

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

    def describe(self, indices: Integers, placement: Placement) -> tuple[Rows, Rows]:
        """The kernel's images and crops, lacking only where each image and each output lies."""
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
        return images, crops

    def draw(self, indices: Integers, images: Rows, crops: Rows) -> float:
        """Fill the crops' outputs. Returns the seconds that went into reading files."""
        failed, read_seconds = self._render(images, crops)
        for row in np.flatnonzero(images["status"]).tolist() if failed else ():
            self._draw_slowly(int(indices[row]), images[row : row + 1].copy(), crops[row : row + 1])
        return read_seconds

    def _draw_slowly(self, index: int, image: Rows, crop: Rows) -> None:
        """Read a record the usual way, which explains any fault, and use Pillow if need be."""
        if address := int(image["data"][0]):
            data = ctypes.string_at(address, int(image["image_bytes"][0]))
        else:
            data = self._reader.read_image(index)
        if image["status"] == Status.BAD_RECORD:
            image["data"] = address_of(data)
            self._render(image, crop)
        shape = int(image["height"][0]), int(image["width"][0]), self._channels
        where = self._catalog.where(index)
        if image["status"] == Status.UNSUPPORTED:
            shrink = int(image["shrink"][0])
            pixels = decode_stored(data, self._encoding, shape, where, shrink=shrink)
            image["data"], image["image_bytes"] = address_of(pixels), pixels.nbytes
            image["encoding"] = Encoding.PIXELS
            self._render(image, crop)
        if image["status"] != Status.OK:
            raise undecodable(where, self._encoding, shape)

    def _render(self, images: Rows, crops: Rows) -> tuple[int, float]:
        return render(images, crops, channels=self._channels, cache=self._reader.pictures)
