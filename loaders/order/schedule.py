"""Which record each row of each step holds: a pure function, in which replicas play no part.

Checkpoints depend on every number here. A change to the order needs a new `state.FORMAT`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import UsageError
from shardkit.support import hashing
from shardkit.support.arrays import Integers

from ..values import require_int

ROUND_STEPS = 8
_BLOCK_BYTES = 2_000_000
_FEWEST_BLOCKS = 64


class Sampler(Protocol):
    """An epoch as a sequence of as many draws as there are records."""

    def draw(self, epoch: int, places: Integers) -> Integers:
        """The records at these places of the sequence."""


@dataclass(frozen=True, kw_only=True)
class BlockShuffle:
    """Every record once: blocks of neighbours in a random order, cut elsewhere each epoch."""

    records: int
    block_records: int
    seed: int

    def draw(self, epoch: int, places: Integers) -> Integers:
        blocks = self.records // self.block_records
        order = shuffled(hashing.stream(self.seed, "blocks", epoch), blocks)
        block, within = np.divmod(places, self.block_records)
        # The few records after the last whole block stay last; the shift changes which they are.
        block = np.where(block < blocks, order[np.minimum(block, blocks - 1)], block)
        shift = hashing.stream(self.seed, "shift", epoch) % self.records
        return (block.astype(np.int64) * self.block_records + within + shift) % self.records


def block_records(*, records: int, stored_bytes: int, global_batch_size: int) -> int:
    """Records in a block: enough for a cheap request, too few to fill a batch or a small split.

    >>> block_records(records=10**6, stored_bytes=31 * 10**9, global_batch_size=1024)
    64
    """
    by_size = _BLOCK_BYTES * records // max(1, stored_bytes)
    return max(1, min(by_size, global_batch_size // 4, records // _FEWEST_BLOCKS))


@lru_cache(maxsize=3)
def shuffled(key: int, count: int) -> NDArray[np.int32]:
    """`hashing.permutation`, kept for the rounds and replicas that ask again."""
    return hashing.permutation(key, count).astype(np.int32)


class Round(NamedTuple):
    """A replica's share of one or more rounds of steps. The arrays are [step, row].

    Attributes:
        epoch: The epoch that all of the steps lie in.
        records: What each row holds.
        positions: Where each row comes in the epoch, counting through the global batches.
        real: False for padding.
        round_of_step: The number in the epoch of each step's round.
        left_over: In an epoch's last round, this replica's share of the records that no step holds.
    """

    epoch: int
    records: Integers
    positions: Integers
    real: NDArray[np.bool_]
    round_of_step: Integers
    left_over: Integers


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The global batches of a run: in training with a `sampler`, in evaluation without.

    A training round takes the sampler's next draws. Each row owns consecutive ones, shuffled over
    the round's steps, so any run of rows reads one run of draws. With rounds of three steps:

        draws    a b c  d e f  g h i  j k l
        step 0     b      f      g      l
        step 1     c      d      i      j
        step 2     a      e      h      k
                 replica 0     replica 1
    """

    records: int
    global_batch_size: int
    seed: int = 0
    sampler: Sampler | None = None

    @property
    def steps_per_epoch(self) -> int:
        """Training leaves out a last short batch; evaluation pads it."""
        if self.sampler:
            return self.records // self.global_batch_size
        return -(-self.records // self.global_batch_size)

    def rounds(
        self, step: int = 0, *, rank: int = 0, world_size: int = 1, most_at_once: int = 1
    ) -> Iterator[Round]:
        """A replica's rounds from `step` on: without end in training, to the end in evaluation.

        The first comes alone, and later ones of the same epoch up to `most_at_once` together.
        """
        size = local_batch_size(self.global_batch_size, rank=rank, world_size=world_size)
        rows, count = np.arange(rank * size, (rank + 1) * size), 1
        while self.sampler or step < self.steps_per_epoch:
            share = self._rounds(step, count, rows)
            yield share
            step += len(share.records)
            count = min(2 * count, most_at_once)

    def _rounds(self, step: int, count: int, rows: Integers) -> Round:
        batch = self.global_batch_size
        epoch, step = divmod(step, self.steps_per_epoch)
        first = step - step % ROUND_STEPS
        end = min(first + count * ROUND_STEPS, self.steps_per_epoch)
        steps = np.arange(first, end)
        positions = steps[:, None] * batch + rows
        left_over = rows[:0]
        if self.sampler:
            keys = hashing.mix(hashing.stream(self.seed, "turns", epoch), positions)
            places = []
            for start in range(first, end, ROUND_STEPS):
                turns = np.argsort(keys[start - first :][:ROUND_STEPS], axis=0)
                places.append(start * batch + rows * len(turns) + turns)
            records = self.sampler.draw(epoch, np.concatenate(places))
            if end == self.steps_per_epoch:
                unused = end * batch + rows
                left_over = self.sampler.draw(epoch, unused[unused < self.records])
        else:
            records = np.minimum(positions, self.records - 1)
        records, positions, steps = (part[step - first :] for part in (records, positions, steps))
        real = positions < self.records
        return Round(epoch, records, positions, real, steps // ROUND_STEPS, left_over)


def local_batch_size(global_batch_size: int, *, rank: int, world_size: int) -> int:
    """Rows that each replica holds."""
    require_int("rank", rank, 0, require_int("world_size", world_size, 1) - 1)
    size, extra = divmod(global_batch_size, world_size)
    if extra:
        nearest = " or ".join(str(rows * world_size) for rows in (size, size + 1) if rows)
        raise UsageError(
            f"global_batch_size is {global_batch_size}, which does not divide between "
            f"{world_size} replicas. Use a multiple of {world_size}, such as {nearest}."
        )
    return size
