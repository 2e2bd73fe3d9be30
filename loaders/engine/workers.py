"""A thread pool that cannot hold up the interpreter's exit.

`ThreadPoolExecutor` joins its threads before any exit handler runs, so one request that a bucket
never answers would keep a finished job alive.
"""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", covariant=True)


class Pending(Generic[Result]):
    """A result to come. A `Future` does the same, but holds the GIL several times as long."""

    __slots__ = ("_error", "_unsettled", "_value")

    def __init__(self) -> None:
        self._value: Any = None
        self._error: BaseException | None = None
        self._unsettled = threading.Lock()
        self._unsettled.acquire()

    def settle(self, value: object, error: BaseException | None) -> None:
        """Call it once."""
        self._value, self._error = value, error
        self._unsettled.release()

    def wait(self) -> None:
        """Any number of threads may."""
        with self._unsettled:
            pass

    def result(self) -> Result:
        """Wait, and then return what the task did, or raise it."""
        self.wait()
        if self._error is not None:
            raise self._error
        value: Result = self._value
        return value


class Workers:
    """Runs tasks in the order given. `stop` fails every unfinished one at once."""

    def __init__(self, count: int, name: str) -> None:
        self._count = count
        self._name = f"shardkit-{name}"
        self._threads: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue[tuple[Pending[Any], Callable[[], Any]] | None]
        self._tasks = queue.SimpleQueue()
        self._unfinished: set[Pending[Any]] = set()
        self._lock = threading.RLock()  # the collector may call `stop` in a thread that holds it
        self._stopped = False

    def submit(
        self, task: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Pending[Result]:
        """Queue a task, and start another thread if all are busy."""
        pending: Pending[Result] = Pending()
        with self._lock:
            if self._stopped:
                raise CancelledError
            self._unfinished.add(pending)
            self._tasks.put((pending, partial(task, *args, **kwargs)))
            if len(self._threads) < min(self._count, len(self._unfinished)):
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
        return pending

    def wait(self) -> None:
        """Return once the tasks given so far have ended, well or badly."""
        with self._lock:
            unfinished = list(self._unfinished)
        for pending in unfinished:
            pending.wait()

    def stop(self) -> None:
        """Wake everything that waits for a task with a `CancelledError`, and end the threads."""
        with self._lock:
            self._stopped = True
            unfinished, self._unfinished = self._unfinished, set()
        for pending in unfinished:
            pending.settle(None, CancelledError())
        self._tasks.put(None)

    def join(self, seconds: float) -> None:
        """After `stop`, wait this long at most for tasks that were under way."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        while task := self._tasks.get():
            if not self._stopped:
                self._run(*task)
            del task  # or an idle thread would keep its last batch alive
        self._tasks.put(None)

    def _run(self, pending: Pending[Any], task: Callable[[], Any]) -> None:
        try:
            outcome: tuple[object, BaseException | None] = task(), None
        except BaseException as error:
            outcome = None, error
        with self._lock:
            if pending not in self._unfinished:
                return
            self._unfinished.remove(pending)
        pending.settle(*outcome)
