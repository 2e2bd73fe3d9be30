import pytest

from shardkit.errors import SourceError, UsageError
from shardkit.pipelines import Folder
from tests.support.datasets import write_files
from tests.support.sources import Listed

PETS = {"cat/1.jpg": "cat", "dog/1.jpg": "dog"}


def listed(root, paths):
    return Listed(Folder(write_files(root, dict.fromkeys(paths.split(), b"x"))))


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("cat/1.jpg dog/1.jpg", {"train": PETS}),
        ("cat/1.jpg", {"train": {"cat/1.jpg": "cat"}}),
        ("0012/a/1.jpg NA/noname", {"train": {"0012/a/1.jpg": "0012", "NA/noname": "NA"}}),
        ("pets/pets/cat/1.jpg pets/pets/dog/1.jpg pets/README.md", {"train": PETS}),
        ("cat/1.jpg dog/1.jpg LICENSE annotations/1.xml", {"train": PETS}),
        (
            "cat/1.jpg dog/1.jpg cat/._1.jpg __MACOSX/cat/1.jpg .ipynb_checkpoints/1.jpg",
            {"train": PETS},
        ),
        (
            "Train/cat/1.jpg Train/dog/1.jpg valid/cat/1.jpg test/7.jpg",
            {"train": PETS, "validation": {"cat/1.jpg": "cat"}, "test": {"7.jpg": None}},
        ),
        (
            "seg_train/seg_train/cat/1.jpg seg_train/seg_train/dog/1.jpg seg_test/unknown/7.jpg",
            {"train": PETS, "test": {"7.jpg": None}},
        ),
        ("bus/1.jpg train/1.jpg", {"train": {"bus/1.jpg": "bus", "train/1.jpg": "train"}}),
        (
            "bullet_train/1 test_tube/1 cat/1",
            {"train": {f"{name}/1": name for name in ("bullet_train", "test_tube", "cat")}},
        ),
    ],
)
def test_classes_and_splits_are_read_from_the_folders(tmp_path, paths, expected):
    assert listed(tmp_path, paths).splits() == expected


def test_a_stray_folder_beside_the_splits_is_counted_and_named(tmp_path):
    found = listed(tmp_path, "train/cat/1.jpg train/dog/1.jpg test/cat/2.jpg pred/1.jpg pred/2.jpg")
    assert found.splits() == {"train": PETS, "test": {"cat/2.jpg": "cat"}}
    assert found.left_out == {"outside_splits": 2}
    assert "in 'pred'" in found.notes


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("train/cat/1.jpg train/dog/1.jpg extra/1.jpg", "could be splits or classes"),
        ("train/1.jpg test/1.jpg extra/1.jpg", "could be splits or classes"),
        ("train/cat/1.jpg val/cat/1.jpg valid/cat/1.jpg", "both 'val' and 'valid'"),
        ("README.md", "Found no images"),
        (".hidden", "Found no files"),
    ],
)
def test_a_layout_that_could_be_misread_is_refused(tmp_path, paths, message):
    with pytest.raises(SourceError, match=message):
        listed(tmp_path, paths)


def test_naming_the_split_makes_every_folder_a_class(tmp_path):
    write_files(tmp_path, {"train/a/1.jpg": b"x", "bus/b/1.jpg": b"x"})
    assert set(Listed(Folder({"train": tmp_path})).labels().values()) == {"train", "bus"}


def test_an_image_outside_the_classes_and_a_document_inside_are_accounted_for(tmp_path):
    found = listed(tmp_path, "cat/1.jpg cat/notes.txt dog/1.jpg loose.jpg")
    assert found.reasons() == {"loose.jpg": "no_label"}
    assert "cat/notes.txt" in found.labels()


def test_labels_for_a_split_that_is_not_there_are_refused(tmp_path):
    write_files(tmp_path, {"cat/1.jpg": b"x"})
    with pytest.raises(UsageError, match="the splits are train"):
        Folder({"train": tmp_path}, labels={"test": "l.csv"})
    with pytest.raises(SourceError, match="has only train"):
        Listed(Folder(tmp_path, labels={"test": "l.csv"}))
    with pytest.raises(UsageError, match="'Train' cannot name a split"):
        Folder({"Train": tmp_path})
