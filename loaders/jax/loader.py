"""Batches as global JAX arrays, on one host or many."""

import os
import warnings
from collections.abc import Generator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

from shardkit.errors import UsageError
from shardkit.support.newer_typing import Unpack

from ..base import Loader
from ..engine.read_plan import ReadPlan, plan_reading
from ..engine.runtime import Runtime
from ..engine.stream import Stream
from ..options import LoaderOptions, Options
from .feed import JaxBatch, on_devices
from .placement import Axes, Placement


class JAXLoader(Loader[JaxBatch]):
    """Yields dicts of `image` (uint8, [rows, height, width, channels]), `label`, `index`, `mask`.

    Each is a `jax.Array` of the global batch, sharded by rows and on the devices already. A host
    reads just the rows that its devices hold. On several hosts, make it on each, after
    `jax.distributed.initialize()`.

    Args:
        uri: The dataset's folder, or its `gs://` address.
        split: Such as "train".
        mesh: Default: all devices along one axis, "data".
        batch_axis: The axis of the mesh that splits the rows, or several. Default: "data" if
            there is one, or else the first.
        options: See `LoaderOptions`.
    """

    def __init__(
        self,
        uri: str | os.PathLike[str],
        split: str,
        *,
        mesh: Any = None,
        batch_axis: Axes | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        checked = Options.of(options)
        self._placement = Placement.on(mesh, batch_axis, checked.global_batch_size)
        ranks, world_size = self._placement.shares
        plan = plan_reading(uri, split, checked, rank=ranks[0], world_size=world_size)
        _check_columns(plan)
        super().__init__(Runtime(plan, local_replicas=len(ranks)))
        self._runtimes: list[Runtime] = []  # one for each share
        if self.mesh.size < jax.device_count() and jax.process_index() == 0:
            warnings.warn(
                f"The mesh has only {self.mesh.size} of {jax.device_count()} devices.", stacklevel=2
            )

    @property
    def mesh(self) -> Any:
        """The `jax.sharding.Mesh` that the batches are on."""
        return self._placement.sharding.mesh

    def any_replica(self, flag: bool) -> bool:
        """Whether `flag` is true on any host, so that all can stop at the same step.

        Every host must ask at the same point. It waits for the devices: ask every few steps.
        """
        return bool(np.any(multihost_utils.process_allgather(np.array(bool(flag)))))

    def stats(self) -> dict[str, float]:
        """This host's rate, waiting, time by stage and devices, as a flat dict."""
        devices = {"replicas_in_use": self.mesh.size, "devices_present": jax.device_count()}
        return super().stats() | devices

    def _wrap(self, stream: Stream, step: int) -> Generator[JaxBatch, None, None]:
        runtime, (ranks, world_size) = self._runtime, self._placement.shares
        if self._runtimes[:1] != [runtime]:  # restoring a state can change the plan
            others = (runtime.on(runtime.plan.for_replica(rank, world_size)) for rank in ranks[1:])
            self._runtimes = [runtime, *others]
        streams = [stream, *(other.stream(step) for other in self._runtimes[1:])]
        monitor = runtime.monitor
        return on_devices(streams, self._placement, lambda seconds: monitor.add(transfer=seconds))

    def _took(self, *, waited: float, worked: float, warm_up: bool) -> None:
        images = self._plan.local_batch_size * len(self._placement.shares.ranks)
        self._runtime.monitor.took(images, waited=waited, worked=worked, warm_up=warm_up)

    def _gather(self, rows: Any) -> NDArray[Any]:
        if isinstance(rows, jax.Array) and not rows.is_fully_addressable:
            rows = multihost_utils.process_allgather(rows, tiled=True)
        return np.asarray(rows)


def _check_columns(plan: ReadPlan) -> None:
    """JAX narrows int64 without a word."""
    for name, values in plan.columns.items():
        narrow = jax.dtypes.canonicalize_dtype(values.dtype)
        if values.dtype.kind == "i" and not np.array_equal(values, values.astype(narrow)):
            raise UsageError(
                f"The column {name!r} has values beyond {narrow}, which JAX would change. Call "
                'jax.config.update("jax_enable_x64", True), or look them up by batch["index"].'
            )
