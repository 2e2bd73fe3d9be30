"""From a source, an output and settings to a `Plan`: look, compare, decide. It writes nothing."""

import dataclasses
import os
from typing import Any

from shardkit import storage
from shardkit.errors import ConflictError, UsageError
from shardkit.settings import Settings
from shardkit.support.progress import Reporter
from shardkit.wording import either

from .comparison import Wanted
from .plan_maker import PlanMaker
from .planned import Plan
from .planning.rows import list_rows
from .preflight import check_disk
from .sources.base import Source
from .state.decide import Action, Comparison, Mode, Refusal, Request, Step, candidates, decide
from .state.output import Output, read_output
from .state.states import Published, Switching


class SwitchPendingError(ConflictError):
    """Another build's files need their final names first, which planning may not give them."""


def plan(
    source: Source,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    overwrite: bool = False,
    append: bool = False,
) -> Plan:
    """List the source, try a few of its images, and deal the rest to shards. Writes nothing.

    An output that holds this same build is resumed, or repaired if it is finished.

    Args:
        source: Where the images are.
        output: A folder or a `gs://` prefix.
        settings: Default: the source's own, or on an append the dataset's.
        overwrite: Convert everything again, and replace the dataset once the new one is whole.
        append: Add the ids that the dataset lacks, as a new version.
    """
    planned = make_plan(source, output, settings, overwrite=overwrite, append=append)
    for warning in planned.warnings:
        Reporter(False).warn(warning, stacklevel=2)
    return planned


def usual_settings(source: Source, output: str, *, append: bool) -> dict[str, Any]:
    """The settings to use where none are given: the source's, or on an append the dataset's."""
    return _usual_settings(source, read_output(output) if append else None)


def _usual_settings(source: Source, appended_to: Output | None) -> dict[str, Any]:
    state = appended_to.state if appended_to else None
    unfinished = [attempt.plan for attempt in candidates(state, Mode.APPEND)[:1]] if state else []
    plans = state.plans if isinstance(state, Published | Switching) else ()
    stored = [*plans[-1:], *unfinished]
    return stored[0].settings.fixed() if stored else dict(source.defaults())


def make_plan(
    source: Source,
    location: str | os.PathLike[str],
    settings: Settings | None,
    *,
    overwrite: bool,
    append: bool,
    assume_empty: bool = False,
) -> Plan:
    """`plan`, with its warnings left to the caller."""
    if not isinstance(source, Source):
        raise UsageError(f"source is {source!r}; give a Source, such as Folder(path).")
    if overwrite and append:
        raise UsageError("overwrite replaces a dataset and append adds to it; give one of them.")
    uri = storage.normalize(location)
    if uri in source.locations():
        raise UsageError(f"The output {uri} is the source itself. Choose a folder of its own.")
    check_disk(uri, 0)
    output = Output(uri) if assume_empty else read_output(uri)
    settings = settings or Settings(**_usual_settings(source, output if append else None))
    mode = Mode.OVERWRITE if overwrite else Mode.APPEND if append else Mode.BUILD
    wanted = Wanted(source, settings, mode)
    _decide(output, wanted)  # so that other settings are refused before a long listing
    columns = list(dict.fromkeys([*settings.keep, *filter(None, [settings.group_by])]))
    rows = list_rows(source, columns)
    action, request = _decide(output, dataclasses.replace(wanted, rows=rows))
    return PlanMaker(source, settings, mode, rows, output).make(action, request)


def _decide(output: Output, wanted: Wanted) -> tuple[Action, Request]:
    state, mode = output.state, wanted.mode
    published = Comparison()
    if isinstance(state, Published) and mode is not Mode.OVERWRITE:
        published = wanted.against_published(output.uri, state.plans)
    attempts = {one: wanted.against_attempt(output.uri, one) for one in candidates(state, mode)}
    request = Request(mode, published, attempts)
    decision = decide(state, request)
    if isinstance(decision, Refusal):
        raise ConflictError(f"{output.uri} {decision.reason}")
    if decision.step is Step.FINISH_SWITCH:
        way = either(flags="without --dry-run", arguments="with build()")
        raise SwitchPendingError(
            f"{output.uri} is published, but its files have yet to get their final names. Run the "
            f"build that wrote them again, or this one {way}."
        )
    return decision, request
