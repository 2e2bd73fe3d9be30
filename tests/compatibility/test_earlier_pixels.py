"""Appending to datasets whose pixels and annotations an earlier release read by other rules.

The release in each name wrote that dataset of `release-pixels/`, from the files of `STORED` in its
`sources/`. They are never regenerated.
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from shardkit import ConflictError, SourceError, open_dataset
from shardkit.pipelines import Entry, Listing, Settings, Source, build
from shardkit.verify import verify
from tests.support.datasets import snapshot

FIXTURE = Path(__file__).with_name("release-pixels")
STORED = {
    "e6d514f-mixed": ["12-bit.png", "floats.tif", "fourth-band.tif", "inverse.dcm"],
    "e6d514f-full": ["16-bit.png", "unit-floats.tif"],
    "0dc49a1-mixed": ["12-bit.png", "floats.tif", "icon.png", "fourth-band.tif", "inverse.dcm"],
    "0dc49a1-plain": ["photo.jpg", "8-bit.png"],
    "0dc49a1-boxes": ["turned.jpg"],
    "0dc49a1-masks": ["turned.jpg"],
}
RAW = {"encoding": "raw", "channels": 1}


class Files(Source):
    """A name that begins with `new/` is the same file under another id."""

    def __init__(self, names, annotations=""):
        self.names, self.annotations = names, annotations

    def entries(self, columns):
        rows = [
            {"id": name, "location": name, "size": len(self.content(name)), "label": "a"}
            for name in self.names
        ]
        if self.annotations not in ANNOTATIONS:
            return [Entry(**row) for row in rows]
        return Listing(pa.Table.from_pylist([row | ANNOTATIONS[self.annotations] for row in rows]))

    def content(self, name):
        return (FIXTURE / "sources" / name.removeprefix("new/")).read_bytes()

    def read(self, entry):
        return self.content(entry.location)


ANNOTATIONS = {
    "masks": {"mask_location": "mask.png", "mask_size": 1, "mask_handle": None},
    "boxes": {
        "box_labels": ["a"],
        "boxes": [0, 0, 0.5, 0.25],
        "box_is_crowd": [False],
        "source_id": "1",
        "source_id_is_text": False,
        "source_height": 8,
        "source_width": 8,
    },
}


@pytest.fixture
def append(tmp_path):
    """Appends one file to a copy of a dataset, and gives that copy's records by id."""

    def run(dataset, name, *, lists_old=True, accept_layout=False, **settings):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        copy = shutil.copytree(FIXTURE / dataset, tmp_path / "copy")
        source = Files([*STORED[dataset] * lists_old, f"new/{name}"], dataset.split("-")[1])
        build(source, copy, Settings(**RAW, **settings), append=True, accept_layout=accept_layout)
        return {record.id: record for record in open_dataset(copy).splits["train"]}

    return run


@pytest.mark.parametrize(
    ("dataset", "name"),
    [
        ("e6d514f-full", "16-bit.png"),
        ("e6d514f-full", "unit-floats.tif"),
        *(("0dc49a1-mixed", name) for name in STORED["0dc49a1-mixed"] if name != "floats.tif"),
    ],
)
@pytest.mark.parametrize("lists_old", [True, False])
def test_a_file_that_is_still_read_in_the_same_way_is_appended(append, dataset, name, lists_old):
    records = append(dataset, name, lists_old=lists_old)
    assert np.array_equal(records[f"new/{name}"].image, records[name].image)


@pytest.mark.parametrize(
    ("dataset", "name", "brightest"),
    [
        ("e6d514f-mixed", "8-bit.png", 200),
        ("e6d514f-full", "12-bit.png", 16),  # a dim image among those of 16 bits
        ("0dc49a1-mixed", "8-bit.png", 200),
        ("0dc49a1-plain", "12-bit.png", 255),
        ("0dc49a1-plain", "floats.tif", 255),
    ],
)
def test_a_file_that_no_stored_record_contradicts_is_appended(append, dataset, name, brightest):
    assert append(dataset, name)[f"new/{name}"].image.max() == brightest


def test_floats_can_join_jpegs_and_pngs_that_are_gone(append):
    assert (
        append("0dc49a1-plain", "floats.tif", lists_old=False)["new/floats.tif"].image.max() == 255
    )


