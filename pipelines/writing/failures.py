"""Getting a worker's error back to the launcher. Runners pass it on as text in a traceback."""

import re

from shardkit import errors
from shardkit.errors import ShardkitError

_LINE = re.compile(r"shardkit\.errors\.(\w+): (.*?)(?: \[while running '.*)?$", re.MULTILINE)


def describe(error: ShardkitError) -> str:
    """An error as the last line of its traceback would show it."""
    kind = next(base for base in type(error).__mro__ if base.__module__ == errors.__name__)
    return f"{errors.__name__}.{kind.__name__}: {error}"


def recover(text: str) -> ShardkitError | None:
    """The last of our own errors that `text` mentions, if any."""
    for name, message in reversed(_LINE.findall(text)):
        kind = getattr(errors, name, None)
        if isinstance(kind, type) and issubclass(kind, ShardkitError):
            return kind(message)
    return None
