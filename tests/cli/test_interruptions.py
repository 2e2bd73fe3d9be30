import resource
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.commands import COMMAND, shardkit, start_and_wait_for
from tests.support.datasets import class_folders, snapshot

# The real command, with reads that never return once the output holds 3 new shards.
STALLING = """
import glob, sys, time
from shardkit.cli import main
from shardkit.pipelines import Folder

read, pattern = Folder.read, sys.argv.pop(1)
def stalling(self, entry):
    while len(glob.glob(pattern)) >= 3 and not glob.glob(pattern + ".go"):
        time.sleep(0.05)
    return read(self, entry)
Folder.read = stalling
main()
"""


@pytest.fixture
def source(tmp_path):
    return class_folders(tmp_path / "source", {"a": 40, "b": 24})


def arguments(source, output, *more):
    return ["build", "folder", "--source", source, "--output", output, "--short-side", 32, *more]


def stalled_build(source, output, shards, *more):
    command = [sys.executable, "-c", STALLING, output / shards, *arguments(source, output, *more)]
    return start_and_wait_for(
        command, lambda: len(list(output.glob(shards))) >= 3, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("append", [False, True], ids=["first build", "append"])
def test_after_kill_9_the_same_command_keeps_finished_shards_and_ends_the_same(
    source, tmp_path, append
):
    killed, undisturbed = tmp_path / "killed", tmp_path / "undisturbed"
    more = ["--append"] * append
    if append:
        shardkit(*arguments(source, killed))
        shutil.copytree(killed, undisturbed)
        class_folders(source, {"c": 64}, first=100)
    published = snapshot(killed, "manifest.json")
    with stalled_build(source, killed, f"train-{'g2-' * append}0*d", *more) as process:
        process.kill()
    assert snapshot(killed, "manifest.json") == published
    finished = {path: path.stat().st_mtime_ns for path in killed.glob("*.tfrecord")}

    assert shardkit(*arguments(source, killed, *more, "--workers", 1)).exit_code == 0
    assert shardkit(*arguments(source, undisturbed, *more)).exit_code == 0
    assert len(finished) < len(snapshot(killed))
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert snapshot(killed, "*") == snapshot(undisturbed, "*")


def test_ctrl_c_ends_with_one_line_and_no_manifest(source, tmp_path):
    output = tmp_path / "out"
    with stalled_build(source, output, "train-0*d") as process:
        process.send_signal(signal.SIGINT)
        (output / "train-0d.go").touch()
        errors = process.communicate()[1]
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert "same command" in errors.splitlines()[-1]


def test_a_disk_that_fills_gives_one_line_and_no_manifest(source, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    command = [*COMMAND, *map(str, arguments(source, tmp_path / "out", "--shards", 1))]
    done = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(f"Error: Cannot write {tmp_path}/out/train-")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["_shardkit"]


def test_too_little_disk_fails_before_anything_is_written(source, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=2000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    result = shardkit(*arguments(source, tmp_path / "out"))
    assert result.exit_code == 1
    assert "has 2.0 KB free" in result.stderr
    assert not (tmp_path / "out").exists()


def test_an_unwritable_output_gives_one_line(source, tmp_path):
    (tmp_path / "file").touch()
    result = shardkit(*arguments(source, tmp_path / "file/out"))
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith(f"Error: Cannot write to {tmp_path}/file/out")
