"""Where this user's caches are."""

import os
from pathlib import Path


def user_cache(*names: str) -> Path:
    """A folder below `XDG_CACHE_HOME`, or else `~/.cache`. It need not exist."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), *names)
