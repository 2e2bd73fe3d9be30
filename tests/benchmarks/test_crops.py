"""Grain and SPDL are given the same work as the other loaders."""

import importlib
import io
import random
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import RandomResizedCrop

from benchmarks.contenders.work import RATIO, SCALE, SIDE


@pytest.fixture
def crops():
    """Importing it sets OpenCV's threads for the whole process."""
    threads = cv2.getNumThreads()
    random.seed(0)
    yield importlib.import_module("benchmarks.contenders.crops")
    cv2.setNumThreads(threads)


@pytest.fixture
def pngs(crops, monkeypatch):
    """Pillow stands in for kornia-rs, which only the peers' environments have."""

    def decode(data, size, mode):
        pixels = np.asarray(Image.open(io.BytesIO(data)))
        return pixels.reshape(*size, {"mono": 1, "rgb": 3}[mode])

    kornia = SimpleNamespace(io=SimpleNamespace(decode_image_png_u8=decode))
    monkeypatch.setitem(sys.modules, "kornia_rs", kornia)
    return importlib.import_module("benchmarks.contenders.pngs")


@pytest.mark.parametrize("size", [(800, 600), (400, 800)])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("letterbox", [False, True])
def test_a_png_is_cropped_or_letterboxed_and_at_times_mirrored(
    pngs, monkeypatch, size, mode, letterbox
):
    waves = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    photo = Image.fromarray(waves).resize(size).convert(mode)
    photo.save(data := io.BytesIO(), "PNG")
    monkeypatch.setattr(pngs, "random_box", lambda *_: (40, 80, 500, 300))
    cropped = photo.resize((SIDE, SIDE), box=(80, 40, 380, 540))
    wanted = np.atleast_3d(ImageOps.pad(photo, (SIDE, SIDE)) if letterbox else cropped) * 1.0
    batch = pngs.png_batch([data.getvalue()] * 8, channels=len(mode), letterbox=letterbox)
    straight = [np.abs(image - wanted).mean() < 2 for image in batch]
    mirrored = [np.abs(image[:, ::-1] - wanted).mean() < 2 for image in batch]
    assert straight == [not each for each in mirrored]
    assert 0 < sum(mirrored) < 8


@pytest.mark.parametrize("shape", [(256, 341), (800, 533), (100, 1_500)])
def test_boxes_are_distributed_as_torchvisions(crops, shape):
    torch.manual_seed(0)
    image = torch.empty(shape)
    theirs = [RandomResizedCrop.get_params(image, SCALE, RATIO) for _ in range(4_000)]
    ours = [crops.random_box(*shape) for _ in range(4_000)]
    ours, theirs = (np.percentile(boxes, [10, 50, 90], axis=0) for boxes in (ours, theirs))
    assert np.abs((ours - theirs) / (shape * 2)).max() < 0.03


@pytest.mark.parametrize("side", [150, 300, 500, 1_000, 1_900])
@pytest.mark.parametrize(("mode", "progressive"), [("RGB", False), ("RGB", True), ("L", False)])
def test_an_image_is_its_box_or_the_mirror_image_at_every_decoding_scale(
    crops, monkeypatch, side, mode, progressive
):
    waves = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    photo = Image.fromarray(waves).resize((side + 91, side + 57)).convert(mode)
    photo.save(data := io.BytesIO(), "JPEG", quality=95, progressive=progressive)
    monkeypatch.setattr(crops, "random_box", lambda *_: (40, 80, side, side))
    box = (80, 40, 80 + side, 40 + side)
    wanted = np.asarray(photo.convert("RGB").resize((SIDE, SIDE), box=box), float)
    batch = crops.augmented_batch([data.getvalue()] * 8)
    straight = [np.abs(image - wanted).mean() < 2 for image in batch]
    mirrored = [np.abs(image[:, ::-1] - wanted).mean() < 2 for image in batch]
    assert straight == [not each for each in mirrored]
    assert 0 < sum(mirrored) < 8
