"""Batches as torch tensors, for CPUs, GPUs and torch.distributed."""

import time
from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import UsageError
from shardkit.support.missing import MissingModuleError, pip_install
from shardkit.support.newer_typing import Unpack

try:
    import torch
    import torch.distributed as dist
except ModuleNotFoundError as error:  # any torch will do, where XLALoader needs torch_xla's own
    raise MissingModuleError(f"{error}. Run: {pip_install('torch')}", name=error.name) from None

from ..base import Loader
from ..engine.read_plan import plan_reading
from ..engine.runtime import Runtime
from ..engine.stream import Stream
from ..mixture import Location, Splits
from ..options import LoaderOptions, Options
from ..stats.monitor import Monitor
from ..values import require_int
from . import ranks as torch_ranks
from .epochs import EpochHint
from .tensors import TorchBatch, to_array, to_tensors


class TorchLoader(Loader[TorchBatch]):
    """Yields dicts of `image` (uint8, [rows, height, width, channels]), `label`, `index`, `mask`.

    `mask` is false for padding. Segmentation masks come as `segmentation`, and boxes as `boxes`.

    It takes the place of a `DataLoader` and its sampler. Its rank comes from torch.distributed, or
    else from torchrun's RANK and WORLD_SIZE.

    Args:
        uri: The dataset's folder, or its `gs://` address; or a `Mixture`, with no `split`.
        split: Such as "train", or a list of names.
        device: Where the batches go.
        process_group: The replicas that share each batch, if not the default group.
        rank: With `world_size`, overrides what was found: 0 and 1 give this process every row.
        world_size: How many replicas there are.
        local_replicas: How many share this host's CPUs and memory. Default: as torchrun says, or
            else one for each GPU.
        options: See `LoaderOptions`.
    """

    def __init__(
        self,
        uri: Location,
        split: Splits = None,
        *,
        device: torch.device | str | int = "cpu",
        process_group: "dist.ProcessGroup | None" = None,
        rank: int | None = None,
        world_size: int | None = None,
        local_replicas: int | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        keywords: dict[str, Any] = {"device": device, "process_group": process_group}
        keywords |= {"rank": rank, "world_size": world_size, "local_replicas": local_replicas}
        self._device, self._group = _usable(device), process_group
        self._rank_was_given = rank is not None
        if (rank is None) != (world_size is None):
            raise UsageError(
                f"rank is {rank} and world_size is {world_size}; give both or neither."
            )
        if rank is None or world_size is None:
            rank, world_size = torch_ranks.in_group(process_group) or torch_ranks.in_environment()
        if local_replicas is None:
            local_replicas = torch_ranks.replicas_on_this_host(
                require_int("world_size", world_size, 1)
            )
        plan = plan_reading(uri, split, Options.of(options), rank=rank, world_size=world_size)
        super().__init__(Runtime(plan, local_replicas=local_replicas), keywords)

    @property
    def device(self) -> torch.device:
        """Where the batches are."""
        return self._device

    @property
    def sampler(self) -> EpochHint:
        """For PyTorch Lightning, which calls its `set_epoch`."""
        return EpochHint(self)

    batch_sampler = None  # Lightning reads this wherever there is a `sampler`

    def __iter__(self) -> Generator[TorchBatch, None, None]:
        own, found = self._place(), torch_ranks.in_group(self._group)
        if not self._rank_was_given and found not in (None, own):
            raise UsageError(
                f"This loader was made as rank {own[0]} of {own[1]}, which torch.distributed now "
                "contradicts. Make it after init_process_group, or pass rank= and world_size=."
            )
        return super().__iter__()

    def any_replica(self, flag: bool) -> bool:
        """Whether `flag` is true on any replica, so that all can stop at the same step.

        Every replica must ask at the same point.
        """
        flags, world_size = self._gather([bool(flag)]), self._plan.world_size
        if len(flags) < world_size:
            raise UsageError(
                f"This loader is one of {world_size}, with no process group of that size through "
                "which to ask the others. Call init_process_group first."
            )
        return bool(flags.any())

    def _place(self) -> tuple[int, int]:
        return self._plan.rank, self._plan.world_size

    def _wrap(self, stream: Stream, step: int) -> Generator[TorchBatch, None, None]:
        device, monitor = self._device, self._runtime.monitor
        return (_send(to_tensors(batch), device, monitor) for batch in stream)

    def _gather(self, rows: Any) -> NDArray[Any]:
        own, world_size = to_array(rows), self._plan.world_size
        if world_size == 1 or torch_ranks.in_group(self._group) != self._place():
            return own
        # As objects, since NCCL takes no tensor of the host's.
        parts: list[Any] = [None] * world_size
        dist.all_gather_object(parts, np.atleast_1d(own), group=self._group)
        return np.concatenate(parts)


def _usable(given: torch.device | str | int) -> torch.device:
    try:
        device = torch.device(given)
        if device.type != "xla":
            return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"device is {given!r}, which torch cannot use here: {reason}") from None
    raise UsageError(f"device is {given!r}; for XLA devices use XLALoader.")


def _send(batch: TorchBatch, device: torch.device, monitor: Monitor) -> TorchBatch:
    if device.type == "cpu":
        return batch
    began = time.perf_counter()
    if device.type == "cuda":
        # From pinned memory the copy joins the GPU's queue, and the trainer need not wait for it.
        batch = {name: tensor.pin_memory() for name, tensor in batch.items()}
    batch = {name: t.to(device, non_blocking=device.type == "cuda") for name, t in batch.items()}
    monitor.add(transfer=time.perf_counter() - began)
    return batch
