"""The doctor's reasoning, on made-up measurements."""

import json

import pytest

from shardkit import UsageError
from shardkit.loaders.diagnostics.doctor.examination import steady_rate
from shardkit.loaders.diagnostics.doctor.measurements import (
    Changes,
    LoaderRun,
    Measurements,
    StorageSpeed,
    Workload,
)
from shardkit.loaders.diagnostics.doctor.remedies import try_remedies
from shardkit.loaders.diagnostics.doctor.verdict import judge
from shardkit.loaders.diagnostics.host.tpus import find_tpu
from shardkit.loaders.diagnostics.statistics.advice import Setup

HOST = {"cpus": 8, "workers": 8, "side": 256, "reads": 1e9, "bandwidth": 1e12, "remote": False}
HOST |= {"latency": 0.01, "raw_gain": 4}


def diagnose(workload=None, *, kernel="avx2", has_time=True, **differences):
    """A host whose core decodes 1,000 images/s at 256 px, and whose storage gives `reads`."""
    host = HOST | differences

    def run(changes, reads=1e9):
        workers, side = changes.workers or host["workers"], changes.short_side or host["side"]
        raw = changes.encoding == "raw"
        decoded = workers * 1000 * (256 / side) ** 2 * (host["raw_gain"] if raw else 1)
        setup = Setup(workers, host["cpus"], side, 256, "raw" if raw else "jpeg", None)
        return LoaderRun(
            min(decoded, reads), 250_000 if raw else 30_000, reads < decoded / 2, setup
        )

    workload = workload or Workload()
    loader, storage = (
        run(Changes(), host["reads"]),
        StorageSpeed(host["latency"], host["bandwidth"]),
    )
    trials = try_remedies(
        loader, workload, storage=storage, remote=host["remote"], run=run, has_time=lambda: has_time
    )
    measured = Measurements(
        split="train",
        records=1_440_000,
        cpus=host["cpus"],
        storage=storage,
        loader=loader,
        one_core=run(Changes(workers=1)).images_per_second,
        trials=trials,
        kernel=kernel,
        notes=(),
    )
    return judge(measured, workload)


def steps(diagnosis):
    return [(step.cause, step.predicted_images_per_second) for step in diagnosis.remedies]


def values(diagnosis):
    return {name: figure["value"] for name, figure in diagnosis.as_json()["figures"].items()}


@pytest.mark.parametrize(
    ("planted", "cause", "advice"),
    [
        ({"reads": 500}, "storage", 'cache="'),
        ({"reads": 5000, "remote": True}, "storage", "this host's region"),
        ({"side": 1024}, "oversized", "--short-side 256 (about 43.2 GB)"),
        ({"workers": 1}, "workers", "workers=8"),
    ],
)
def test_one_cause_gets_one_remedy(planted, cause, advice):
    diagnosis = diagnose(**planted)
    assert (diagnosis.verdict, diagnosis.bottleneck) == ("slow", cause)
    assert steps(diagnosis) == [(cause, 8000)]
    assert advice in diagnosis.remedies[0].advice


@pytest.mark.parametrize("host", [{}, {"remote": True}, {"remote": True, "reads": 7000}])
def test_a_healthy_host_is_blamed_for_nothing(host):
    diagnosis = diagnose(**host)
    assert (diagnosis.verdict, diagnosis.bottleneck, diagnosis.remedies) == ("healthy", None, [])


def test_a_slow_model_leaves_even_a_slow_loader_blameless():
    diagnosis = diagnose(Workload(target_rate=50), side=1024, workers=1)
    assert (diagnosis.verdict, diagnosis.bottleneck, diagnosis.remedies) == ("met", None, [])


def test_remedies_build_on_each_other_and_stop_at_the_target():
    planted = {"reads": 10, "side": 512, "workers": 1}
    every = [("storage", 250), ("oversized", 1000), ("workers", 8000), ("cpu", 32_000)]
    assert steps(diagnose(Workload(target_rate=20_000), **planted)) == every
    assert steps(diagnose(Workload(target_rate=900), **planted)) == every[:2]
    hurried = diagnose(has_time=False, **planted)
    assert steps(hurried) == every[:1]
    assert "--seconds" in hurried.notes[0]


def test_raw_pixels_are_advised_only_if_storage_can_carry_them():
    workload = Workload(target_rate=100_000)
    carried = diagnose(workload, bandwidth=5e9)
    assert steps(carried) == [("cpu", 20_000)]
    assert carried.remedies[0].build_flags == ["--short-side", "256", "--encoding", "raw"]
    diagnosis = diagnose(workload, bandwidth=1e9)
    assert (diagnosis.verdict, diagnosis.bottleneck, diagnosis.remedies) == ("missed", "cpu", [])
    assert "100 CPUs" in diagnosis.notes[0]


def test_a_probe_of_the_page_cache_sets_no_limit_and_the_advice_states_the_need():
    (remedy,) = diagnose(Workload(target_rate=100_000), bandwidth=1e9, latency=2e-5).remedies
    assert remedy.predicted_images_per_second == 32_000
    assert "fit in memory, or come from storage at 8.0 GB/s" in remedy.advice


