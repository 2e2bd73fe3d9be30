"""Sending batches to the devices while the trainer works on earlier ones."""

import atexit
import contextlib
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TypeVar

from shardkit.support.threads import Workers, clear_up

from ..buffers import Batch
from ..counters import Counters
from .batch_stream import BatchStream, Close, in_this_process_only

Array = TypeVar("Array")

_AHEAD = 2  # batches on the devices, besides the trainer's


def sent_ahead(
    streams: Sequence[BatchStream],
    put: Callable[[Sequence[Batch]], dict[str, Array]],
    counters: Counters,
) -> Generator[dict[str, Array], None, None]:
    """The streams' batches, which a thread of its own sends to the devices.

    Args:
        put: Given a batch of each stream, returns one on the devices once it has arrived there.
    """
    sender = Workers(1, "shardkit-send")

    def send() -> dict[str, Array] | None:
        parts = [part for stream in streams if (part := next(stream, None))]
        if len(parts) < len(streams):
            return None
        with counters.timing("transfer"):
            return put(parts)

    def stop() -> None:
        sender.stop()
        for stream in streams:
            stream.close()
        sender.join()

    with stopping(stop), contextlib.suppress(CancelledError):
        pending = deque(sender.submit(send) for _ in range(_AHEAD))
        while batch := pending.popleft().result():
            pending.append(sender.submit(send))
            yield batch
            del batch


@contextlib.contextmanager
def stopping(stop_threads: Close) -> Iterator[None]:
    """Stop the threads that send batches when the block ends, or at exit if that comes first."""
    stop = in_this_process_only(stop_threads)

    def stop_now() -> None:
        stop()
        atexit.unregister(stop)

    # A thread that is in the middle of a transfer when the interpreter ends aborts the process.
    atexit.register(stop)
    is_finalizing = sys.is_finalizing  # at exit, this module's globals may already be gone
    try:
        yield
    finally:
        if not is_finalizing():
            clear_up(stop_now)
