"""A loader like another, at the same place in the run."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import pyarrow.compute as pc

from shardkit.errors import UsageError

from .engine.read_plan import ReadPlan
from .mixture import Mixture
from .order.state import first_difference

Made = TypeVar("Made")


def remade(
    loader: Made, plan: ReadPlan, keywords: Mapping[str, Any], changes: Mapping[str, Any]
) -> Made:
    """A copy, set up again from its `plan` and its adapter's own `keywords`.

    A subclass's constructor is not called, since its arguments are unknown.
    """
    changes = dict(changes)
    if changes.keys() & {"uri", "split", "version"}:
        plan = plan.asked or plan  # whose arrays have not been cut to an earlier version
    options = {
        field.name: getattr(plan.options, field.name) for field in dataclasses.fields(plan.options)
    }
    options |= {"start_step": 0, "start_epoch": 0, "version": None}
    # The caller may since have changed the arrays. An expression still suits another version.
    options["sample_weights"] = plan.choice.sample_weights
    if not isinstance(plan.options.select, pc.Expression):
        options["select"] = plan.choice.select
    parts = plan.choice.pinned()
    source: tuple[Any, ...] = (Mixture(parts),)
    first, names = parts[0], [part.split for part in parts]
    is_plain = all((p.uri, p.version, p.weight) == (first.uri, first.version, None) for p in parts)
    if is_plain and len(set(names)) == len(parts) and all(p.select is None for p in parts):
        source = (first.uri, names if plan.is_mixed else first.split)
        options["version"] = first.version
    if "uri" in changes:
        is_mixture = isinstance(uri := changes.pop("uri"), Mixture)
        source, options["version"] = (uri,) if is_mixture else (uri, *source[1:]), None
    if "split" in changes:
        source = (source[0], changes.pop("split"))
    adapter = next(kind for kind in type(loader).__mro__ if kind.__module__.startswith("shardkit."))
    new = copy.copy(loader)
    del vars(new)["_runtime"]
    adapter.__init__(new, *source, **{**options, **keywords, **changes})  # type: ignore[misc]
    return new


def carried_step(old: ReadPlan, step: int, new: ReadPlan, changes: Mapping[str, Any]) -> int:
    """The step of the new plan at which a run goes on."""
    is_told = bool(changes.keys() & {"start_step", "start_epoch"})
    if is_told or not (old.options.training and new.options.training):
        return new.start_step
    if not (found := first_difference(old.identity(), new.identity())):
        return step
    epoch, within = divmod(step, old.steps_per_epoch)
    if within:
        name = "The dataset" if found[0] in ("fingerprint", "parts") else found[0]
        raise UsageError(
            f"{name} fixes the order, so it can change only between epochs, and this loader is "
            f"{within:,} of {old.steps_per_epoch:,} steps into one. Finish it, or give start_epoch."
        )
    return epoch * new.steps_per_epoch