@pytest.mark.parametrize(("gain", "expected"), [(1.1, []), (1.25, [("cpu", 10_000)])])
def test_raw_pixels_are_advised_for_a_fifth_more(gain, expected):
    assert steps(diagnose(Workload(target_rate=100_000), raw_gain=gain)) == expected


def test_a_pods_target_is_shared_between_its_hosts_and_idle_time_is_priced():
    workload = Workload(tpu=find_tpu("v3-32"), target_rate=128_000, batch=2048, price_per_hour=32)
    diagnosis = diagnose(workload)
    expected = {
        "hosts": 4,
        "device_memory_gb": 16,
        "total_memory_gb": 512,
        "batch_a_device": 64,
        "needed_images_per_second": 32_000,
        "needed_bytes_per_second": 960e6,
        "needed_cpus": 32,
        "epoch_seconds": 45,
        "idle_fraction": 0.75,
        "idle_cost_an_hour": 24,
        "idle_cost_an_epoch": 0.3,
    }
    assert {name: values(diagnosis)[name] for name in expected} == pytest.approx(expected)
    assert diagnosis.verdict == "missed"


def test_every_figure_says_where_it_comes_from():
    def bases(**workload):
        found = diagnose(Workload(tpu=find_tpu("v3-8"), **workload)).as_json()["figures"]
        return {name: figure["basis"] for name, figure in found.items()}

    assert bases()["images_per_second"] == "measured"
    assert bases()["cores"] == "published"
    assert bases()["epoch_seconds"] == bases()["needed_images_per_second"] == "estimated"
    assert bases(target_rate=5)["needed_images_per_second"] == "given"


def test_a_loader_that_delivered_nothing_still_gets_a_verdict():
    diagnosis = diagnose(Workload(target_rate=100, price_per_hour=8), reads=0)
    assert (diagnosis.verdict, diagnosis.bottleneck) == ("missed", "storage")
    assert json.dumps(diagnosis.as_json(), allow_nan=False)
    assert values(diagnosis)["idle_cost_an_hour"] == 8


@pytest.mark.parametrize(("cpus", "words"), [(8, "a v6e-8 host has 360."), (180, "host has 180.")])
def test_a_tpu_host_is_held_to_the_cpus_that_it_shows(cpus, words):
    workload = Workload(tpu=find_tpu("v6e-8"), target_rate=1e7)
    notes = diagnose(workload, cpus=cpus, workers=cpus).notes
    assert notes[0].endswith(words)
    assert any("is not a v6e-8 host" in note for note in notes) == (cpus == 8)


def test_a_tpu_without_figures_gets_no_target_and_is_not_asked_for_again():
    diagnosis = diagnose(Workload(tpu_without_figures="TPU 8t"))
    assert (diagnosis.verdict, "--tpu" in diagnosis.summary) == ("healthy", False)
    assert "no published figures for the slices and hosts of TPU 8t" in diagnosis.notes[0]


def test_a_batch_that_a_tpu_would_pad_is_noted():
    assert "global batch of 128" in diagnose(Workload(tpu=find_tpu("v3-8"), batch=80)).notes[-1]


@pytest.mark.parametrize(
    ("name", "cores", "devices", "hosts", "memory"),
    [
        ("v2-8", 8, 8, 1, 8),
        ("V3-2048", 2048, 2048, 256, 16),
        ("v4-8", 8, 4, 1, 32),
        ("v5p-128", 128, 64, 16, 95),
        ("v5e-8", 8, 8, 1, 16),
        ("v5litepod-16", 16, 16, 4, 16),
        ("v6e-1", 1, 1, 1, 32),
        ("v6e-256", 256, 256, 64, 32),
    ],
)
def test_a_tpus_name_gives_its_shape(name, cores, devices, hosts, memory):
    tpu = find_tpu(name)
    assert (tpu.cores, tpu.devices, tpu.hosts, tpu.device_memory_gb) == (
        cores,
        devices,
        hosts,
        memory,
    )


def test_the_estimated_target_is_in_the_range_that_users_report_and_follows_the_pixels():
    assert 4200 < find_tpu("v3-8").resnet_rate(224) < 7500
    assert find_tpu("v3-8").resnet_rate(448) == find_tpu("v3-8").resnet_rate(224) / 4


@pytest.mark.parametrize("name", ["", "v3", "a100-8", "v3-0", "v3-9", "v6e-512"])
def test_a_tpu_that_does_not_exist_is_refused(name):
    with pytest.raises(UsageError, match=r"such as v3-8|the nearest size is"):
        find_tpu(name)


def test_a_burst_at_the_end_does_not_flatter_the_rate():
    assert steady_rate([(2, 10), (4, 90), (6, 170)], end=(6.01, 240)) == 40
    assert steady_rate([(0.5, 8), (1, 8)], end=(1, 8)) == 8


@pytest.mark.parametrize("kernel", ["avx2", "neon", "portable"])
def test_the_kernels_code_path_is_named_and_the_slow_one_gets_a_note(kernel):
    diagnosis = diagnose(kernel=kernel)
    assert diagnosis.as_json()["kernel"] == kernel
    assert any("portable code" in note for note in diagnosis.notes) == (kernel == "portable")
