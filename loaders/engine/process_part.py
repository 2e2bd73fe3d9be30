"""One decoding process: it makes its share of each batch's rows until its parent goes away."""

import contextlib
import functools
import math
import mmap
import pickle
import sys
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np

from shardkit.errors import CorruptDatasetError, ShardkitError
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


def _serve(part: Part, link: Connection, descriptor: int) -> None:
    """Answer each offset with the batch's other keys and the monitor's news."""
    from .runtime import Engine

    engine = Engine(
        part.uri,
        part.split,
        part.options,
        rank=part.rank * part.count + part.number,
        world_size=part.world_size * part.count,
        local_replicas=part.local_replicas * part.count,
    )
    if engine.dataset.manifest.fingerprint != part.fingerprint:
        raise CorruptDatasetError(f"{part.uri} was replaced while in use. Open a new loader.")
    shape = (part.count, *engine.spec["image"].shape)
    shares = functools.cache(lambda offset: map_batch(descriptor, offset, shape))
    with engine.stream(part.step) as stream:
        for batch in stream:
            shares(link.recv())[part.number] = batch.pop("image")
            link.send((batch, engine.monitor.hand_over()))
    link.send(StopIteration())


def _sendable(error: Exception) -> Exception:
    """The error itself if it survives pickling, with the traceback that pickling drops."""
    story = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    if not isinstance(error, ShardkitError):
        error.add_note(f"In a decoding process:\n{story}")
    return error


def _main(link: Connection, descriptor: int) -> None:
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        try:
            _serve(link.recv(), link, descriptor)
        except Exception as error:
            link.send(_sendable(error))
        while True:  # ending with requests unread would reset the link, and lose the last answer
            link.recv()


if __name__ == "__main__":
    _main(Connection(int(sys.argv[1])), int(sys.argv[2]))
