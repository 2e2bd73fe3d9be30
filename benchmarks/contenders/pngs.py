"""Batches of PNGs for peers that leave decoding to their user: kornia-rs and OpenCV."""

import random
import struct
from collections.abc import Sequence
from typing import Any

import cv2
import kornia_rs  # type: ignore[import-not-found]
import numpy as np

from benchmarks.contenders.crops import random_box
from benchmarks.contenders.work import SIDE

_SIZE_OFFSET = 16  # of the width and height, in a PNG's first chunk


def png_batch(pngs: Sequence[bytes | memoryview], *, channels: int, letterbox: bool) -> Any:
    """Each PNG's random crop, or all of it between black bars, flipped half of the time."""
    batch = (np.zeros if letterbox else np.empty)((len(pngs), SIDE, SIDE, channels), np.uint8)
    mode = "mono" if channels == 1 else "rgb"
    for data, image in zip(pngs, batch, strict=True):
        width, height = struct.unpack_from(">II", data, _SIZE_OFFSET)
        pixels = np.asarray(kornia_rs.io.decode_image_png_u8(bytes(data), (height, width), mode))
        if letterbox:
            top, left, tall, wide = _letterbox(height, width)
            target = image[top : top + tall, left : left + wide]
        else:
            top, left, tall, wide = random_box(height, width)
            pixels, target = pixels[top : top + tall, left : left + wide], image
        cv2.resize(pixels, target.shape[1::-1], dst=target, interpolation=cv2.INTER_LINEAR)
        if random.random() < 0.5:
            cv2.flip(target, 1, dst=target)
    return batch


def _letterbox(height: int, width: int) -> tuple[int, int, int, int]:
    """Top, left, height and width of the image between its bars."""
    tall, wide = (max(1, round(side * SIDE / max(height, width))) for side in (height, width))
    return (SIDE - tall) // 2, (SIDE - wide) // 2, tall, wide
