"""torch_xla's MpDeviceLoader, made to pass errors on, to end its threads and to be timed."""

import ctypes
import queue
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import torch
from torch_xla.distributed.parallel_loader import MpDeviceLoader

from .. import clock
from ..buffers import Batch
from ..engine.batch_stream import BatchStream
from ..engine.sending import stopping
from ..pytorch.tensors import TorchBatch, to_xla_tensors
from .internals import TransferThreads, torch_library_path
from .zero_copy import can_share_memory, sharing_images

Join = Callable[[Sequence[Batch]], Batch]
Report = Callable[[float], None]

# The stream has prefetched already. MpDeviceLoader's defaults would hold 33 batches more, and
# send none to the device until it had 8.
_QUEUES = {"loader_prefetch_size": 1, "device_prefetch_size": 1}
_DECODERS_PER_COPIER = 3  # copying an image takes about a third as long as decoding it


def on_device(
    streams: Sequence[BatchStream],
    join: Join,
    device: torch.device,
    sharding: object,
    *,
    workers: int,
    sent: Report,
    waited: Report,
) -> Generator[TorchBatch, None, None]:
    """The streams' batches, on the device. Asking for one launches the step that was traced.

    Args:
        join: Joins a batch from each stream into one.
        sharding: MpDeviceLoader's `input_sharding`.
        workers: How many threads decode the stream's images.
        sent: Called with the seconds that it took to hand each batch to the device.
        waited: Called with the seconds spent waiting for each batch, apart from launching the step.
    """
    # MpDeviceLoader ends the epoch quietly when its source raises, so errors are passed here.
    errors: list[BaseException] = []
    # Its threads get no batch until `stop` can reach them. If a KeyboardInterrupt comes first, they
    # find the streams closed, and end by themselves.
    ready: queue.SimpleQueue[None] = queue.SimpleQueue()
    loader = MpDeviceLoader(
        _tensors(streams, join, errors, ready.get), device, input_sharding=sharding, **_QUEUES
    )
    threads: TransferThreads | None = None

    def around_send(send: Callable[..., Any]) -> Callable[..., Any]:
        send = _on_few_threads(send, -(-workers // _DECODERS_PER_COPIER))
        return _timed(sharing_images(send) if can_share_memory() else send, sent)

    def stop() -> None:
        for stream in streams:
            stream.close()
        ready.put(None)
        if threads:
            threads.close()

    with stopping(stop):
        batches = iter(loader)
        threads = TransferThreads(
            loader, around_send=around_send, around_wait=lambda wait: _timed(wait, waited)
        )
        ready.put(None)
        yield from batches
        if errors:
            raise errors.pop()


def _tensors(
    streams: Sequence[BatchStream],
    join: Join,
    errors: list[BaseException],
    wait: Callable[[], None],
) -> Iterator[TorchBatch]:
    wait()
    try:
        yield from map(to_xla_tensors, map(join, zip(*streams, strict=False)))
    except GeneratorExit:  # if stored, it would keep the abandoned loop and its loader alive
        raise
    except BaseException as error:
        errors.append(error)


def _on_few_threads(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """Wrap a function so that torch runs it on at most `count` threads.

    Otherwise torch copies a batch on every CPU, and its threads then spin while the decoders need
    them. OpenMP's limit holds for the calling thread alone, unlike `torch.set_num_threads`.
    """
    limit = getattr(ctypes.CDLL(torch_library_path()), "omp_set_num_threads", None)

    def limited(*arguments: Any) -> Any:
        if limit and torch.get_num_threads() > count:
            limit(count)
        return function(*arguments)

    return limited


def _timed(function: Callable[..., Any], report: Report) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        began = clock.now()
        result = function(*arguments)
        report(clock.now() - began)
        return result

    return timed
