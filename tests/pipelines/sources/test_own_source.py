"""The `Source` protocol, as docs/custom-sources.md promises it."""

import csv
import sqlite3
from contextlib import closing

import openpyxl
import pyarrow as pa
import pytest

from shardkit import open_dataset, pipelines
from shardkit.errors import SourceError
from shardkit.pipelines import Entry, Folder, Listing, Settings, Source, Table, build
from tests.support.datasets import snapshot, write_files
from tests.support.sources import images, saved

FILES = images("cat/1.jpg", "cat/2.jpg", "dog/1.jpg")


class Database(Source):
    def __init__(self, path):
        self.path = path

    def query(self, *arguments):
        with closing(sqlite3.connect(self.path)) as database:
            return database.execute(*arguments).fetchall()

    def entries(self, columns):
        for name, size in self.query("SELECT name, length(data) FROM photos ORDER BY name DESC"):
            yield Entry(
                id=name, location=f"row {name}", size=size, label=name[:3], meta={"n": size}
            )

    def read(self, entry):
        return self.query("SELECT data FROM photos WHERE name = ?", [entry.id])[0][0]


class Given(Source):
    def __init__(self, listing):
        self.listing = listing

    def entries(self, columns):
        return self.listing

    def defaults(self):
        return {"encoding": "png"}


def test_a_source_of_a_few_lines_gives_the_same_shards_as_a_built_in_one(tmp_path):
    with closing(sqlite3.connect(tmp_path / "photos.db")) as database, database:
        database.execute("CREATE TABLE photos (name, data)")
        database.executemany("INSERT INTO photos VALUES (?, ?)", FILES.items())
    build(Database(tmp_path / "photos.db"), tmp_path / "own")
    build(Folder(write_files(tmp_path / "folder", FILES)), tmp_path / "usual")
    assert snapshot(tmp_path / "own") == snapshot(tmp_path / "usual") != {}


@pytest.mark.parametrize("name", ["Folder", "Landmarks", "RSNA", "Table", "TFRecords"])
def test_the_built_in_sources_use_the_same_protocol(name):
    assert isinstance(getattr(pipelines, name)("anywhere"), Source)


def test_a_listing_may_be_a_table_with_rejects_counts_and_defaults_of_its_own(tmp_path):
    write_files(tmp_path, FILES)
    names = [*FILES, "gone.jpg", "blurred.jpg"]
    columns = {"id": names, "location": [f"{tmp_path}/{name}" for name in names], "size": [1] * 5}
    columns |= {"reason": [None] * 4 + ["blurred"], "detail": [None] * 4 + ["Out of focus."]}
    source = Given(Listing(pa.table(columns), left_out={"night": 7}))
    build(source, tmp_path / "out", Settings(**source.defaults(), max_rejects=0.5))
    manifest = open_dataset(tmp_path / "out").manifest
    assert manifest.encoding == "png"
    assert manifest.accounting.rejects == {"blurred": 1, "missing": 1}
    assert (manifest.accounting.rows_in, manifest.accounting.left_out) == (12, {"night": 7})


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([], "lists no images"),
        ([Entry(id="a", location="x", size="large")], "wrong type"),
        ([Entry(id="a", location="x", size=1, label=n) for n in (1, 2)], "two labels"),
    ],
)
def test_a_source_that_breaks_the_protocol_is_told_how(tmp_path, entries, message):
    with pytest.raises(SourceError, match=message):
        build(Given(entries), tmp_path)


def test_ids_and_labels_that_look_like_formulas_stay_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", '=HYPERLINK("x","y")', "a,=1+1"]
    with open(tmp_path / "labels.csv", "w", newline="") as file:
        rows = [(name, "=2+2") for name in (*FILES, *risky)]
        csv.writer(file).writerows([("id", "label"), *rows])
    saved(write_files(tmp_path, FILES) / "=1+1.jpg", "=3+3")
    build(Table(tmp_path), tmp_path / "out", Settings(max_rejects=0.9))
    sheet = openpyxl.Workbook().active
    with open(tmp_path / "out/rejects.csv", newline="") as file:
        for row in csv.reader(file):
            sheet.append(row)
    cells = [cell for row in sheet.iter_rows() for cell in row]
    assert not [cell for cell in cells if cell.data_type == "f" or cell.value[0] in "=+-@"]
    assert {cell.value.removeprefix("'") for cell in sheet["A"][1:]} == set(risky)
    dataset = open_dataset(tmp_path / "out")
    assert {reject.id for reject in dataset.rejects} == set(risky)
    assert list(dataset.classes) == ["=2+2"]
