import pytest

from shardkit.cli import source_options
from shardkit.errors import SourceError
from shardkit.pipelines import Landmarks
from tests.support.datasets import write_files
from tests.support.sources import Listed, saved, tarred, zipped

LABELS = {"0012345678901234": "5", "1234e56789012345": "5", "abcdef0123456789": "203092"}
TRAIN_CSV = "id,landmark_id\n" + "".join(f"{name},{label}\n" for name, label in LABELS.items())


def laid_out(ids, folder=""):
    return {f"{folder}{'/'.join(name[:3])}/{name}.jpg": name.encode() for name in ids}


KAGGLE = laid_out(LABELS, "train/") | laid_out(["fff0"], "test/") | laid_out(["eee0"], "index/")
KAGGLE |= {"train.csv": TRAIN_CSV, "sample_submission.csv": "id,landmarks\n"}


def test_kaggles_folder_its_zip_and_the_full_release_list_alike(tmp_path, bucket):
    members = list(laid_out(LABELS).items())
    release = {f"train/images_00{n}.tar": tarred(dict(members[n::2])) for n in range(2)}
    release |= {
        "test/images_000.tar": tarred(laid_out(["fff0"])),
        "index/images_000.tar": b"unread",
    }
    release["train.csv"] = "id,url,landmark_id\n" + "".join(
        f'{name},"http://example.com/a,b.jpg",{label}\n' for name, label in LABELS.items()
    )
    for source in (
        write_files(tmp_path / "kaggle", KAGGLE),
        saved(tmp_path / "a.zip", zipped(KAGGLE)),
        saved(tmp_path / "b.zip", zipped({f"gld/{name}": data for name, data in KAGGLE.items()})),
        write_files(tmp_path / "release", release),
        bucket.copy_in(tmp_path / "kaggle", "kaggle"),
        bucket.copy_in(tmp_path / "release", "release"),
    ):
        listed = Listed(Landmarks(source))
        assert listed.splits() == {"train": LABELS, "test": {"fff0": None}}
        assert listed.contents() == {name: name.encode() for name in LABELS}
        assert not listed.notes


def test_train_clean_picks_its_rows_from_the_tars(tmp_path):
    first, second, _ = LABELS
    tars = write_files(tmp_path / "tars", {"images_000.tar": tarred(laid_out(LABELS))})
    many = " ".join(f"{n:016x}" for n in range(10_000))  # longer than `csv` takes by default
    clean = saved(tmp_path / "clean.csv", f"landmark_id,images\n7,{first} {second}\n8,{many}\n")
    listed = Listed(Landmarks(tars, labels=clean))
    assert listed.contents() == {name: name.encode() for name in (first, second)}
    assert (listed.labels()[second], len(listed.reasons())) == ("7", 10_000)
    assert "No row mentions 1 image" in listed.notes
    saved(clean, "landmark_id,images\n7,\n")
    assert Listed(Landmarks(tars, labels=clean)).reasons() == {"line 2": "no_id"}
    saved(clean, f"landmark_id,images\n7,{first} {second}\n8,{first}\n")
    with pytest.raises(SourceError, match="'7' on line 2 and '8' on line 3"):
        Listed(Landmarks(tars, labels=clean))


def test_a_missing_file_shows_the_path_that_was_tried(tmp_path):
    write_files(tmp_path, KAGGLE | {"train.csv": TRAIN_CSV + "fff0,1\n"})
    row = Listed(Landmarks(tmp_path)).rows["train", "fff0"]
    assert (row["reason"], row["location"]) == ("missing", f"{tmp_path}/train/f/f/f/fff0.jpg")


def test_splits_may_be_given_one_by_one(tmp_path):
    write_files(tmp_path, KAGGLE | {"val.csv": "id,landmark_id\neee0,5\n"})
    roots = {"train": tmp_path, "validation": tmp_path / "index", "test": tmp_path / "test"}
    splits = Listed(Landmarks(roots, labels={"validation": tmp_path / "val.csv"})).splits()
    assert splits == {"train": LABELS, "validation": {"eee0": "5"}, "test": {"fff0": None}}


def test_another_layout_is_refused_with_what_to_do(tmp_path):
    write_files(tmp_path, KAGGLE | {"train.csv": "id,label\na,1\n"})
    with pytest.raises(SourceError, match=r"lacks 'landmark_id'.*use Table"):
        Listed(Landmarks(tmp_path))
    with pytest.raises(SourceError, match=r"train has no train\.csv"):
        Listed(Landmarks(tmp_path / "train"))
    with pytest.raises(SourceError, match=r"nowhere\.csv does not exist"):
        Listed(Landmarks(tmp_path, labels="nowhere.csv"))


def test_kaggle_inputs_are_known_by_their_layout_and_not_their_name(tmp_path, monkeypatch):
    monkeypatch.setattr(source_options, "KAGGLE_INPUT", tmp_path)
    assert source_options.find_on_kaggle("landmarks") is None
    write_files(tmp_path / "landmark-faces", {"train.csv": "id,x\n", "train/a.jpg": b"x"})
    write_files(tmp_path / "datasets/me/copy", KAGGLE)
    rsna = {"train.csv": "patient_id,image_id,cancer\n", "train_images/1/2.dcm": b"x"}
    write_files(tmp_path / "competitions/breasts", rsna)
    assert source_options.find_on_kaggle("landmarks") == f"{tmp_path}/datasets/me/copy"
    assert source_options.find_on_kaggle("rsna") == f"{tmp_path}/competitions/breasts"
    assert source_options.find_on_kaggle("folder") is None
