"""The whole command on real datasets, timed by a simulated clock."""

import json
import shutil
import subprocess
import sys
import tempfile

import pytest

from shardkit import open_dataset
from shardkit.kernel import library
from shardkit.loaders import NumpyLoader
from shardkit.loaders.diagnostics.doctor import examination
from shardkit.loaders.diagnostics.doctor.miniature import Miniature
from shardkit.loaders.engine import runtime as engine
from shardkit.split import index_of
from tests.support.commands import shardkit
from tests.support.datasets import build_folders

QUICK = ("--seconds", 2, "--batch", 16)


@pytest.fixture(autouse=True)
def _healthy_host(clock, monkeypatch):
    """Two CPUs, and a local disk whose files are in the page cache."""
    monkeypatch.setattr(engine, "usable_cpus", lambda: 2)
    clock.charge_for_decoding(per_image=0.001, per_megapixel=0.05)
    clock.charge_for_reads(local=1e-5, remote=0.4)


def doctor(uri, *flags, status=0):
    result = shardkit("doctor", uri, "--json", *QUICK, *flags)
    assert result.exit_code == status
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """32 images of about 1,200 × 900."""
    return build_folders(tmp_path_factory.mktemp("large"), {"ant": 32}, size=(1200, 900), shards=2)


def test_slow_storage_is_named(built, bucket):
    found = doctor(bucket.copy_in(built, "shards"), "--image-size", 48)
    assert (found["verdict"], found["bottleneck"]) == ("slow", "storage")
    assert "cache" in found["remedies"][0]["loader_options"]
    assert found["figures"]["storage_latency_seconds"]["value"] >= 0.4


def test_oversized_images_are_named_with_the_size_to_rebuild_at(large):
    found = doctor(large, "--image-size", 112)
    assert (found["verdict"], found["bottleneck"]) == ("slow", "oversized")
    assert found["remedies"][0]["build_flags"] == ["--short-side", "128"]


def test_one_worker_is_named(large, monkeypatch):
    monkeypatch.setattr(engine, "usable_cpus", lambda: 4)
    found = doctor(large, "--image-size", 640, "--batch", 4, "--workers", 1)
    assert (found["verdict"], found["bottleneck"]) == ("slow", "workers")
    assert found["remedies"][0]["loader_options"] == {"workers": 4}


def test_a_healthy_loader_is_blamed_for_nothing_and_no_file_is_left(large, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = doctor(large, "--image-size", 640, "--batch", 4)
    assert (found["verdict"], found["bottleneck"], found["remedies"]) == ("healthy", None, [])
    assert not list(tmp_path.iterdir())


def test_a_met_target_exits_0_and_the_loaders_note_is_given_once(built):
    found = doctor(built, "--target-rate", 0.01, "--batch", 1000, "--image-size", 96)
    assert (found["verdict"], found["bottleneck"]) == ("met", None)
    assert sum("will be enlarged" in note for note in found["notes"]) == 1


def test_a_missed_target_exits_1_and_imports_no_framework(built):
    flags = [
        "--tpu=v6e-256",
        "--image-size=48",
        "--batch=1024",
        "--price-per-hour=9",
        "--seconds=1",
    ]
    command = [sys.executable, "-X", "importtime", "-m", "shardkit", "doctor", built, *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    words = " ".join(result.stdout.split())
    assert result.returncode == 1
    for expected in ("Verdict: missed", "Hosts 64 published", "Memory a core 32 GB", "Idle cost"):
        assert expected in words
    assert f"Image kernel: {library.code_path()}." in words
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "torch_xla", "tensorflow", "apache_beam", "google.auth"}
    assert not imported & {"simplejpeg", "jinja2"}  # which a --no-deps install lacks


def test_the_miniature_is_the_dataset_as_a_rebuild_would_store_it(large, tmp_path):
    index = index_of(open_dataset(large).splits["train"])
    folder = Miniature(index, str(tmp_path), most_bytes=0).dataset(
        short_side=90, encoding="raw", batch=40
    )
    options = {"global_batch_size": 1, "image_size": 64, "training": False}
    with (
        NumpyLoader(folder, "train", **options) as small,
        NumpyLoader(large, "train", **options) as real,
    ):
        assert len(small) == 40
        assert set(small.split.array("height")) == {90}
        difference = next(iter(small))["image"].astype(int) - next(iter(real))["image"]
    assert abs(difference).mean() < 3


def test_a_damaged_shard_is_an_error_and_not_a_verdict(built, tmp_path):
    copy = shutil.copytree(built, tmp_path / "copy")
    (copy / "train-00000-of-00008.tfrecord").write_bytes(b"short")
    result = shardkit("doctor", copy, *QUICK, "--image-size", 48)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "shardkit verify" in result.stderr


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--tpu", "v3-9"], "v3-8"),
        (["--tpu", "v3-8", "--batch", 100], "96 or 104"),
        (["--target-rate", "nan"], "above 0"),
        (["--price-per-hour", 8], "--tpu or --target-rate"),
        (["--workers", 0], "at least 1"),
        (["--split", "dev"], "it has train, validation"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(built, flags, named):
    result = shardkit("doctor", built, *flags)
    assert result.exit_code == 2
    assert named in result.stderr


def test_every_loader_that_is_timed_has_the_augmentation(built, monkeypatch):
    timed, run = [], examination.run_loader

    def noting(runtime, seconds):
        found = run(runtime, seconds)
        timed.append(runtime.counters.totals()["augment"])
        return found

    monkeypatch.setattr(examination, "run_loader", noting)
    assert (
        shardkit("doctor", built, "--seconds=1", "--image-size=32", "--augment=Blur").exit_code == 0
    )
    assert len(timed) >= 2
    assert all(timed)
