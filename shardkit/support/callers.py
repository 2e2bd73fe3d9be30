"""Where a warning should point."""

import itertools
import sys
import traceback


def callers_level() -> int:
    """The `stacklevel` of the code that called into shardkit, however deep the warning arises."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return len(list(itertools.takewhile(_is_ours, modules)))


def _is_ours(module: str) -> bool:
    return module.startswith("shardkit.") or module == "contextlib"  # which wraps our functions
