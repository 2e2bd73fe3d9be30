"""The only module that uses names which torch_xla does not promise to keep."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from shardkit.support.internals import Internals

TORCH_XLA = Internals("torch-xla", tested="2.9", supported=("2.9", "2.10"))

Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]


class TransferThreads:
    """Those behind an `MpDeviceLoader` that is being iterated."""

    def __init__(self, loader: Any, *, around_send: Wrap, around_wait: Wrap) -> None:
        with TORCH_XLA.in_use():
            self._threads = threads = loader._parallel_loader
            threads.send_cpu_data_to_device = around_send(threads.send_cpu_data_to_device)
            threads.next_item = around_wait(threads.next_item)

    def close(self) -> None:
        """End them, and wait for that."""
        self._threads.close()
        # The wrappers form cycles, in which queued batches would keep their device memory.
        for name in ("send_cpu_data_to_device", "next_item"):
            vars(self._threads).pop(name, None)


def correct_sharding(spec: Any, mesh: Any, partition: Sequence[object]) -> None:
    """`ShardingSpec` takes a vector on a mesh of two axes for a matrix, and the transfer fails.

    This is how `mark_sharding` works the same fields out.
    """
    names = ("_tile_assignment", "_group_assignment", "_replication_groups", "_sharding_type")
    with TORCH_XLA.in_use():
        for name, value in zip(names, mesh._get_op_sharding_args(partition), strict=True):
            getattr(spec, name)  # setting a name that has gone would do nothing
            setattr(spec, name, value)


def tpu_chips_on_this_host() -> int:
    with TORCH_XLA.in_use():
        from torch_xla._internal import tpu

        return int(tpu.num_available_chips())


def has_other_users(tensor: torch.Tensor) -> bool:
    """Whether anything but this Python object holds the tensor."""
    with TORCH_XLA.in_use():
        return bool(tensor._use_count() > 1)  # type: ignore[attr-defined]


def torch_library_path() -> str:
    return str(torch._C.__file__)
