"""A dataset keeps the listing and pixel rules that made it, and is told where they are wrong."""

import json
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pytest

from shardkit import UnsupportedFormatError, open_dataset, pipelines
from shardkit.pipelines import Folder, Settings, plan, plan_maker, planner
from shardkit.pipelines.sources.rules import LISTING_RULES, ListingRules
from tests.compatibility.first_rules import CASES
from tests.support.advice import draw
from tests.support.datasets import snapshot, write_files
from tests.support.dicom import dicom_file
from tests.support.sources import Listed
from tests.support.writers import build_in_order

DIGESTS = json.loads(Path(__file__).with_name("first-rules.json").read_text())
RAMP = np.tile(np.arange(256, dtype=np.uint16) * 16, (4, 1))


@pytest.mark.parametrize("case", CASES)
def test_the_first_rules_list_what_the_release_did_and_warn(case, tmp_path):
    kind, files, options = CASES[case]
    source = getattr(pipelines, kind)(write_files(tmp_path, files), **options)
    first = Listed(source, rules=ListingRules(version=1))
    assert first.digest == DIGESTS[case] != Listed(source).digest
    assert "overwrite=True would correct" in first.warnings


@pytest.mark.parametrize(
    "data",
    [imagecodecs.png_encode(RAMP), dicom_file(RAMP, 12, PresentationLUTShape="INVERSE")],
    ids=["12 bits", "inverse"],
)
def test_an_old_dataset_repairs_and_grows_by_its_own_rules_until_it_is_overwritten(data, tmp_path):
    folder = write_files(draw(tmp_path / "in", ["b/@eaDir/0.jpg"]), {"a/1": data})
    source, output, settings = Folder(folder), tmp_path / "out", Settings(encoding="raw", shards=1)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        list_rows = planner.list_rows
        patch.setattr(planner, "list_rows", lambda *a: list_rows(*a[:2], ListingRules(version=1)))
        patch.setattr(plan_maker, "CONVERTER", 1)
        patch.setattr(plan_maker.PlanMaker, "_with_source_bits", lambda _, selection, __: selection)
        build_in_order(source, output, settings)
    stored = json.loads((path := output / "_shardkit/v1/plan.json").read_text())
    del stored["listing_rules"], stored["converter"]
    path.write_text(json.dumps(stored))

    def images():
        return {record.id: record.image for record in open_dataset(output).splits["train"]}

    shards, before = snapshot(output), images()
    next(output.glob("*.tfrecord")).unlink()
    with pytest.warns(UserWarning, match="would correct") as caught:
        build_in_order(source, output, settings)
    assert ["@eaDir" in str(one.message) for one in caught] == [True, False]
    assert snapshot(output) == shards

    write_files(folder, {"a/2": data})
    with pytest.warns(UserWarning, match="would correct"):
        build_in_order(source, output, append=True)
    assert np.array_equal(images()["a/2"], before["a/1"])

    build_in_order(source, output, settings, overwrite=True)
    assert sorted(images()) == ["a/1", "a/2"]
    assert np.abs(images()["a/1"] - before["a/1"].astype(int)).max() > 200


def test_newer_listing_rules_are_refused(tmp_path):
    source = Folder(draw(tmp_path / "in", ["a/0.jpg"]))
    build_in_order(source, tmp_path / "out")
    stored = json.loads((path := tmp_path / "out/_shardkit/v1/plan.json").read_text())
    path.write_text(json.dumps(stored | {"listing_rules": {"version": LISTING_RULES + 1}}))
    with pytest.raises(UnsupportedFormatError, match="Upgrade"):
        plan(source, tmp_path / "out", append=True)
