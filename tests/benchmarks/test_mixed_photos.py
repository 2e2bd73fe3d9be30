"""The mixed photos are what the docs say. No test needs the Debian packages."""

import io
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, JpegImagePlugin

from benchmarks import __main__ as command, build_suite, mixed, photos
from benchmarks.contenders.work import labelled

SOURCES = [(2560, 1600), (1280, 1024), (451, 300)]


@pytest.fixture(scope="module")
def recipes():
    return [mixed.recipe(number, SOURCES) for number in range(2_000)]


def test_a_photo_is_an_undistorted_crop_that_is_never_enlarged(recipes):
    for recipe in recipes:
        left, top, right, bottom = recipe.box
        (width, height), (source_width, source_height) = recipe.size, SOURCES[recipe.source]
        assert 0 <= left <= right - width <= source_width - width
        assert 0 <= top <= bottom - height <= source_height - height
        assert width / height == pytest.approx((right - left) / (bottom - top), rel=0.01)


def test_sizes_and_settings_come_in_the_documented_shares(recipes):
    def share(holds):
        return np.mean([holds(recipe) for recipe in recipes])

    long_sides = [max(recipe.size) for recipe in recipes]
    assert 300 <= min(long_sides) < 320
    assert 1_900 < max(long_sides) <= 2_000
    assert share(lambda r: 400 <= max(r.size) <= 1_000) == pytest.approx(0.77, abs=0.03)
    assert share(lambda r: 60 <= r.quality <= 98) == 1
    assert share(lambda r: r.subsampling == "4:2:0") == pytest.approx(0.75, abs=0.03)
    assert share(lambda r: r.optimize) == pytest.approx(1 / 3, abs=0.03)
    assert share(lambda r: r.progressive) == pytest.approx(0.03, abs=0.01)
    assert share(lambda r: r.grey) == pytest.approx(0.02, abs=0.01)


def test_a_file_is_encoded_as_its_recipe_says():
    source = Image.effect_noise((80, 60), 50).convert("RGB")
    plain = mixed.Recipe(0, (0, 0, 80, 60), (40, 30), 80, "4:2:2", False, False, False)

    def render(**changes):
        return mixed.render(plain._replace(**changes), [source])

    image = Image.open(io.BytesIO(render()))
    assert (image.size, image.mode, JpegImagePlugin.get_sampling(image)) == ((40, 30), "RGB", 1)
    assert "progressive" not in image.info
    assert "progressive" in Image.open(io.BytesIO(render(progressive=True))).info
    assert Image.open(io.BytesIO(render(grey=True))).mode == "L"
    assert len(render(optimize=True)) < len(render()) < len(render(quality=95))


def test_fewer_are_a_subset_and_files_repeat_only_past_the_distinct_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "CACHE", tmp_path)
    monkeypatch.setattr(photos, "DISTINCT_MIXED_PHOTOS", 6)
    monkeypatch.setattr(mixed, "large_photographs", list)
    few, many = photos.mixed_photos(3), photos.mixed_photos(12)
    contents = [Path(path).read_bytes() for path, _ in labelled(many)]
    assert (len(set(contents)), build_suite.count_jpegs(many)) == (6, 12)
    assert contents[6:] == contents[:6]
    assert [Path(path).read_bytes() for path, _ in labelled(few)] == contents[:3]


def test_photos_of_800_px_are_cut_from_at_least_as_many_pixels():
    for number in range(500):
        recipe = mixed.recipe(number, SOURCES, long_side=800)
        left, top, right, bottom = recipe.box
        assert max(recipe.size) == 800
        assert right - left >= recipe.size[0]
        assert bottom - top >= recipe.size[1]


def test_the_progressive_photos_hold_the_pixels_of_the_mixed_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "CACHE", tmp_path)
    monkeypatch.setattr(mixed, "large_photographs", list)
    usual, progressive = (
        [Image.open(path) for path, _ in labelled(photos.mixed_photos(3, mix))]
        for mix in ("mixed", "progressive")
    )
    assert ["progressive" in image.info for image in progressive] == [True] * 3
    assert [image.tobytes() for image in progressive] == [image.tobytes() for image in usual]


def test_missing_photographs_give_the_install_command_and_later_suites_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "CACHE", tmp_path)
    monkeypatch.setattr(mixed, "_DEBIAN_SHARE", tmp_path)
    done = CliRunner().invoke(command.main, ["mixed_raw", "planning", "--prepare"])
    assert done.exit_code == 1
    assert "sudo apt-get install mate-backgrounds plasma-workspace-wallpapers" in done.output
    assert "Planning" in done.output
