"""The kernel's JPEG decoder against libjpeg-turbo."""

import itertools
import re

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings, strategies as st
from PIL import Image

from shardkit.kernel.binding import Drawing, Filter, PictureCache, Status, read_header
from tests.support.datasets import encoded
from tests.support.images import every_format
from tests.support.kernel import (
    CODE_PATHS,
    SAMPLINGS,
    code_path,
    draw,
    jpeg,
    mutated,
    random_box,
    rows_for,
    scene,
    with_segment,
)


@st.composite
def jpegs(choose, least=1, most=150):
    height, width = choose(st.tuples(*[st.integers(least, most)] * 2))
    data = jpeg(
        scene(height, width, choose(st.integers(0, 99))),
        choose(st.sampled_from(list(SAMPLINGS))),
        quality=choose(st.integers(1, 100)),
        optimize=choose(st.booleans()),
        restart=choose(st.one_of(st.just(0), st.integers(1, 40), st.integers(1, 65_535))),
    )
    plain = read_header(data).restart_interval or choose(st.booleans())
    return data if plain else with_segment(data)


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).max()


def assert_like_libjpeg(data):
    assert np.array_equal(draw(data, channels=1, strict=True), simplejpeg.decode_jpeg(data, "GRAY"))
    header = read_header(data)
    # libjpeg rounds interpolated colour before converting it; and if that is at most two samples
    # wide it repeats them instead.
    if header.mcu_width == 8 or header.width > 4:
        allowed = 1 if header.mcu_width == header.mcu_height == 8 else 2
        assert difference(draw(data), simplejpeg.decode_jpeg(data)) <= allowed


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_every_small_size_decodes_as_libjpeg_does(sampling):
    for height, width in itertools.product([*range(1, 19), 31, 32, 33], repeat=2):
        assert_like_libjpeg(jpeg(scene(height, width), sampling))


@pytest.mark.parametrize("optimize", [False, True])
def test_every_quality_decodes_as_libjpeg_does(optimize):
    for quality, sampling in itertools.product(range(1, 101), SAMPLINGS):
        assert_like_libjpeg(jpeg(scene(45, 67), sampling, quality=quality, optimize=optimize))


@settings(max_examples=300)
@given(jpegs())
def test_any_baseline_jpeg_decodes_as_libjpeg_does(data):
    assert_like_libjpeg(data)


def test_quantizers_of_16_bits_decode_as_libjpeg_does():
    data = encoded(Image.fromarray(scene(40, 56)), qtables=[[300] * 64, [260] * 64])
    assert b"\xff\xc1" in data  # an extended frame, which is not baseline
    assert_like_libjpeg(data)


