"""Progress on stderr: a live bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from shardkit.errors import StorageError
from shardkit.support.callers import callers_level
from shardkit.support.units import format_bytes
from shardkit.wording import printable

_PLAIN_LINE_SECONDS = 10


class Reporter:
    """Tells the user how a build is going, or if not `enabled` says nothing."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def say(self, message: str) -> None:
        """One line."""
        if self._enabled:
            print(printable(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        """A line that is not to be missed: a Python warning where nothing is being reported."""
        if self._enabled:
            self.say(f"Warning: {message}")
        else:
            warnings.warn(printable(message), stacklevel=callers_level())

    @contextlib.contextmanager
    def watch(
        self,
        total: int,
        rows_done: Callable[[], int],
        *,
        poll_seconds: float = 0.25,
        in_bytes: bool = False,
    ) -> Iterator[None]:
        """Show `rows_done()` of `total` images, or bytes, for as long as the block runs."""
        if not self._enabled or not total:
            yield
            return
        finished = threading.Event()
        arguments = (total, rows_done, poll_seconds, finished, in_bytes)
        thread = threading.Thread(target=self._show, args=arguments, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def _show(
        self,
        total: int,
        rows_done: Callable[[], int],
        poll: float,
        finished: threading.Event,
        in_bytes: bool,
    ) -> None:
        console = Console(stderr=True)
        columns = (BarColumn(), TextColumn("{task.description}"))
        bar = Progress(*columns, console=console, transient=True, auto_refresh=False)
        task = bar.add_task("", total=total)
        began, done, next_line = time.monotonic(), 0, 0.0
        with bar if console.is_terminal else contextlib.nullcontext():
            while not finished.wait(poll):
                with contextlib.suppress(StorageError):  # the build reports faults that last
                    done = min(total, max(done, rows_done()))
                seconds = time.monotonic() - began
                if console.is_terminal:
                    line = status_line(done, total, seconds, in_bytes=in_bytes)
                    bar.update(task, completed=done, description=line, refresh=True)
                elif done and seconds >= next_line:
                    self.say(status_line(done, total, seconds, in_bytes=in_bytes))
                    next_line = seconds + _PLAIN_LINE_SECONDS


def status_line(done: int, total: int, seconds: float, *, in_bytes: bool = False) -> str:
    """
    >>> status_line(1500, 20000, 2.0)
    '1,500 of 20,000 images, 750 per second, 0:00:25 left'
    """
    shown = format_bytes if in_bytes else "{:,.0f}".format
    part = f"{shown(done)} of {shown(total)} {'indexed' if in_bytes else 'images'}"
    if not done:
        return part
    left = datetime.timedelta(seconds=round((total - done) * seconds / done))
    return f"{part}, {shown(done / seconds)} per second, {left} left"
