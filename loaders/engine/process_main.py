"""One decoding process: it makes its share of each batch's rows until its parent goes away."""

import contextlib
import functools
import signal
import sys
from multiprocessing.connection import Connection

from shardkit.errors import CorruptDatasetError
from shardkit.support.subprocesses import sendable

from .process_part import Part, map_batch
from .read_plan import plan_reading
from .runtime import Runtime


def _serve(part: Part, link: Connection, descriptor: int) -> None:
    """Answer each offset with the batch's other keys and the monitor's news."""
    rank, world_size = part.rank * part.count + part.number, part.world_size * part.count
    plan = plan_reading(part.uri, part.split, part.options, rank=rank, world_size=world_size)
    runtime = Runtime(plan, local_replicas=part.local_replicas * part.count)
    if plan.dataset.manifest.fingerprint != part.fingerprint:
        raise CorruptDatasetError(f"{part.uri} was replaced while in use. Open a new loader.")
    shape = (part.count, *plan.spec["image"].shape)
    shares = functools.cache(lambda offset: map_batch(descriptor, offset, shape))
    with runtime.stream(part.step) as stream:
        for batch in stream:
            shares(link.recv())[part.number] = batch.pop("image")
            link.send((batch, runtime.monitor.hand_over()))
    link.send(StopIteration())


def _main(link: Connection, descriptor: int) -> None:
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has gone
        try:
            _serve(link.recv(), link, descriptor)
        except Exception as error:
            link.send(sendable(error))
        while True:  # ending with requests unread would reset the link, and lose the last answer
            link.recv()


if __name__ == "__main__":
    # A shutdown signals every process, and the trainer needs batches until it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _main(Connection(int(sys.argv[1])), int(sys.argv[2]))