@given(jpegs(least=64), st.sampled_from([2, 4, 8]))
def test_a_shrunk_decode_is_libjpegs_to_within_rounding(data, shrink):
    header = read_header(data)
    size = {"min_height": -(-header.height // shrink), "min_width": -(-header.width // shrink)}
    grey = simplejpeg.decode_jpeg(data, "GRAY", **size)
    assert difference(draw(data, shrink=shrink, channels=1), grey) <= 1
    if header.mcu_height == header.mcu_width:  # else the kernel keeps more colour than libjpeg
        assert difference(draw(data, shrink=shrink), simplejpeg.decode_jpeg(data, **size)) <= 3


@settings(max_examples=150)
@given(jpegs(), st.sampled_from([1, 1, 2, 4, 8]), st.integers(0, 2**32))
def test_skipping_work_changes_no_pixel(data, shrink, seed):
    random, whole, cache = (
        np.random.default_rng(seed),
        draw(data, shrink=shrink),
        PictureCache(1, 2**30),
    )
    for _ in range(8):
        box = random_box(random, *read_header(data)[:2], shrink)
        top, left, height, width = (edge // shrink for edge in box)
        if shrink == 1:
            assert np.array_equal(draw(data, box), whole[top : top + height, left : left + width])
        size = tuple(random.integers(1, 70, 2).tolist())
        from_all_of_it = draw(data, box, size, shrink=shrink, cache=cache)
        assert np.array_equal(draw(data, box, size, shrink=shrink), from_all_of_it)


def test_only_what_a_crop_needs_is_decoded():
    """Seen by spoiling the coded MCUs on all four sides of it, which a wider crop notices."""
    data = jpeg(scene(160, 160), restart=1)
    scan_at = read_header(data).scan_at
    first, *pieces = re.split(b"(\xff[\xd0-\xd9])", data[scan_at:])
    for mcu in range(1, 100):
        row, column = divmod(mcu, 10)
        if not (3 <= row <= 6 and 2 <= column <= 5):
            pieces[2 * mcu - 1] = b"\0"
    spoilt = b"".join([data[:scan_at], first, *pieces])
    box = (52, 36, 56, 56)
    assert np.array_equal(draw(spoilt, box), draw(data, box))
    for wider in [(44, 36, 64, 56), (52, 28, 56, 64), (52, 36, 64, 56), (52, 36, 56, 64)]:
        assert draw(spoilt, wider) is Status.DAMAGED


@settings(max_examples=200)
@given(jpegs(), st.sampled_from([1, 2, 4, 8]), st.sampled_from(Filter), st.integers(0, 2**32))
def test_vector_and_portable_code_give_the_same_pixels(data, shrink, filter, seed):
    random = np.random.default_rng(seed)
    box = random_box(random, *read_header(data)[:2], shrink)
    size = tuple(random.integers(1, random.choice([8, 200]), 2).tolist())
    options = {"flip": bool(seed % 2), "channels": 1 if seed % 5 == 0 else 3, "filter": filter}
    results = []
    for name in CODE_PATHS:
        with code_path(name):
            results.append(draw(data, box, size, shrink=shrink, **options))
    assert results[0].shape == (*size, options["channels"])
    assert np.array_equal(*results)


@settings(max_examples=20)
@given(st.lists(jpegs(), min_size=2, max_size=40), st.integers(0, 2**32))
def test_pixels_do_not_depend_on_which_images_share_a_call(files, seed):
    random = np.random.default_rng(seed)
    boxes = [random_box(random, *read_header(data)[:2]) for data in files]
    files[0] = files[0][:-4]  # a damaged neighbour
    images, crops, outputs = zip(
        *(rows_for(data, box, (33, 40)) for data, box in zip(files, boxes, strict=True)),
        strict=True,
    )
    assert Drawing(np.concatenate(images), np.concatenate(crops), channels=3).render().failed == 1
    for data, box, output in list(zip(files, boxes, outputs, strict=True))[1:]:
        assert np.array_equal(output, draw(data, box, (33, 40)))


def test_one_decode_serves_several_crops():
    data, boxes = jpeg(scene(120, 150)), [(3, 5, 40, 30), (70, 100, 50, 50), (0, 60, 9, 9)]
    images, crops, outputs = zip(*(rows_for(data, box, (32, 32)) for box in boxes), strict=True)
    assert not Drawing(images[0], np.concatenate(crops)[None], channels=3).render().failed
    for box, output in zip(boxes, outputs, strict=True):
        assert np.array_equal(output, draw(data, box, (32, 32)))


@pytest.mark.parametrize("kind", ["progressive", "rgb", "cmyk", "ycck", "stray bytes"])
def test_other_kinds_of_jpeg_are_left_to_a_library(kind):
    assert draw(every_format()[f"jpeg {kind}"][0]) is Status.UNSUPPORTED


@pytest.mark.parametrize(
    "box", [(-1, 0, 5, 5), (0, 0, 21, 5), (0, 28, 5, 5), (0, 0, 0, 5), (2**62, 0, 2**62, 5)]
)
def test_a_crop_outside_its_image_is_refused(box):
    assert draw(jpeg(scene(20, 30)), box, (4, 4)) is Status.BAD_CROP


def test_the_kernel_and_libjpeg_agree_on_which_mutated_files_are_sound():
    """A build must accept nothing that libjpeg would not, and a loader all that libjpeg did."""
    random, seen = np.random.default_rng(0), set()
    originals = [jpeg(scene(40, 50), kind, restart=n) for kind in SAMPLINGS for n in (0, 2)]
    originals += [jpeg(scene(90, 90), optimize=True), jpeg(scene(200, 200), quality=50)]
    for original in originals * 400:
        data = mutated(original, random)
        if (header := read_header(data)) is None or header.height * header.width > 10**6:
            continue
        try:
            sound = simplejpeg.decode_jpeg(data, "GRAY") is not None
        except ValueError:
            sound = False
        in_a_build, in_a_loader = draw(data, strict=True), draw(data)
        assert sound or isinstance(in_a_build, Status)
        assert not (sound and in_a_loader is Status.DAMAGED)
        seen.add((sound, in_a_loader.name if isinstance(in_a_loader, Status) else "OK"))
    assert seen >= {(True, "OK"), (True, "UNSUPPORTED"), (False, "DAMAGED"), (False, "UNSUPPORTED")}
