"""RandAugment and erasing written straight on OpenCV."""

import math
import random
from typing import Any

import cv2
import numpy as np

from benchmarks.contenders.work import CROP_TRIES, ERASING, SIDE

# At RandAugment's default magnitude, 9 of 30.
SHEAR, SHIFT, DEGREES, CHANGE, BITS, THRESHOLD = 0.09, 30, 9.0, 0.27, 7, 179

_LEVELS = np.arange(256, dtype=np.uint8)
_SOLARIZED = np.where(_LEVELS >= THRESHOLD, 255 - _LEVELS, _LEVELS)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_KEEP = np.pad(np.ones((1, 1), np.float32), 1)
_TO_GREY = np.tile(np.array([0.299, 0.587, 0.114], np.float32), (3, 1))


def augment(image: Any) -> None:
    """In place."""
    result = image
    for _ in range(2):
        result = random.choice(_OPERATIONS)(result, random.choice((-1, 1)))
    image[:] = result
    for _ in range(CROP_TRIES if random.random() < ERASING else 0):
        area = SIDE * SIDE * random.uniform(0.02, 0.33)
        aspect = math.exp(random.uniform(math.log(0.3), math.log(3.3)))
        tall, wide = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if max(tall, wide) < SIDE:
            top, left = random.randint(0, SIDE - tall), random.randint(0, SIDE - wide)
            image[top : top + tall, left : left + wide] = 0
            return


def _warp(image: Any, *terms: float) -> Any:
    matrix = np.array(terms, np.float32).reshape(2, 3)
    return cv2.warpAffine(image, matrix, (SIDE, SIDE), flags=cv2.INTER_NEAREST)


def _rotate(image: Any, sign: int) -> Any:
    return _warp(image, *cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), sign * DEGREES, 1).flat)


def _scaled(image: Any, sign: int, base: float) -> Any:
    return cv2.addWeighted(image, 1 + sign * CHANGE, image, 0, -sign * CHANGE * base)


def _saturate(image: Any, sign: int) -> Any:
    return cv2.transform(image, (1 + sign * CHANGE) * np.eye(3) - sign * CHANGE * _TO_GREY)


def _stretch(plane: Any) -> Any:
    return cv2.normalize(plane, plane, 0, 255, cv2.NORM_MINMAX)


_OPERATIONS: list[Any] = [
    lambda image, _: image,
    lambda image, sign: _warp(image, 1, sign * SHEAR, 0, 0, 1, 0),
    lambda image, sign: _warp(image, 1, 0, 0, sign * SHEAR, 1, 0),
    lambda image, sign: _warp(image, 1, 0, sign * SHIFT, 0, 1, 0),
    lambda image, sign: _warp(image, 1, 0, 0, 0, 1, sign * SHIFT),
    _rotate,
    lambda image, sign: _scaled(image, sign, 0),
    _saturate,
    lambda image, sign: _scaled(image, sign, _TO_GREY[0] @ cv2.mean(image)[:3]),
    lambda image, sign: cv2.filter2D(image, -1, _KEEP + sign * CHANGE * (_KEEP - _SMOOTH)),
    lambda image, _: image & (256 - 2 ** (8 - BITS)),
    lambda image, _: cv2.LUT(image, _SOLARIZED),
    lambda image, _: cv2.merge([_stretch(plane) for plane in cv2.split(image)]),
    lambda image, _: cv2.merge([cv2.equalizeHist(plane) for plane in cv2.split(image)]),
]
