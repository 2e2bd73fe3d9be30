"""The kernel's call for crops of segmentation masks."""

import ctypes
from collections.abc import Sequence

import numpy as np

from shardkit.kernel.binding import CROP, Rows, Status, address_of
from shardkit.kernel.library import load
from shardkit.support.arrays import Integers


class MaskDrawing:
    """Masks of these sizes and their crops, [mask, crop], to be drawn a run of masks at a time.

    Attributes:
        rows: How many of each mask's rows its crops reach.
    """

    def __init__(self, height: Integers, width: Integers, crops: Rows) -> None:
        if crops.dtype != CROP or not crops.flags.c_contiguous or len(crops) != len(height):
            raise ValueError("These are not the kernel's rows of crops.")
        self.rows = np.minimum((crops["top"] + crops["height"]).max(axis=1), height)
        self._masks = np.stack([0 * height, self.rows, height, width], axis=1).astype(np.int64)
        self._sizes = (self.rows * (width + 1)).tolist()
        self._crops, self._library = crops, load()
        self._addresses = address_of(self._masks), address_of(crops)

    def render(self, start: int, inflated: Sequence[bytes], output_base: int) -> None:
        """Draw the masks from `start` on, given each one's `rows` as a PNG has them."""
        count = len(inflated)
        if list(map(len, inflated)) != self._sizes[start : start + count]:
            raise ValueError("These are not the rows that the masks' crops need.")
        places = (ctypes.c_char_p * count)(*inflated)
        self._masks[start : start + count, 0] = np.frombuffer(bytes(places), np.int64)
        status = self._library.releasing.sk_draw_masks(
            self._addresses[0] + start * self._masks.strides[0],
            self._addresses[1] + start * self._crops.strides[0],
            count,
            self._crops.shape[1],
            output_base,
        )
        if status == Status.NO_MEMORY:
            raise MemoryError("There is no memory left to draw a mask.")
        if status != Status.OK:
            raise ValueError("A crop lies outside its mask or its output.")
