"""A loader's options are settled when it is made, and assigning to one must not seem to work."""

import dataclasses
import warnings
from typing import Any

from .engine.read_plan import ReadPlan
from .engine.runtime import Runtime
from .options import Options

_OPTIONS = frozenset(field.name for field in dataclasses.fields(Options))
_PLACE = frozenset({"rank", "world_size"})
# Subclasses had these names to themselves before they were options.
_LATER = frozenset(
    ["augment", "augment_seed", "views", "record_transform", "select", "sample_weights", "arrays"]
) | {"tokenize", "max_boxes"}


class FixedOptions:
    """Warns of such an assignment. A subclass may keep the same value under the same name."""

    _runtime: Runtime

    @property
    def _plan(self) -> ReadPlan:
        return self._runtime.plan

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        is_option = name in _OPTIONS or name in _PLACE
        if name in _LATER and not type(self).__module__.startswith("shardkit."):
            return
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
            changed = dataclasses.replace(plan.options, **{name: value})
            new, old = getattr(changed, name), getattr(plan.options, name)
            return new is old or bool(new == old)
        except (TypeError, ValueError):  # a wrong value, or an array that is not the very same
            return False
