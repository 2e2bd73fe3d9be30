"""What a decoding process and its parent agree on."""

import math
import mmap
from dataclasses import dataclass

import numpy as np

from shardkit.images.stored import Pixels

from ..options import Options


@dataclass(frozen=True, kw_only=True)
class Part:
    """Share `number` of `count` of the batches that one replica gets from `step` on."""

    uri: str
    fingerprint: str
    split: str
    options: Options
    step: int
    number: int
    count: int
    rank: int
    world_size: int
    local_replicas: int


def map_batch(descriptor: int, offset: int, shape: tuple[int, ...]) -> Pixels:
    """A batch's images in the shared file."""
    memory = mmap.mmap(descriptor, math.prod(shape), offset=offset)
    return np.frombuffer(memory, np.uint8).reshape(shape)
