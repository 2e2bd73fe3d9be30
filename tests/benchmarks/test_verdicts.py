"""The arithmetic between runs and the published table."""

from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from benchmarks import __main__ as command
from benchmarks import build_memory, build_suite, report
from benchmarks.cache import REPOSITORY
from benchmarks.results import BuildChecks, Entry, Result, Run
from benchmarks.targets import TARGETS, Target, judge

FASTEST = Target("Load", "jpeg256", "NumpyLoader", 1.6)


def entry(name, *rates, peak_bytes=10**8, absent=""):
    runs = [Run(images=2 * rate, seconds=2, cpu_seconds=4, peak_bytes=peak_bytes) for rate in rates]
    ours = "Loader" in name or "shardkit" in name
    return Entry(name=name, ours=ours, runs=runs, absent=absent)


def result(suite, *entries):
    return Result(suite=suite, machine="2 cores", when="today", entries=list(entries))


def test_a_ratio_compares_medians_with_the_fastest_peer_and_never_with_our_own():
    entries = [
        entry("NumpyLoader", 100, 4_000, 4_100),
        entry("TFLoader", 3_900),
        entry("lucky once", 1_000, 9_000, 1_000),
        entry("steady", 2_000, 2_000, 2_000),
    ]
    assert judge(FASTEST, entries)[1:] == ("fastest peer: steady", "2.00×", "1.6×", "met")


@pytest.mark.parametrize(
    ("rate", "shown", "outcome"), [(1_599, "1.59×", "**missed**"), (1_600, "1.60×", "met")]
)
def test_a_near_miss_is_not_rounded_up_to_the_target(rate, shown, outcome):
    verdict = judge(FASTEST, [entry("NumpyLoader", rate), entry("peer", 1_000)])
    assert (verdict.measured, verdict.outcome) == (shown, outcome)


def test_an_absent_peer_qualifies_a_win_and_cannot_be_beaten():
    entries = [entry("NumpyLoader", 2_000), entry("slow", 100), entry("FFCV", absent="No g++.")]
    assert judge(FASTEST, entries).outcome == "met without FFCV"
    assert judge(FASTEST._replace(against="FFCV"), entries).outcome == "not measured"


def test_every_target_holds_for_collages_and_for_mixed_photos():
    twins = {"jpeg256": "mixed_jpeg256", "jpeg800": "mixed_untouched"}
    twins |= {"raw": "mixed_raw", "build": "mixed_build"}
    collages = [target for target in TARGETS if target.suite in twins]
    assert [target.ratio for target in collages] == [3, 2.2, 2.5, 0.85, 0.85, 0.95, 1.8]
    recipes = [target for target in TARGETS if target.suite in ("randaugment", "simclr")]
    assert [target.ratio for target in recipes] == [5, 2.5, 5]
    assert set(TARGETS) - {*collages, *recipes} == {
        t._replace(suite=twins[t.suite]) for t in collages
    }


@pytest.mark.parametrize(
    ("small", "large", "outcome"), [(800, 950, "met"), (800, 1_000, "**missed**")]
)
def test_memory_and_its_growth_can_each_miss(small, large, outcome):
    assert [row[-1] for row in build_memory.rows(small * 10**6, large * 10**6)] == [outcome] * 2


def test_fidelity_is_the_median_and_the_worst_of_the_photos_that_are_shrunk(tmp_path, monkeypatch):
    (tmp_path / "00").mkdir()
    for number, side in enumerate([256, 300, 300, 300]):
        Image.new("L", (side, 400), side // 3).save(tmp_path / f"00/{number}.jpg")
    scores = iter([30] * 3 + [40] * 3 + [98] * 3)
    monkeypatch.setattr(build_suite, "psnr", lambda *_: next(scores))
    built = result("build")
    built.checks = BuildChecks(psnr=build_suite.fidelity(tmp_path))
    text = " ".join(report.render({"build": built}).split())
    assert "| Contender | Median PSNR | Worst photo |" in text
    assert "| shardkit build | 40.0 dB | 30.0 dB |" in text


def test_psnr_of_an_error_of_one_level_does_not_wrap_around():
    dark = np.zeros((4, 4, 3), np.uint8)
    assert build_suite.psnr(dark, dark + 1) == pytest.approx(48.13, abs=0.01)


def test_suites_run_apart_are_published_together_between_the_markers(tmp_path, monkeypatch):
    page = tmp_path / "benchmarks.md"
    page.write_text(f"Intro\n{report.BEGIN}\nstale\n{report.END}\nMethod\n")
    monkeypatch.setattr(command, "_PAGE", page)
    absent = entry("DALI", absent="No <wheel> |\n here")
    result("jpeg800", entry("NumpyLoader", 1_500), entry("tf.data", 1_000), absent).save(tmp_path)
    result("build", entry("shardkit build", 600), entry("Pillow pool", 400)).save(tmp_path)
    result("mixed_build", entry("shardkit build", 900), entry("FFCV", 450)).save(tmp_path)

    done = CliRunner().invoke(command.main, ["--saved", "--publish", f"--results={tmp_path}"])

    assert done.exit_code == 0, done.output
    text = " ".join(page.read_text().split())
    assert text.startswith(f"Intro {report.BEGIN} ## Targets")
    assert text.endswith(f"{report.END} Method")
    assert "stale" not in text
    assert "| fastest peer: tf.data | 1.50× | 2.2× | **missed** without DALI |" in text
    assert "| Build | fastest peer: Pillow pool | 1.50× | 1.8× | **missed** |" in text
    assert "| Build, mixed photos | fastest peer: FFCV | 2.00× | 1.8× | met |" in text
    assert "| tf.data | 1,000 | | 1 | 1.00× | 2,000 µs | 100.0 MB |" in text
    assert r"DALI is absent. No \<wheel\> \| here" in text
    assert {"1,500", "Pillow pool", "Mixed photos:", "900"} <= set(
        ElementTree.parse(tmp_path / "benchmarks.svg").getroot().itertext()
    )


def test_only_our_own_failure_fails_the_command(tmp_path):
    result("raw", entry("NumpyLoader", absent="ValueError: broken")).save(tmp_path)
    done = CliRunner().invoke(command.main, ["--saved", f"--results={tmp_path}"])
    assert done.exit_code == 1
    assert "NumpyLoader is absent. ValueError: broken" in done.output


def test_the_docs_have_a_place_for_results():
    page = (REPOSITORY / "docs/benchmarks.md").read_text(encoding="utf-8")
    assert "fresh results" in report.splice(page, "fresh results")
