"""A local build in several processes: the same shards, no open port, and no process left over."""

import os
import sys

import psutil
import pytest

from shardkit import ShardkitError, StorageError
from shardkit.pipelines import Folder, LocalRunner, Settings, build
from tests.support.datasets import class_folders, snapshot

SETTINGS = Settings(shards=4, short_side=32)


@pytest.fixture
def source(tmp_path):
    return class_folders(tmp_path / "source", {"a": 8, "b": 4})


def listening(process):
    return {link.laddr for link in process.net_connections() if link.status == psutil.CONN_LISTEN}


def test_many_workers_open_no_port_and_write_the_same_shards(source, tmp_path, monkeypatch):
    launcher = psutil.Process()
    ports, children, pid = listening(launcher), launcher.children(), launcher.pid

    class Looking(Folder):
        def read(self, entry):
            if os.getpid() != pid:
                family = [psutil.Process(pid), psutil.Process()]
                links = [link for each in family for link in each.net_connections("inet")]
                found = [tuple(link.laddr) for link in links if link.status == psutil.CONN_LISTEN]
                (tmp_path / f"{os.getpid()}.ports").write_text(repr(sorted(found)))
            return super().read(entry)

    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    build(Looking(source), tmp_path / "out", SETTINGS, runner=LocalRunner(workers=16))
    seen = [path.read_text() for path in tmp_path.glob("*.ports")]
    assert seen == [repr(sorted(map(tuple, ports)))] * 2
    assert launcher.children() == children
    assert snapshot(tmp_path / "out") == snapshot(
        build(Folder(source), tmp_path / "1", SETTINGS).output
    )


@pytest.mark.parametrize(
    ("dies", "error", "message"),
    [(False, StorageError, r"^On fire\.$"), (True, ShardkitError, "ended with status 9")],
)
def test_a_process_that_fails_or_dies_gives_one_plain_error(source, tmp_path, dies, error, message):
    pid = os.getpid()

    class Failing(Folder):
        def read(self, entry):
            if os.getpid() == pid:
                return super().read(entry)
            raise os._exit(9) if dies else StorageError("On fire.")

    with pytest.raises(error, match=message):
        build(Failing(source), tmp_path / "out", SETTINGS, runner=LocalRunner(processes=2))
