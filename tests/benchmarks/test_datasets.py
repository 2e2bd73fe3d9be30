"""Peers read the images that shardkit stores."""

from pathlib import Path

import pytest

from benchmarks import datasets, environments, load_suites, photos, process
from benchmarks.contenders.work import labelled


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "CACHE", tmp_path)
    return photos.photos(3)


@pytest.mark.parametrize("kind", ["jpeg256", "grey_png", "rgb_png"])
def test_each_file_of_the_peers_is_in_a_shard_byte_for_byte(source, kind):
    built = datasets.shardkit_dataset(source, kind)
    shards = b"".join(path.read_bytes() for path in built.rglob("*") if path.is_file())
    files = labelled(datasets.stored_files(source, kind))
    assert [Path(path).read_bytes() in shards for path, _ in files] == [True] * 3


def test_a_peers_format_is_remade_when_the_converter_changes_and_only_then(source, monkeypatch):
    commands = []
    monkeypatch.setattr(process, "run", commands.append)
    contenders = load_suites._Field(source, seconds=1, channels=3).with_masks()
    [peer] = (each for each in contenders if each.package == environments.TENSORFLOW)
    counts = []
    for converter in (1, 1, 2):
        monkeypatch.setattr(datasets, "CONVERTER", converter)
        peer.ready()
        counts.append(len(commands))
    assert counts == [1, 1, 2]
