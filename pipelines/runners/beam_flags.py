"""Reading the flags that a user passes through to Beam."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

from shardkit.errors import UsageError

from .base import plain_failures


def parse_beam_flags(flags: Sequence[str]) -> Any:
    """Beam's `PipelineOptions`. A bad value is an error here, where Beam would exit the process."""
    from apache_beam.options.pipeline_options import PipelineOptions

    complaint = io.StringIO()
    try:
        with plain_failures(), contextlib.redirect_stderr(complaint):
            options = PipelineOptions(list(flags))
            options.get_all_options()
    except SystemExit:
        reason = complaint.getvalue().rpartition("error: ")[2].strip()
        raise UsageError(f"Beam refuses an option: {reason}.") from None
    return options


def notes_on_unknown_flags(flags: Sequence[str]) -> list[str]:
    """A warning for each flag that Beam does not know. The service may, so it is still sent."""
    options = parse_beam_flags(flags)
    with plain_failures():
        given = options.get_all_options(retain_unknown_options=True)
        unknown = sorted(given.keys() - options.get_all_options().keys())
    return [f"Beam does not know the option --{name}; check its spelling." for name in unknown]
