"""Label files over a limit are refused without being held, and wide ones cost by their width."""

import gzip
import sys
import tracemalloc
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardkit.errors import SourceError
from shardkit.pipelines import Table
from tests.support.datasets import write_files
from tests.support.sources import Listed, saved

MEBIBYTE = 2**20
POOLS = []  # a pool has to outlive its buffers


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "in", {"a.jpg": "x"})


def long_cell(path):
    path.write_bytes(gzip.compress(b"id,label\na,") + gzip.compress(b"x" * MEBIBYTE) * 1025)


def many_lines(path):
    path.write_bytes(gzip.compress(b"a,1\n" * MEBIBYTE) * 40)


def large_member(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("[Content_Types].xml", "xl/worksheets/sheet1.xml"):
            archive.writestr(name, "")
        archive.infolist()[1].file_size = 2**31


def large_file(path):
    with open(path, "wb") as file:
        file.truncate(2**32 + 1)


def repeated_text(path):
    labels = pa.DictionaryArray.from_arrays([0] * 2000, ["x" * MEBIBYTE])
    pq.write_table(
        pa.table({"id": ["a"] * 2000, "label": labels}),
        path,
        store_schema=False,
        dictionary_pagesize_limit=2**22,
    )


def wide(path, columns=20_000, rows="a,1\n"):
    path.write_text("id,label" + "".join(f",c{n}" for n in range(columns)) + f"\n{rows}")


@pytest.mark.parametrize(
    ("write", "limit"),
    [
        (long_cell, "limit of 1 GiB"),
        (large_member, "limit of 1 GiB"),
        (repeated_text, "'label' .* limit of 1 GiB"),
        (large_file, "limit of 4 GiB"),
        (many_lines, "limit of 20 million lines"),
        (wide, "limit of 16,384 columns"),
        (lambda path: wide(path, 10_000, "a,1\n" * 10_000), "fill hardly any"),
        (
            lambda path: saved(path, "".join(f'{{"id":"a","k{n}":1}}\n' for n in range(20_000))),
            "16,384",
        ),
    ],
)
def test_a_file_over_a_limit_is_refused_in_little_memory(write, limit, folder, tmp_path):
    write(tmp_path / "labels")
    pool = pa.proxy_memory_pool(usual := pa.default_memory_pool())
    POOLS.append(pool)
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        with pytest.raises(SourceError, match=limit):
            Listed(Table(folder, labels=tmp_path / "labels"))
        assert tracemalloc.get_traced_memory()[1] + pool.max_memory() < 100 * MEBIBYTE
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)


def test_four_times_the_columns_take_four_times_the_calls(folder, tmp_path):
    def calls(columns):
        wide(tmp_path / "labels", columns, "a,1" + ",0" * columns)
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert Listed(Table(folder, labels=tmp_path / "labels")).labels() == {"a": "1"}
        finally:
            sys.setprofile(None)
        return len(events)

    calls(10)
    assert calls(800) < 4.2 * calls(200)
