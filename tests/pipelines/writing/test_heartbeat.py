"""A task that is told to stop raises the error that stopped the build."""

import contextlib
import threading
import time

import pytest

from shardkit import SourceError, StorageError
from shardkit.pipelines.writing import heartbeat


def test_a_task_goes_on_until_the_cause_of_a_stop_can_be_read(tmp_path, monkeypatch):
    format_error, looked = heartbeat.format_error, []

    def look_in_between(error):
        with heartbeat.Heartbeat(str(tmp_path), "other"):
            looked.append(error)
        return format_error(error)

    with monkeypatch.context() as patch:
        patch.setattr(heartbeat, "format_error", look_in_between)
        heartbeat.stop(str(tmp_path), StorageError("The disk is full."))
    assert looked
    heartbeat.stop(str(tmp_path), SourceError("A later failure."))
    with pytest.raises(StorageError, match="The disk is full"):
        heartbeat.Heartbeat(str(tmp_path), "other").__enter__()


def test_the_launcher_waits_until_a_stopped_task_has_cleared_up(tmp_path):
    running, cleared = threading.Event(), []

    def task():
        with contextlib.suppress(StorageError), heartbeat.Heartbeat(str(tmp_path), "a") as beat:
            running.set()
            try:
                while True:
                    beat.reach(0)
                    time.sleep(0.01)
            finally:
                cleared.append(True)

    threading.Thread(target=task).start()
    running.wait()
    heartbeat.stop(str(tmp_path), StorageError("The disk is full."))
    heartbeat.wait_for_tasks(str(tmp_path))
    assert cleared
