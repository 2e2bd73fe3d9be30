"""Text columns that one Arrow array of strings cannot hold."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from shardkit import open_dataset
from shardkit.pipelines import Listing, Settings, Source, Table, plan
from shardkit.support import arrow
from tests.support.datasets import encoded, picture, snapshot, write_files
from tests.support.writers import build_in_order

ROWS = 2_200


class Wordy(Source):
    """One of its columns has a megabyte in each row."""

    def __init__(self, column):
        self.column = column

    def entries(self, columns):
        ids = pa.array([f"{n:04}" for n in reversed(range(ROWS))])
        chunks = [
            pc.binary_join_element_wise(ids[start : start + 200], "x" * 10**6, "")
            for start in range(0, ROWS, 200)
        ]
        table = {"id": ids, "location": ids, "size": np.ones(ROWS, int), "meta/caption": ids}
        return Listing(pa.table(table | {self.column: pa.chunked_array(chunks)}))

    def read(self, entry):
        return encoded(picture(0, (8, 8)))


@pytest.mark.parametrize("column", ["id", "meta/caption"])
def test_a_column_of_more_than_2_gib_is_planned(column, tmp_path):
    planned = plan(Wordy(column), tmp_path, Settings(keep=["caption"], shards=8))
    assert planned.summary()["splits"]["train"]["rows"] == ROWS


def test_widened_columns_give_the_same_dataset_through_a_repair_and_an_append(
    tmp_path, monkeypatch
):
    source = write_files(tmp_path / "in", {f"{n}.jpg": encoded(picture(n)) for n in range(20)})
    settings = Settings(keep=["caption"], validation=0.3, group_by="caption", max_rejects=0.5)

    def build_twice(output):
        for rows in (range(12), range(22)):
            lines = [f"{n},{'xy'[n % 2]},words {n % 7}\n" for n in (*rows, 3)]
            write_files(source, {"labels.csv": "id,label,caption\n" + "".join(lines)})
            build_in_order(Table(source), output, settings, append=True)
            min(output.glob("*.tfrecord")).unlink()
            build_in_order(Table(source), output, settings)
        return snapshot(output, "*")

    usual = build_twice(tmp_path / "usual")
    monkeypatch.setattr(arrow, "MOST_NARROW_BYTES", 16)
    assert build_twice(tmp_path / "widened") == usual
    assert open_dataset(tmp_path / "widened").manifest.accounting.records == 20


@pytest.mark.parametrize("left_out", [range(0), range(5, 9), range(0, 10**6, 3), range(10**6)])
def test_rows_are_chosen_as_by_a_filter_and_long_runs_are_not_copied(left_out):
    numbers = np.arange(10**6)
    table = pa.table({"number": pa.chunked_array([numbers[:70], numbers[70:]])})
    mask = pa.chunked_array([~np.isin(numbers, left_out)])
    chosen = arrow.where(table, mask)
    assert chosen.equals(table.filter(mask))
    if len(left_out) < 10:
        assert np.shares_memory(chosen["number"].chunks[-1].to_numpy(), numbers)
