"""An export replaces and deletes only its own files, and does not outlive its shards."""

import json
import shutil
import subprocess
import sys

import pytest

from shardkit import open_dataset, storage
from shardkit.export import export
from shardkit.pipelines import Settings, build
from tests.support.commands import shardkit
from tests.support.datasets import snapshot
from tests.support.memory_source import InMemory


@pytest.mark.parametrize(
    "name", ["dataset_info.json", "index/train-00007-of-00008.idx", "shardkit-export.json"]
)
def test_a_file_of_someone_elses_stops_it_before_anything_is_written(built, tmp_path, name):
    storage.write(str(tmp_path / name), b"mine")
    result = shardkit("export", built, "--to", tmp_path)
    assert result.exit_code == 1
    assert name in result.stderr
    assert snapshot(tmp_path, "*") == {name: b"mine"}


def test_exporting_again_restores_lost_files_and_leaves_the_dataset_whole(built, tmp_path):
    copy = shutil.copytree(built, tmp_path / "copy")
    files = json.loads(shardkit("export", copy, "--json").stdout)["files"]
    whole = snapshot(copy, "*")
    (copy / files[-1]).unlink()
    assert "split='train' or 'validation'" in shardkit("export", copy).stdout
    assert snapshot(copy, "*") == whole
    assert shardkit("verify", copy).exit_code == 0


def test_an_export_of_another_dataset_is_replaced_whole(built, tmp_path):
    folder = tmp_path / "export"
    export(open_dataset(built), to=folder)
    listing = json.loads((folder / "shardkit-export.json").read_text())
    listing["files"] += ["notes.txt", "index/../notes.txt"]
    (folder / "shardkit-export.json").write_text(json.dumps(listing))
    (folder / "notes.txt").write_text("mine")
    files = export(open_dataset(build(InMemory([{}]), tmp_path / "other").output), to=folder).files
    assert set(snapshot(folder, "*")) == {*files, "shardkit-export.json", "notes.txt"}


def test_overwriting_a_dataset_deletes_its_export(tmp_path):
    source = InMemory([{"label": "a"}] * 4)
    files = export(open_dataset(build(source, tmp_path).output)).files
    build(source, tmp_path)
    assert set(files) <= set(snapshot(tmp_path, "*"))
    build(source, tmp_path, Settings(encoding="raw"), overwrite=True)
    assert not {*files, "shardkit-export.json"} & set(snapshot(tmp_path, "*"))


def test_it_needs_no_framework(built, tmp_path):
    script = (
        "import sys; from shardkit.cli import main; "
        "sys.modules.update(dict.fromkeys(['tensorflow', 'tensorflow_datasets', 'apache_beam'])); "
        "main()"
    )
    subprocess.run([sys.executable, "-c", script, "export", built, "--to", tmp_path], check=True)
    assert (tmp_path / "dataset_info.json").exists()
