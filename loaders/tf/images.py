"""Cropping and decoding with TensorFlow's own operations, for the pure-graph mode."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..decoding.crops import Cropping
from ..engine.read_plan import ReadPlan

_TRIES = 10  # at a random crop that fits
_BILINEAR_LIMIT = 2  # shrinking by more than this, plain bilinear resizing skips pixels
_SHRINKS = (1, 2, 4, 8)  # that a JPEG decoder can do on the way


class Job(NamedTuple):
    """An image to decode. A box is top, left, height and width; `size` is the stored image's."""

    encoded: tf.Tensor
    size: tf.Tensor
    source: tf.Tensor
    target: tf.Tensor
    flip: tf.Tensor


def plan_jobs(cropping: Cropping, encoded: tf.Tensor, size: tf.Tensor, seed: tf.Tensor) -> Job:
    """The crops of many images at once, which costs far less than a few operations for each.

    They follow `Cropping.place`: the same boxes, or random ones with the same distribution.
    """
    stored = tf.cast(size, tf.float64)
    wanted = tf.broadcast_to(tf.constant(cropping.size, tf.float64), tf.shape(stored))
    uniform = tf.random.stateless_uniform((2 * _TRIES + 3, len(stored)), seed, dtype=tf.float64)
    source, target = _centered(stored, stored), _centered(wanted, wanted)
    if cropping.kind == "random":
        source = _random(cropping, stored, uniform[1:])
    elif cropping.kind == "center":
        zoom = tf.reduce_min(stored / wanted, 1, keepdims=True) * cropping.center_fraction
        source = _centered(wanted * zoom, stored)
    elif cropping.kind == "letterbox":
        target = _centered(stored * tf.reduce_min(wanted / stored, 1, keepdims=True), wanted)
    size, source, target = (tf.cast(part, tf.int32) for part in (size, source, target))
    return Job(encoded, size, source, target, (uniform[0] < 0.5) & cropping.flip)


def _random(cropping: Cropping, stored: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    for_area, for_aspect, for_corner = tf.split(uniform, [_TRIES, _TRIES, 2])
    height, width = stored[:, 0], stored[:, 1]
    least, most = cropping.scale
    narrowest, widest = (ratio * cropping.size[1] / cropping.size[0] for ratio in cropping.ratio)
    area = height * width * (least + (most - least) * for_area)
    aspect = narrowest * (widest / narrowest) ** for_aspect
    tries = _pixels(tf.sqrt(tf.stack([area / aspect, area * aspect], -1)))
    # A last try that always fits: the largest box of the nearest allowed shape.
    nearest = tf.clip_by_value(width / height, narrowest, widest)
    largest = tf.minimum(stored, _pixels(tf.stack([width / nearest, height * nearest], -1)))
    tries = tf.transpose(tf.concat([tries, largest[None]], 0), (1, 0, 2))
    fits = tf.reduce_all(tries <= stored[:, None], -1)
    first = tf.reduce_min(tf.where(fits, tf.range(_TRIES + 1), _TRIES), 1)
    sides = tf.gather(tries, first, batch_dims=1)
    return tf.concat([tf.floor(tf.transpose(for_corner) * (stored - sides + 1)), sides], 1)


def _centered(sides: tf.Tensor, within: tf.Tensor) -> tf.Tensor:
    sides = _pixels(sides)
    return tf.concat([(within - sides) // 2, sides], 1)


def _pixels(length: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.round(length), 1)


def _resize_bilinear(pixels: tf.Tensor, sides: tf.Tensor) -> tf.Tensor:
    # The result is the same from uint8, but far slower: the resizer then converts four pixels for
    # each one that it writes, a channel at a time, whereas it loads floats as vectors.
    return tf.image.resize(tf.cast(pixels, tf.float32), sides)


class Decoder:
    """Turns a `Job` into a row of a batch, with only the branches that the split needs."""

    def __init__(self, plan: ReadPlan) -> None:
        self._cropping = plan.cropping
        self._encoding = plan.dataset.manifest.encoding
        self._channels = plan.dataset.manifest.channels
        # Smooth colour upsampling and rounding cost time, and are lost among augmentations.
        self._fine = not plan.options.training
        rows, columns = plan.cropping.size
        sides = plan.catalog.height / rows, plan.catalog.width / columns
        # Only these two crops can shrink an image as far as its longer side would need.
        whole = plan.cropping.kind in ("letterbox", "stretch")
        self._reduction = float((np.maximum if whole else np.minimum)(*sides).max())
        if plan.cropping.kind == "random":
            self._reduction *= max(plan.cropping.ratio[1], 1 / plan.cropping.ratio[0])

    def __call__(self, job: Job) -> tf.Tensor:
        rows, columns = self._cropping.size
        letterbox = self._cropping.kind == "letterbox"
        sides = job.target[2:] if letterbox else tf.constant([rows, columns])
        pixels = self._region(job, sides)
        bilinear = partial(_resize_bilinear, pixels, sides)
        if self._reduction > _BILINEAR_LIMIT:
            far = tf.reduce_any(tf.shape(pixels)[:2] > _BILINEAR_LIMIT * sides)
            resized = tf.cond(
                far, partial(tf.image.resize, pixels, sides, antialias=True), bilinear
            )
        else:
            resized = bilinear()
        image = tf.cast(resized + 0.5 if self._fine else resized, tf.uint8)
        if letterbox:
            image = tf.image.pad_to_bounding_box(image, job.target[0], job.target[1], rows, columns)
        if self._cropping.flip:
            image = tf.cond(job.flip, partial(tf.reverse, image, [1]), partial(tf.identity, image))
        return tf.ensure_shape(image, (rows, columns, self._channels))

    def _region(self, job: Job, sides: tf.Tensor) -> tf.Tensor:
        if self._encoding == "jpeg":
            shrinks = [shrink for shrink in _SHRINKS[1:] if shrink <= self._reduction]
            if not shrinks:
                return self._jpeg(job, 1)
            room = tf.reduce_min(job.source[2:] // sides)
            branches: list[Callable[[], Any]] = [partial(self._jpeg, job, n) for n in (1, *shrinks)]
            return tf.switch_case(tf.reduce_sum(tf.cast(room >= shrinks, tf.int32)), branches)
        if self._encoding == "png":
            pixels = tf.io.decode_png(job.encoded, self._channels)
        else:
            pixels = tf.io.decode_raw(job.encoded, tf.uint8)
            pixels = tf.reshape(pixels, (job.size[0], job.size[1], self._channels))
        top, left, height, width = tf.unstack(job.source)
        return pixels[top : top + height, left : left + width]

    def _jpeg(self, job: Job, shrink: int) -> tf.Tensor:
        window = job.source
        if shrink > 1:
            corner, sides = window[:2], window[2:]
            near, far = ((edge + shrink // 2) // shrink for edge in (corner, corner + sides))
            window = tf.concat([near, far - near], 0)
        return tf.io.decode_and_crop_jpeg(
            job.encoded,
            window,
            self._channels,
            ratio=shrink,
            dct_method="INTEGER_FAST",
            fancy_upscaling=self._fine,
        )
