"""Which parts of a batch a host reads, when its devices' rows are not one run. Pure."""

import math
from collections.abc import Collection
from typing import NamedTuple

from shardkit.errors import UsageError


class Shares(NamedTuple):
    """A host reads what these `ranks` of `world_size` replicas would."""

    ranks: tuple[int, ...]
    world_size: int


def shares_of(blocks: Collection[int], count: int) -> Shares:
    """As few equal shares of a batch as hold just these of its `count` blocks.

    >>> shares_of([4, 5, 6, 7], 8), shares_of([0, 1, 4, 5], 8)
    (Shares(ranks=(1,), world_size=2), Shares(ranks=(0, 2), world_size=4))
    """
    own = set(blocks)
    edges = [n for n in range(1, count) if (n in own) != (n - 1 in own)]
    size = math.gcd(count, *edges)
    return Shares(tuple(sorted({block // size for block in own})), count // size)


def rows_per_block(batch_size: int, ways: int) -> int:
    """Of a global batch that a mesh splits so many ways."""
    if batch_size % ways:
        raise UsageError(
            f"global_batch_size is {batch_size:,}, which the mesh cannot split {ways} ways. "
            f"Use a multiple of {ways}, such as {-(-batch_size // ways) * ways:,}."
        )
    return batch_size // ways
