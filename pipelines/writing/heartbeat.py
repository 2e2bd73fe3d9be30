"""How tasks on this machine and their launcher talk: through small files in a local folder."""

import contextlib
import tempfile
import time
from pathlib import Path

from shardkit.errors import ShardkitError
from shardkit.support.newer_typing import Self

from .worker import format_error, parse_error

_STOP = "stop"
_CAUSE = "cause"
_INTERVAL_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 10  # for a task to stop, which one that is stuck in a read cannot do


class Heartbeat:
    """Reports a task's progress, and ends it soon after another task fails.

    `heartbeats` is the folder. If it is None, as on a remote worker, this does nothing.
    """

    def __init__(self, heartbeats: str | None, name: str) -> None:
        self._heartbeats = heartbeats
        self._name = name
        self._done = 0
        self._due = 0.0

    def __enter__(self) -> Self:
        try:
            self._note("running", "")  # first, so that the launcher waits for any task that goes on
            self._beat()
        except ShardkitError as error:
            self.__exit__(None, error, None)
            raise
        return self

    def reach(self, count: int) -> None:
        """Report the rows that are done so far; or, in indexing, the bytes."""
        self._done = count
        if time.monotonic() >= self._due:
            self._beat()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._heartbeats:
            Path(self._heartbeats, f"{self._name}.running").unlink(missing_ok=True)
            if error is not None:
                stop(self._heartbeats, error)
        if error is None:
            self._beat()

    def _beat(self) -> None:
        self._due = time.monotonic() + _INTERVAL_SECONDS
        if self._heartbeats is None:
            return
        folder = Path(self._heartbeats)
        if not folder.is_dir() or (folder / _STOP).exists():
            raise _cause_of_stop(folder) or ShardkitError("The build was stopped.")
        self._note("done", str(self._done))

    def _note(self, suffix: str, text: str) -> None:
        if self._heartbeats:
            with contextlib.suppress(OSError):  # progress is not worth failing for
                Path(self._heartbeats, f"{self._name}.{suffix}").write_text(text)


def total_done(heartbeats: str) -> int:
    """The sum of the counts that the tasks have reported so far."""
    return sum(int(path.read_text() or 0) for path in Path(heartbeats).glob("*.done"))


def stop(heartbeats: str, cause: BaseException) -> None:
    """Tell every task to end. Only the first cause is kept."""
    if not isinstance(cause, ShardkitError):
        cause = ShardkitError(f"A task failed with {cause!r}.")
    with contextlib.suppress(OSError):
        # A task that sees the folder must find the cause in it. Renaming is atomic, and fails
        # where a full folder has the name.
        draft = Path(tempfile.mkdtemp(dir=heartbeats))
        (draft / _CAUSE).write_text(format_error(cause), errors="backslashreplace")
        draft.rename(Path(heartbeats, _STOP))


def wait_for_tasks(heartbeats: str) -> None:
    """After `stop`, give the tasks that are running the time to remove their unfinished files."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while any(Path(heartbeats).glob("*.running")) and time.monotonic() < deadline:
        time.sleep(_INTERVAL_SECONDS / 10)


def _cause_of_stop(folder: Path) -> ShardkitError | None:
    with contextlib.suppress(OSError):
        return parse_error((folder / _STOP / _CAUSE).read_text())
    return None
