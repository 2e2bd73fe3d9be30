"""The random resized crop for peers that leave decoding to their user: libjpeg-turbo and OpenCV."""

import math
import random
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import simplejpeg

from benchmarks.contenders.work import CROP_TRIES, RATIO, SCALE, SIDE

_LOG_RATIO = math.log(RATIO[0]), math.log(RATIO[1])

cv2.setNumThreads(1)  # the loader's workers fill the cores already


def random_box(height: int, width: int) -> tuple[int, int, int, int]:
    """Top, left, height and width, distributed as in torchvision's `RandomResizedCrop`."""
    for _ in range(CROP_TRIES):
        area = height * width * random.uniform(*SCALE)
        aspect = math.exp(random.uniform(*_LOG_RATIO))
        tall, wide = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < tall <= height and 0 < wide <= width:
            return random.randint(0, height - tall), random.randint(0, width - wide), tall, wide
    tall, wide = min(height, round(width / RATIO[0])), min(width, round(height * RATIO[1]))
    return (height - tall) // 2, (width - wide) // 2, tall, wide


def augmented_batch(jpegs: Sequence[bytes | memoryview]) -> Any:
    """Each JPEG's crop, flipped half of the time. Resizing into the batch saves stacking it."""
    batch = np.empty((len(jpegs), SIDE, SIDE, 3), np.uint8)
    for data, image in zip(jpegs, batch, strict=True):
        cv2.resize(_decode_crop(data), (SIDE, SIDE), dst=image, interpolation=cv2.INTER_LINEAR)
        if random.random() < 0.5:
            cv2.flip(image, 1, dst=image)
    return batch


def _decode_crop(data: bytes | memoryview) -> Any:
    height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    top, left, tall, wide = random_box(height, width)
    # The decoder shrinks as far as the crop allows, by the factors for which it has SIMD code.
    shrink = next((factor for factor in (8, 4, 2) if min(tall, wide) >= factor * SIDE), 1)
    pixels = simplejpeg.decode_jpeg(
        data,
        fastdct=True,
        fastupsample=True,
        min_height=-(-height // shrink),
        min_width=-(-width // shrink),
    )
    return pixels[top // shrink : (top + tall) // shrink, left // shrink : (left + wide) // shrink]
