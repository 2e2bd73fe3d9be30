"""What today's code does with a dataset of release 0dc49a1.

The release built `dataset/` from `first.csv` and appended `second.csv`, with a hold-out that has
patients and identical files on both sides. `source/` has four more images than those name.
"""

import shutil
from pathlib import Path

import pytest

import shardkit
from shardkit.pipelines import Settings, Table
from shardkit.verify import verify
from tests.support.advice import follow_every_offer, sides_of
from tests.support.datasets import snapshot, write_files
from tests.support.writers import build_in_order

FIXTURE = Path(__file__).with_name("release-0dc49a1")
SETTINGS = Settings(short_side=24, validation=0.25, keep=["age"], shards=2)
TABLE = (FIXTURE / "second.csv").read_text()
NEW_ROWS = "".join(f"{n},{('cat', 'dog')[n % 2]},p{n - 22},{n}\n" for n in range(28, 32))


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FIXTURE / "dataset", tmp_path / "copy")


def source(tmp_path, table=TABLE):
    return Table(FIXTURE / "source", labels=write_files(tmp_path, {"t.csv": table}) / "t.csv")


@pytest.mark.parametrize(
    "table", [TABLE, TABLE.replace(",30\n", ",thirty\n")], ids=["same", "ages"]
)
def test_the_same_build_again_writes_nothing_and_reports_the_leaks(table, copy, tmp_path):
    before = snapshot(copy, "*")
    result = build_in_order(source(tmp_path, table), copy, SETTINGS)
    assert snapshot(copy, "*").items() >= before.items()  # the fixture lacks only its report
    assert (result.version, result.shards_written) == (2, 0)
    leaks = [note for note in result.notes if "leak" in note]
    assert "in 3 cases, one set of identical files" in leaks[0]
    assert "value of 'patient_id'" in leaks[1]


@pytest.mark.parametrize(
    "table",
    [
        TABLE.replace("00,cat", "00,dog"),
        TABLE + NEW_ROWS,
        TABLE.rpartition("27,")[0],
        TABLE.replace("\n", ",train\n")
        .replace("age,train", "age,split")
        .replace("30,train", "30,test"),
    ],
    ids=["a label", "more ids", "fewer ids", "a split"],
)
def test_other_ids_labels_or_splits_stop_the_same_build(table, copy, tmp_path):
    with pytest.raises(shardkit.ConflictError, match=r"source now gives .*overwrite=True"):
        build_in_order(source(tmp_path, table), copy, SETTINGS)
    assert snapshot(copy, "*") == snapshot(FIXTURE / "dataset", "*")


def test_a_shard_of_jpegs_is_not_repaired_since_they_come_out_otherwise(copy, tmp_path):
    for name in ("train-00001-of-00002.tfrecord", "validation-g2-00000-of-00001.tfrecord"):
        (copy / name).unlink()
    before = snapshot(copy)
    with pytest.raises(shardkit.ConflictError, match=r"came out differently.*overwrite=True"):
        build_in_order(source(tmp_path), copy, SETTINGS)
    assert snapshot(copy) == before


def test_an_append_works_with_either_answer_about_the_patients(copy, tmp_path):
    labels = write_files(tmp_path, {"t.csv": TABLE + NEW_ROWS}) / "t.csv"
    before = sides_of(shardkit.open_dataset(copy))
    _, datasets = follow_every_offer(
        "table", FIXTURE / "source", copy, "--labels", labels, "--append"
    )
    assert list(datasets) == ["--group-by ''", "--group-by patient_id"]
    for dataset in datasets.values():
        assert sides_of(dataset).items() > before.items()
        assert (dataset.version, len(sides_of(dataset)), verify(dataset)) == (3, 32, [])
    assert sides_of(datasets["--group-by patient_id"])["28"] in {
        before[f"{n}"] for n in range(24, 28)
    }


def test_grouping_cannot_begin_where_the_stored_records_groups_are_unknown(copy, tmp_path):
    only_new = source(tmp_path, TABLE.partition("\n")[0] + "\n" + NEW_ROWS)
    grouped = Settings(**SETTINGS.fixed() | {"group_by": "patient_id"})
    with pytest.raises(shardkit.ConflictError, match=r"28 records .* not known.*overwrite=True"):
        build_in_order(only_new, copy, grouped, append=True)


def test_an_unfinished_append_is_converted_again(copy, tmp_path):
    shutil.copy(copy / "_shardkit/v1/manifest.json", copy / "manifest.json")
    (copy / "_shardkit/v2/manifest.json").unlink()
    ungrouped = Settings(**SETTINGS.fixed() | {"group_by": ""})
    result = build_in_order(source(tmp_path), copy, ungrouped, append=True)
    assert (result.version, result.records, result.rows_converted) == (2, 28, 4)
    assert "converted again" in " ".join(result.notes)
    assert not verify(shardkit.open_dataset(copy))
