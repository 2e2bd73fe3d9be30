"""A loader's options are settled when it is made, and assigning to one must not seem to work."""

import dataclasses
import warnings
from typing import Any

from shardkit.errors import UsageError

from .engine.read_plan import ReadPlan
from .engine.runtime import Runtime
from .options import Options

_OPTIONS = frozenset(field.name for field in dataclasses.fields(Options))
_PLACE = frozenset({"rank", "world_size"})


class FixedOptions:
    """Warns of such an assignment. A subclass may keep the same value under the same name."""

    _runtime: Runtime

    @property
    def _plan(self) -> ReadPlan:
        return self._runtime.plan

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        is_option = name in _OPTIONS or name in _PLACE
        if is_option and "_runtime" in vars(self) and not self._has(name, value):
            warnings.warn(
                f"Setting {name} on a loader has no effect. Make a new loader with {name}=….",
                stacklevel=2,
            )

    def _has(self, name: str, value: Any) -> bool:
        plan = self._plan
        if name in _PLACE:
            return bool(value == getattr(plan, name))
        try:
            return dataclasses.replace(plan.options, **{name: value}) == plan.options
        except UsageError:
            return False
