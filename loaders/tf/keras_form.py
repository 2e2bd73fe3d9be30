"""From a batch to the tuple that Keras takes."""

from importlib.metadata import version
from typing import Any

import tensorflow as tf

from shardkit.errors import UsageError

from ..order.schedule import Schedule
from .feed import Map


def keras_form(schedule: Schedule, map: Map | None) -> Map:
    """A function that gives (inputs, targets), and in evaluation also a weight for each row.

    Keras divides the weighted losses by the number of rows, padding included. So padding weighs
    nothing, and each record as much more as makes up for it: with 7 records in 8 rows, 8/7.
    """
    if map is not None and not callable(map):
        raise UsageError(f"map is {map!r}; give a function of a batch.")
    scale = schedule.steps_per_epoch * schedule.global_batch_size / schedule.records

    def form(batch: dict[str, Any]) -> tuple[Any, ...]:
        weights = tf.cast(batch["mask"], tf.float32) * scale
        parts = map(batch) if map else (batch["image"], batch["label"])
        if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
            raise UsageError(
                f"map returned a {type(parts).__name__}; for Keras it must return "
                "(inputs, targets) or (inputs, targets, weights)."
            )
        if schedule.sampler:  # no padding, and fit(class_weight=) refuses data that has weights
            return tuple(parts)
        if len(parts) == 3:
            weights = tf.nest.map_structure(lambda own: _by_row(own, weights), parts[2])
        return parts[0], parts[1], weights

    return form


def keras_takes_distributed_datasets() -> bool:
    """Before 3.9, Keras refuses what `distribute_datasets_from_function` makes."""
    return tuple(int(part) for part in version("keras").split(".")[:2]) >= (3, 9)


def _by_row(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """`values` of any rank, each row times its weight."""
    return tf.transpose(tf.transpose(tf.cast(values, tf.float32)) * weights)
