"""Which records an input pipeline of the pure-graph mode reads, and in what order.

The graph holds a few numbers for each shard and none for each record, so it stays small enough to
send to other hosts. Elements are (position in the split, serialised record).
"""

from functools import partial

import numpy as np
import tensorflow as tf

from shardkit.format import example
from shardkit.format.fields.base import META
from shardkit.settings import FOLD_COLUMN
from shardkit.support import hashing

from ..engine.read_plan import ReadPlan

_OPEN_SHARDS = 16


class Records:
    """One pipeline's reading of a split. A record that could not be read comes as an empty one."""

    def __init__(self, plan: ReadPlan) -> None:
        self._plan = plan
        stored = np.array([shard.records for shard in plan.catalog.shards], np.int64)
        chosen = stored
        if plan.selection is not None:
            chosen = np.bincount(plan.catalog.shard[plan.selection], minlength=len(stored))
        self._uris = tf.constant(plan.split.shard_uris)
        self._ends = tf.constant(np.cumsum(stored))
        self._stored = tf.constant(stored)
        firsts = np.minimum(np.cumsum(stored) - stored, len(plan.split) - 1)
        ids = plan.split.table(["id"])["id"]
        self._first_ids = tf.constant([ids[first].as_py() for first in firsts.tolist()])
        self._first_labels = tf.constant(plan.catalog.label[firsts], tf.int64)
        self._chosen = tf.constant(chosen, tf.int64)

    def in_order(self) -> tf.data.Dataset:
        """Every record, whichever pipeline this is."""
        shards = tf.data.Dataset.range(len(self._plan.catalog.shards))
        return shards.flat_map(lambda shard: self._read(shard).take(self._chosen[shard]))

    def of_epoch(self, epoch: tf.Tensor) -> tf.data.Dataset:
        """This pipeline's records in a training epoch: as many as any other's, and none of theirs.

        All put the shards in the same random ring and cut equal runs from it, beginning anywhere.
        That works with any number of shards. With three of them and two pipelines:

            ring    [a a a a a][c c c c c][b b b b b]
            runs     1 1 . 0 0  0 0 0 0 0  1 1 1 1 1        "." is left over
        """
        plan, records = self._plan, self._plan.schedule.records
        share = plan.steps_per_epoch * plan.local_batch_size
        keys = tf.random.stateless_uniform(self._chosen.shape, self.seed("shards", epoch))
        ring = tf.tile(tf.cast(tf.argsort(keys, stable=True), tf.int64), [2])
        shift = tf.random.stateless_uniform((), self.seed("shift", epoch), 0, records, tf.int64)
        counts = tf.gather(self._chosen, ring)
        first = (shift + plan.rank * share) % records - tf.cumsum(counts, exclusive=True)
        start, stop = (tf.clip_by_value(edge, 0, counts) for edge in (first, first + share))
        runs = tuple(part[start < stop] for part in (ring, start, stop))
        return tf.data.Dataset.from_tensor_slices(runs).interleave(
            lambda shard, start, stop: self._read(shard).take(stop).skip(start),
            cycle_length=_OPEN_SHARDS,
            num_parallel_calls=tf.data.AUTOTUNE,
            deterministic=True,
        )

    def seed(self, use: str, counter: tf.Tensor) -> tf.Tensor:
        """For stateless operations, which `tf.random.set_seed` does not affect."""
        key = hashing.stream(self._plan.options.seed, "native", use) >> 1
        return tf.stack([tf.constant(key, tf.int64), counter])

    def check(self, index: tf.Tensor, records: tf.Tensor) -> tf.Operation:
        """Fail, naming the shard, if any of a batch of records could not be read."""
        lengths = tf.strings.length(records)
        worst = tf.argmin(lengths)
        uri = self._uris[tf.searchsorted(self._ends, index[worst][None], side="right")[0]]
        fault = (
            " is missing, damaged, unreadable or not the one in the index. "
            "`shardkit verify` lists every damaged shard."
        )
        return tf.debugging.Assert(lengths[worst] > 0, [tf.strings.join(["Shard ", uri, fault])])

    def _is_meant(
        self, shard: tf.Tensor, first: tf.Tensor, index: tf.Tensor, record: tf.Tensor
    ) -> tf.Tensor:
        """The graph has room to know a shard only by the id and label of its first record."""
        has_label = "label" in self._plan.keys.usual

        def compare() -> tf.Tensor:
            kinds = {example.ID: tf.string} | ({example.LABEL: tf.int64} if has_label else {})
            features = {key: tf.io.FixedLenFeature((), kind) for key, kind in kinds.items()}
            found = tf.io.parse_single_example(record, features)
            same_id = found[example.ID] == self._first_ids[shard]
            return (
                same_id & (found[example.LABEL] == self._first_labels[shard])
                if has_label
                else same_id
            )

        return tf.cond(index == first, compare, lambda: tf.constant(True))

    def _read(self, shard: tf.Tensor) -> tf.data.Dataset:
        """A shard's chosen records, followed by empty ones without end."""
        first, end = self._ends[shard] - self._stored[shard], self._ends[shard]
        # TensorFlow's errors do not name the file, and it takes one that was cut between records
        # for whole. So any fault just ends the file early, and `check` finds the gap. The zip also
        # bounds the tries at a missing file, which ignore_errors would repeat for ever.
        stored = tf.data.TFRecordDataset(self._uris[shard])
        records = tf.data.Dataset.zip((tf.data.Dataset.range(first, end), stored))
        records = records.ignore_errors(log_warning=True)
        records = records.take_while(partial(self._is_meant, shard, first))
        if folds := self._plan.options.folds:
            feature = {META + FOLD_COLUMN: tf.io.FixedLenFeature((), tf.int64, -1)}
            records = records.filter(
                lambda _, record: tf.reduce_any(
                    tf.io.parse_single_example(record, feature)[META + FOLD_COLUMN] == folds
                )
            )
        return records.concatenate(tf.data.Dataset.from_tensors((first, "")).repeat())
