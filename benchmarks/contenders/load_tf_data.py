"""tf.data, tuned: parsing in batches, fused crop and decode, the fast DCT, any order, uint8."""

import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from PIL import Image

from benchmarks.contenders.work import BATCH, CROP_TRIES, RATIO, SCALE, SHARDS, SIDE, labelled

_FEATURES = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
    "shape": tf.io.FixedLenFeature([2], tf.int64),
}


def prepare(photos: str, folder: str, recipe: str | None = None) -> None:
    with contextlib.ExitStack() as stack:
        paths = [f"{folder}/{shard}.tfrecord" for shard in range(SHARDS)]
        writers = [stack.enter_context(tf.io.TFRecordWriter(path)) for path in paths]
        for number, (path, label) in enumerate(labelled(photos)):
            data = Path(path).read_bytes()
            example = tf.train.Example()
            features = example.features.feature
            features["image"].bytes_list.value.append(data)
            features["label"].int64_list.value.append(label)
            with Image.open(path) as image:
                features["shape"].int64_list.value.extend((image.height, image.width))
            if recipe == "masks":
                features["mask"].bytes_list.value.append(
                    Path(path).with_suffix(".png").read_bytes()
                )
            writers[number % SHARDS].write(example.SerializeToString())


def batches(
    folder: str, *, threads: int | None, recipe: str | None = None, png_channels: int = 0
) -> Iterator[Any]:
    """With `threads` None, AUTOTUNE chooses."""
    decode = functools.partial(_decode_png, png_channels, recipe) if png_channels else _decode
    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = threads or 0
    dataset = (
        tf.data.Dataset.list_files(f"{folder}/*.tfrecord")
        .repeat()
        .interleave(tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(8 * BATCH)
        .batch(BATCH, drop_remainder=True)
        .map(
            lambda records: _parse(records, recipe),
            num_parallel_calls=tf.data.AUTOTUNE,
        )
        .unbatch()
        .map(decode, num_parallel_calls=4 * threads if threads else tf.data.AUTOTUNE)
        .batch(BATCH, drop_remainder=True)
        .prefetch(tf.data.AUTOTUNE)
        .with_options(options)
    )
    return (pixels for pixels, _ in dataset)


def _parse(records: Any, recipe: str | None) -> tuple[Any, ...]:
    has_masks = recipe == "masks"
    features = tf.io.parse_example(
        records, _FEATURES | ({"mask": _FEATURES["image"]} if has_masks else {})
    )
    shape = tf.cast(features["shape"], tf.float32)
    window = tf.cast((_letterboxes if recipe == "letterbox" else _crops)(shape), tf.int32)
    row = features["image"], window, tf.random.uniform([BATCH]) < 0.5, features["label"]
    return (*row, features["mask"]) if has_masks else row


def _letterboxes(shape: Any) -> Any:
    """Top, left, height and width of each image between its bars."""
    size = tf.maximum(tf.round(shape * SIDE / tf.reduce_max(shape, 1, keepdims=True)), 1)
    return tf.concat([(SIDE - size) // 2, size], axis=1)


def _crops(shape: Any) -> Any:
    """Crops are drawn here since `sample_distorted_bounding_box` has a distribution of its own."""
    area = tf.reduce_prod(shape, 1, keepdims=True) * tf.random.uniform([BATCH, CROP_TRIES], *SCALE)
    aspect = tf.exp(tf.random.uniform([BATCH, CROP_TRIES], *map(math.log, RATIO)))
    tries = tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect], axis=2)))
    fits = tf.cast(tf.reduce_all(tries <= shape[:, None], axis=2), tf.int32)
    first = tf.argmax(fits * tf.range(CROP_TRIES, 0, -1), axis=1)
    size = tf.minimum(tf.gather(tries, first, batch_dims=1), shape)
    corner = tf.minimum(tf.random.uniform([BATCH, 2]) * (shape - size + 1), shape - size)
    return tf.concat([corner, size], axis=1)


def _decode_png(
    channels: int, recipe: str | None, data: Any, window: Any, flip: Any, label: Any
) -> tuple[Any, Any]:
    pixels = tf.io.decode_png(data, channels)
    corner, size = window[:2], window[2:]
    if recipe == "letterbox":
        bars = tf.pad(tf.stack([corner, SIDE - corner - size], axis=1), [[0, 1], [0, 0]])
        image = tf.pad(tf.cast(tf.image.resize(pixels, size), tf.uint8), bars)
    else:
        crop = tf.slice(pixels, tf.concat([corner, [0]], 0), tf.concat([size, [channels]], 0))
        image = tf.cast(tf.image.resize(crop, [SIDE, SIDE]), tf.uint8)
    return tf.cond(flip, lambda: tf.reverse(image, [1]), lambda: image), label


def _decode(data: Any, window: Any, flip: Any, label: Any, mask: Any = None) -> tuple[Any, Any]:
    crop = tf.io.decode_and_crop_jpeg(
        data, window, channels=3, dct_method="INTEGER_FAST", fancy_upscaling=False
    )
    image = tf.cast(tf.image.resize(crop, [SIDE, SIDE]), tf.uint8)
    if mask is None:
        return tf.cond(flip, lambda: tf.reverse(image, [1]), lambda: image), label
    mask = tf.slice(tf.io.decode_png(mask, 1)[..., 0], window[:2], window[2:])
    mask = tf.image.resize(mask[..., None], [SIDE, SIDE], "nearest")[..., 0]
    mirrored = tf.cond(
        flip, lambda: (tf.reverse(image, [1]), tf.reverse(mask, [1])), lambda: (image, mask)
    )
    return mirrored, label
