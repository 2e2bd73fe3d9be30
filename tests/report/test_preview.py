from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from shardkit import open_dataset
from shardkit.loaders import NumpyLoader
from shardkit.loaders.augment import Blur, RandAugment
from shardkit.report.drawing import CAPTION, GAP, overlaid
from tests.support.annotated import extent
from tests.support.commands import shardkit
from tests.support.datasets import build_folders


@pytest.mark.parametrize("training", [True, False])
def test_a_preview_holds_the_loaders_first_batch_pixel_for_pixel(built, tmp_path, training):
    flags = ["--batch", 8, "--image-size", 32, "--seed", 3, *["--evaluation"] * (not training)]
    flags += ["--augment", "RandAugment(3)", "--augment", "blur"] * training
    assert shardkit("preview", built, "--to", tmp_path / "batch.png", *flags).exit_code == 0
    sheet = np.asarray(Image.open(tmp_path / "batch.png"))
    options = {"global_batch_size": 8, "image_size": 32, "seed": 3, "training": training}
    with NumpyLoader(
        built, "train", **options, augment=[RandAugment(3), Blur()] * training
    ) as loader:
        images = next(iter(loader))["image"]
    for number, image in enumerate(images):
        top, left = GAP + number // 4 * (32 + CAPTION + GAP), GAP + number % 4 * (32 + GAP)
        assert np.array_equal(sheet[top : top + 32, left : left + 32], image)
        assert sheet[top + 32 : top + 32 + CAPTION, left : left + 32].min() < 128  # its label


def test_a_grey_split_smaller_than_the_batch_is_shown_whole(tmp_path, monkeypatch):
    output = build_folders(tmp_path, {"ant": 3}, channels=1)
    monkeypatch.chdir(tmp_path)
    assert "3 images of train" in shardkit("preview", output, "--image-size", 32).stdout
    assert Image.open("preview.png").size == (3 * (32 + GAP) + GAP, 32 + CAPTION + 2 * GAP)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--split", "dev"], "it has train, validation"),
        (["--augment", "Mixup"], "choose from RandAugment"),
        (["--to", "manifest.json"], ".png"),
        (["--image-size", 30_000], "256 megapixels"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(built, flags, named):
    result = shardkit("preview", built, *flags)
    assert result.exit_code == 2
    assert named in result.stderr


def test_boxes_and_masks_are_drawn_over_their_images(drawn, tagged, tmp_path):
    record = next(one for one in open_dataset(drawn).splits["train"] if len(one.boxes) == 1)
    blank, inside = 0 * record.image, record.segmentation > 0
    masked = overlaid(blank, {"segmentation": record.segmentation}, [])
    assert np.array_equal(masked.any(axis=2), inside)
    boxed = overlaid(blank, vars(record) | {"segmentation": None}, [""] * 3).any(axis=2)
    assert np.abs(extent(boxed) - extent(inside)).max() <= 1
    assert 0 < boxed.sum() < inside.sum()
    for uri in (drawn, tagged):
        assert (
            shardkit("preview", uri, "--to", tmp_path / "p.png", "--image-size=16").exit_code == 0
        )
    assert "red, green" in Path(drawn, "report.html").read_text()
    assert "sea, sky" in Path(tagged, "report.html").read_text()
