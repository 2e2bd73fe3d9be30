"""What a release stored still opens. The fixtures beside this file are never regenerated."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import shardkit
from shardkit.loaders import Mixture, NumpyLoader, Part
from shardkit.pipelines import build
from shardkit.verify import verify
from tests.support.datasets import picture
from tests.support.images import psnr
from tests.support.loading import take
from tests.support.memory_source import InMemory

FIXTURE = Path(__file__).with_name("format-1")
DATASET = FIXTURE / "dataset"
CONTENTS = json.loads((FIXTURE / "contents.json").read_text(encoding="utf-8"))
CHECKPOINTS = json.loads((FIXTURE / "checkpoints.json").read_text())
NEWER_CHECKPOINTS = json.loads(FIXTURE.with_name("state-format-2.json").read_text())


@pytest.mark.parametrize("version", [1, 2])
def test_a_format_1_dataset_opens_whole(version):
    dataset, expected = shardkit.open_dataset(DATASET, version=version), CONTENTS[version - 1]
    assert not verify(dataset)
    assert dataset.classes == expected["classes"]
    assert [list(reject) for reject in dataset.rejects] == expected["rejects"]
    assert {
        name: [[r.id, r.label, r.meta, hashlib.sha256(r.encoded).hexdigest()[:16]] for r in split]
        for name, split in dataset.splits.items()
    } == expected["splits"]


def test_a_loader_gives_the_pictures_that_were_stored():
    options = {"global_batch_size": 32, "image_size": 12, "training": False, "crop": "stretch"}
    loader = NumpyLoader(DATASET, "train", **options)
    (batch,) = loader
    ids = loader.split.ids(batch["index"][batch["mask"]])
    assert ids == [record[0] for record in CONTENTS[1]["splits"]["train"]]
    for name, image in zip(ids, batch["image"], strict=False):
        assert psnr(image, picture(int(name), (12, 12))) > 20  # another picture gives about 10


@pytest.mark.parametrize("saved", CHECKPOINTS, ids=["before an append", "balanced", "after"])
def test_a_format_1_checkpoint_resumes_to_the_pinned_order(saved):
    loader = NumpyLoader(DATASET, "train", **saved["options"])
    loader.load_state_dict(saved["state"])
    assert [batch["index"].tolist() for batch in take(loader, 6)] == saved["next"]


@pytest.mark.parametrize("saved", NEWER_CHECKPOINTS, ids=lambda saved: saved["name"])
def test_a_format_2_checkpoint_resumes_to_the_pinned_order(saved):
    loader = NumpyLoader(
        Mixture([Part(DATASET, **part) for part in saved["parts"]]), **saved["options"]
    )
    loader.load_state_dict(saved["state"])
    assert [batch["index"].tolist() for batch in take(loader, 6)] == saved["next"]


def test_a_format_1_dataset_takes_an_append(tmp_path):
    copy = shutil.copytree(DATASET, tmp_path / "copy")
    row = {"n": 200, "label": "b", "meta": {"age": 1, "weight": 0.5, "site": "x"}}
    result = build(InMemory([row]), copy, append=True)
    assert (result.version, result.records, result.rejects) == (3, 31, 1)
    assert shardkit.open_dataset(copy).classes == [*CONTENTS[1]["classes"], "b"]


def test_a_newer_format_is_refused_with_advice_to_upgrade(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": "shardkit", "format_version": 2}')
    with pytest.raises(shardkit.UnsupportedFormatError, match="Upgrade shardkit"):
        shardkit.open_dataset(tmp_path)
    loader = NumpyLoader(DATASET, "train", **CHECKPOINTS[0]["options"])
    with pytest.raises(shardkit.UnsupportedFormatError, match="upgrade shardkit"):
        loader.load_state_dict(CHECKPOINTS[0]["state"] | {"format": 3})
