"""Running a contender, and what its whole process tree uses meanwhile. Needs Linux."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.cache import CACHE, REPOSITORY

_ENVIRONMENT = {
    # Imports find compiled bytecode, as after a pip install, however this Python is set up.
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"),
    # No contender looks for a cloud, an accelerator or a newer version of itself, or reports use.
    "CUDA_VISIBLE_DEVICES": "",
    "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "NO_GCE_CHECK": "true",
    "PJRT_DEVICE": "CPU",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
_WATCHER_SHARE_OF_A_CORE = 0.005


class Absent(Exception):
    """A contender could not be installed or run. The message says why, in one line."""


class Finished(NamedTuple):
    """A command that succeeded."""

    stdout: str
    seconds: float
    cpu_seconds: float
    peak_bytes: int

    def result(self) -> Any:
        """What the function of a `call` returned."""
        return json.loads(self.stdout.splitlines()[-1])


def call(python: Path, function: str, **keywords: object) -> list[str]:
    """The command that calls "module.function" of `benchmarks.contenders`."""
    return [str(python), "-m", "benchmarks.contenders", function, json.dumps(keywords, default=str)]


def run(command: Sequence[str], *, limit_seconds: float = 3_600) -> Finished:
    """Run a command to its end, or raise `Absent`. None of its processes outlives the call."""
    with tempfile.TemporaryDirectory(prefix="shardkit-bench-", ignore_cleanup_errors=True) as home:
        out, err = Path(home, "stdout"), Path(home, "stderr")
        with out.open("w") as stdout, err.open("w") as stderr:
            started = time.perf_counter()
            child = subprocess.Popen(
                command,
                cwd=REPOSITORY,
                # No run finds what an earlier one has indexed.
                env={**os.environ, **_ENVIRONMENT, "TMPDIR": home, "SHARDKIT_INDEX_CACHE": home},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        watcher = _Watcher(child.pid, deadline=started + limit_seconds)
        try:
            watcher.start()
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - started
            child.returncode = os.waitstatus_to_exitcode(status)
        finally:
            watcher.finished.set()
            watcher.join()
        if child.returncode and seconds > limit_seconds:
            raise Absent(f"It had not finished after {limit_seconds:,.0f} s.")
        if child.returncode:
            raise Absent(_cause(err.read_text(errors="replace"), child.returncode))
        # The kernel's count leaves out workers that nobody waited for; the watcher's, their ends.
        cpu_seconds = max(usage.ru_utime + usage.ru_stime, sum(watcher.cpu_seconds.values()))
        return Finished(out.read_text(errors="replace"), seconds, cpu_seconds, watcher.peak_bytes)


def tree(pid: int) -> list[psutil.Process]:
    """A process and its living descendants."""
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def _cause(stderr: str, status: int) -> str:
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    named = [line for line in lines if re.search(r"(?i)(error|exception)\w*:", line)]
    return (named or lines or [f"It ended with status {status}."])[-1]


class _Watcher(threading.Thread):
    """Samples a process tree until it has finished or overstayed, and then ends its group."""

    def __init__(self, pid: int, *, deadline: float) -> None:
        super().__init__()
        self.finished = threading.Event()
        self.peak_bytes = 0
        self.cpu_seconds: dict[int, float] = {}
        self._pid = pid
        self._deadline = deadline

    def run(self) -> None:
        pause = 0.05
        while not self.finished.wait(pause) and time.perf_counter() < self._deadline:
            before = time.thread_time()
            with contextlib.suppress(psutil.Error, OSError):  # a process ended under our eyes
                self._sample()
            # Sampling costs more for more processes, which must not count against a contender.
            pause = max(0.05, (time.thread_time() - before) / _WATCHER_SHARE_OF_A_CORE)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)

    def _sample(self) -> None:
        together = 0
        for process in tree(self._pid):
            self.cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
            # Shared pages count once in this sum; a high-water mark sees between samples.
            together += _bytes(process.pid, "smaps_rollup", "Pss")
            self.peak_bytes = max(self.peak_bytes, together, _bytes(process.pid, "status", "VmHWM"))


def _bytes(pid: int, file: str, field: str) -> int:
    with contextlib.suppress(ProcessLookupError):  # a zombie has no memory
        if found := re.search(rf"(?m)^{field}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text()):
            return int(found[1]) * 1024
    return 0
