import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings, strategies as st
from PIL import Image

from shardkit.kernel.binding import Drawing, Filter, Status
from shardkit.kernel.whole_images import resize
from tests.support.images import psnr
from tests.support.kernel import (
    CODE_PATHS,
    PHOTO,
    code_path,
    draw,
    jpeg,
    random_box,
    rows_for,
    scene,
)

SIDES = st.tuples(st.integers(1, 300), st.integers(1, 300))


def by_pillow(pixels, size, filter):
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], filter))


@given(SIDES, SIDES)
def test_lanczos_is_pillows_to_within_rounding(source, size):
    pixels = scene(*source)
    expected = by_pillow(pixels, size, Image.Resampling.LANCZOS)
    assert psnr(resize(pixels, size), expected) > 48


@given(SIDES, st.floats(1, 6))
def test_enlarging_is_pillows_bilinear_to_within_rounding(source, factor):
    pixels, size = scene(*source), tuple(int(side * factor) for side in source)
    expected = by_pillow(pixels, size, Image.Resampling.BILINEAR)
    assert np.abs(draw(pixels, size=size).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("side", [500, 400, 256, 224, 100, 33])
def test_shrinking_is_pillows_antialiased_bicubic_to_within_rounding(side):
    expected = by_pillow(PHOTO, (side, side), Image.Resampling.BICUBIC)
    assert psnr(draw(PHOTO, size=(side, side)), expected) > 50


@pytest.mark.parametrize("filter", Filter)
@pytest.mark.parametrize("source", [(1, 1), (3, 70_000), (70_000, 2), (999, 1001)])
def test_an_even_colour_stays_exact_at_any_scale(source, filter):
    for colour in ((0, 255, 128), (1, 127, 254)):
        pixels = np.full((*source, 3), colour, np.uint8)
        for size in ((1, 1), (40, 37), (300, 2)):
            assert (draw(pixels, size=size, filter=filter) == colour).all()


@pytest.mark.parametrize("filter", Filter)
@pytest.mark.parametrize("period", [2, 3, 5])
@pytest.mark.parametrize("axis", [0, 1])
def test_fine_stripes_shrunk_8_times_turn_grey(axis, period, filter):
    lit = np.indices((480, 480))[axis] % period == 0
    pixels = np.repeat(255 * lit[..., None], 3, axis=2).astype(np.uint8)
    inner = draw(pixels, size=(60, 60), filter=filter)[3:-3, 3:-3]
    assert np.abs(inner - 255 / period).max() < 5  # taking every eighth pixel is off by over 120


@pytest.mark.parametrize("sampling", ["4:2:0", "4:2:2", "4:4:4"])
@pytest.mark.parametrize("side", [224, 64])
def test_saturated_edges_neither_wrap_nor_bleed(sampling, side):
    corners = np.random.default_rng(0).choice([0, 255], (7, 7, 3)).astype(np.uint8)
    data = jpeg(corners.repeat(19, 0).repeat(19, 1), sampling)
    filter = Image.Resampling.BILINEAR if side > 133 else Image.Resampling.BICUBIC
    expected, drawn = (
        by_pillow(simplejpeg.decode_jpeg(data), (side, side), filter),
        draw(data, size=(side, side)),
    )
    # libjpeg clips colours before they are resized, and the kernel after, so edges do differ.
    assert psnr(drawn, expected) > 30
    assert np.abs(drawn.astype(int) - expected).max() < 128


@settings(max_examples=150)
@given(SIDES, SIDES, st.sampled_from([1, 3]), st.sampled_from(Filter), st.integers(0, 2**32))
def test_vector_and_portable_code_give_the_same_pixels(source, size, channels, filter, seed):
    random = np.random.default_rng(seed)
    pixels = random.choice([0, 255, 90], (*source, channels)).astype(np.uint8)  # which overshoots
    box, results = random_box(random, *source), []
    for name in CODE_PATHS:
        with code_path(name):
            results.append(draw(pixels, box, size, channels=channels, filter=filter))
    assert results[0].shape == (*size, channels)
    assert np.array_equal(*results)


@given(SIDES, SIDES)
def test_a_flip_is_an_exact_mirror(source, size):
    data = jpeg(scene(*source))
    assert np.array_equal(draw(data, size=size, flip=True), draw(data, size=size)[:, ::-1])


def test_what_a_target_leaves_of_its_output_is_black():
    pixels = scene(30, 40)
    image, crop, output = rows_for(pixels, size=(50, 60))
    crop[["target_top", "target_left", "target_height", "target_width"]] = 7, 11, 30, 40
    Drawing(image, crop, channels=3).render()
    assert np.array_equal(output, np.pad(pixels, ((7, 13), (11, 9), (0, 0))))


def test_pixels_of_another_size_than_stated_are_damage():
    pixels = scene(30, 40)
    image, crop, _ = rows_for(pixels, (0, 0, 5, 5))
    image["height"] = 31
    Drawing(image, crop, channels=3).render()
    assert image["status"] == Status.DAMAGED
