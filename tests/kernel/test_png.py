"""The kernel's PNG decoder against the pixels that went in, and against zlib."""

import io
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image

from shardkit.images.png import DEFLATED_AT, encode_png, png_file
from shardkit.kernel.binding import Drawing, PictureCache, Status
from tests.support.datasets import encoded
from tests.support.kernel import CODE_PATHS, code_path, draw, jpeg, png, random_box, rows_for, scene

STRATEGIES = [zlib.Z_DEFAULT_STRATEGY, zlib.Z_RLE, zlib.Z_HUFFMAN_ONLY, zlib.Z_FIXED]


@st.composite
def images(choose):
    """Photos; and flat, striped or noisy ones, for long runs, far matches and long codes."""
    height, width = choose(st.tuples(*[st.integers(1, 200)] * 2))
    pixels = scene(height, width, choose(st.integers(0, 99))) & choose(
        st.sampled_from([255, 248, 128])
    )
    pixels[: choose(st.integers(0, height)) // 2] = 0
    if period := choose(st.sampled_from([0, 0, 0, 2, 5, 9])):
        pixels = pixels[:, np.arange(width) % period]
    return np.ascontiguousarray(pixels[..., : choose(st.sampled_from([1, 3]))])


@st.composite
def pngs(choose):
    pixels = choose(images())
    return pixels, png(
        pixels,
        choose(st.lists(st.integers(0, 4), min_size=1, max_size=6)),
        level=choose(st.sampled_from([0, 1, 6, 9])),
        strategy=choose(st.sampled_from(STRATEGIES)),
        memory=choose(st.sampled_from([1, 8, 9])),
    )


@settings(max_examples=300)
@given(pngs(), st.sampled_from(CODE_PATHS), st.integers(0, 2**32))
def test_any_filters_and_any_deflate_give_the_exact_pixels_of_any_crop(example, path, seed):
    (pixels, data), random = example, np.random.default_rng(seed)
    channels = pixels.shape[2]
    with code_path(path):
        assert np.array_equal(draw(data, channels=channels), pixels)
        for cache in (None, None, PictureCache(1, 2**30)):
            top, left, height, width = box = random_box(random, *pixels.shape[:2])
            part = draw(data, box, channels=channels, cache=cache)
            assert np.array_equal(part, pixels[top : top + height, left : left + width])


@given(images())
def test_our_pngs_and_those_of_earlier_releases_are_exact_in_every_decoder(pixels):
    ours = encode_png(pixels)
    earlier = cv2.imencode(".png", np.ascontiguousarray(pixels[..., ::-1]))[1].tobytes()
    Image.open(io.BytesIO(ours)).verify()  # the chunks' checksums
    assert np.array_equal(np.asarray(Image.open(io.BytesIO(ours))).reshape(pixels.shape), pixels)
    for data in (ours, earlier):
        assert np.array_equal(draw(data, channels=pixels.shape[2]), pixels)


@settings(max_examples=20)
@given(st.lists(pngs(), min_size=2, max_size=12), st.integers(0, 2**32))
def test_pixels_do_not_depend_on_which_images_share_a_call(examples, seed):
    random = np.random.default_rng(seed)
    files = [data for _, data in examples] + [jpeg(scene(40, 50, n)) for n in range(5)]
    files = [files[n] for n in random.permutation(len(files))]
    files.insert(1, png_file(40, 40, 3, zlib.compress(bytes(2000))))  # too few rows
    images, crops, outputs = zip(*(rows_for(data, None, (33, 40)) for data in files), strict=True)
    assert Drawing(np.concatenate(images), np.concatenate(crops), channels=3).render().failed == 1
    for number in {*range(len(files))} - {1}:
        assert np.array_equal(outputs[number], draw(files[number], None, (33, 40)))


def test_rows_below_a_crop_are_not_inflated():
    pixels = scene(100, 80)
    rows = zlib.decompress(encode_png(pixels)[DEFLATED_AT - 2 : -16])
    upper_half = png_file(100, 80, 3, zlib.compress(rows[: len(rows) // 2]))
    assert np.array_equal(draw(upper_half, (10, 0, 40, 80)), pixels[10:50])
    assert draw(upper_half, (10, 0, 41, 80)) is Status.DAMAGED


def test_a_mutated_stream_gives_what_zlib_gives_wherever_zlib_takes_it():
    random, seen = np.random.default_rng(0), set()
    for strategy in STRATEGIES * 400:
        pixels = scene(30, 40)[..., :1] & 240
        stream = bytearray(png(pixels, [0], strategy=strategy)[DEFLATED_AT - 2 : -16])
        stream[random.integers(2, len(stream))] ^= 1 << random.integers(8)
        found = draw(png_file(30, 40, 1, bytes(stream)), channels=1)
        try:
            rows = zlib.decompressobj(-15).decompress(stream[2:], 30 * 41)
        except zlib.error:
            rows = b""
        if is_whole := len(rows) == 30 * 41 and not any(rows[::41]):
            assert np.array_equal(found, np.frombuffer(rows, np.uint8).reshape(30, 41, 1)[:, 1:])
        seen.add((is_whole, found is Status.DAMAGED))
    assert seen >= {(True, False), (False, True)}


@pytest.mark.parametrize("mode", ["P", "RGBA", "LA", "1", "I;16"])
def test_other_kinds_of_png_are_left_to_a_library(mode):
    assert draw(encoded(Image.new(mode, (20, 20)), "PNG")) is Status.UNSUPPORTED


def test_a_header_cannot_claim_more_pixels_than_its_data_can_hold():
    data = png_file(2**27, 2**27, 3, zlib.compress(bytes(100)))
    assert draw(data, (2**27 - 1, 0, 1, 1)) is Status.DAMAGED