@pytest.mark.parametrize(
    ("dataset", "name", "settings", "cause"),
    [
        ("e6d514f-mixed", "12-bit.png", {}, "scaled 12-bit.png from 0 to 65,535"),
        ("e6d514f-mixed", "floats.tif", {}, "stretched floats.tif"),
        ("e6d514f-mixed", "fourth-band.tif", {}, "fourth band of fourth-band.tif for alpha"),
        ("e6d514f-mixed", "inverse.dcm", {}, "PresentationLUTShape of inverse.dcm"),
        ("e6d514f-full", "floats.tif", {}, "scaled unit-floats.tif from 0 to 1"),
        ("0dc49a1-mixed", "floats.tif", {}, "stretched floats.tif"),
        ("0dc49a1-mixed", "unit-floats.tif", {}, "stretched floats.tif"),
        ("0dc49a1-mixed", "12-bit.png", {"value_range": (0, 99)}, "scale 0 to 4,095"),
        ("0dc49a1-mixed", "icon.png", {"background": "black"}, "laid icon.png over white"),
        ("0dc49a1-boxes", "turned.jpg", {"upright_annotations": True}, "on the stored pixels"),
        ("0dc49a1-masks", "turned.jpg", {"upright_annotations": True}, "on the stored pixels"),
        ("0dc49a1-masks", "turned.jpg", {"binary_masks": True}, "the values 0, 255"),
    ],
)
def test_an_append_that_would_disagree_stops_and_names_overwrite(
    append, dataset, name, settings, cause
):
    with pytest.raises(ConflictError, match=f"{cause}.*overwrite=True"):
        append(dataset, name, **settings)


def test_the_scale_that_the_stop_offers_matches_the_stored_records(append):
    with pytest.raises(ConflictError, match=r"give: source_bits=16$"):
        append("e6d514f-mixed", "12-bit.png")
    records = append("e6d514f-mixed", "12-bit.png", source_bits=16)
    assert np.array_equal(records["new/12-bit.png"].image, records["12-bit.png"].image)


@pytest.mark.parametrize(
    ("dataset", "name", "brightest"),
    [("e6d514f-mixed", "12-bit.png", 255), ("0dc49a1-mixed", "floats.tif", 255 * 600 // 4095)],
)
def test_where_the_old_files_are_gone_it_is_a_question(append, dataset, name, brightest):
    with pytest.raises(SourceError, match=r"cannot be checked.*overwrite=True.*accept_layout"):
        append(dataset, name, lists_old=False)
    records = append(dataset, name, lists_old=False, accept_layout=True)
    assert records[f"new/{name}"].image.max() == brightest


@pytest.mark.parametrize(
    ("dataset", "answers", "field"),
    [
        ("0dc49a1-boxes", {"upright_annotations": False}, "boxes"),
        ("0dc49a1-masks", {"binary_masks": False, "upright_annotations": False}, "segmentation"),
    ],
)
def test_only_the_answers_that_match_the_stored_annotations_are_offered(
    append, dataset, answers, field
):
    offered = ", ".join(f"{name}=False" for name in answers)
    with pytest.raises(SourceError, match=f"overwrite=True.*give: {offered}$") as stop:
        append(dataset, "turned.jpg")
    assert not any(f"give {name}=True" in str(stop.value) for name in answers)
    new, old = append(dataset, "turned.jpg", **answers).values()
    assert np.array_equal(getattr(new, field), getattr(old, field))


@pytest.mark.parametrize("dataset", ["0dc49a1-boxes", "0dc49a1-masks"])
def test_a_shard_with_annotations_that_would_be_asked_about_is_repaired(dataset, tmp_path):
    copy = shutil.copytree(FIXTURE / dataset, tmp_path / "copy")
    next(copy.glob("*.tfrecord")).unlink()
    build(Files(STORED[dataset], dataset.split("-")[1]), copy, Settings(**RAW))
    assert snapshot(copy) == snapshot(FIXTURE / dataset)


def test_a_shard_that_comes_out_the_same_is_repaired(tmp_path):
    copy = shutil.copytree(FIXTURE / "0dc49a1-plain", tmp_path / "copy")
    (copy / "train-00000-of-00001.tfrecord").unlink()
    settings = Settings(**RAW)
    assert build(Files(STORED["0dc49a1-plain"]), copy, settings).shards_written == 1
    assert snapshot(copy) == snapshot(FIXTURE / "0dc49a1-plain")
    assert not verify(open_dataset(copy))
