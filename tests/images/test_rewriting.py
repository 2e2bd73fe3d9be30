"""JPEGs that the kernel cannot decode are stored as baseline ones, without loss where possible."""

import io
import itertools
import re

import cv2
import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings, strategies as st
from PIL import Image

from shardkit import Settings
from shardkit.images.convert import convert
from shardkit.images.faults import BadImage
from shardkit.kernel import binding
from tests.support.datasets import encoded
from tests.support.images import psnr
from tests.support.kernel import SAMPLINGS, entry_points_of, jpeg, scene

PROGRESSIVE = jpeg(scene(90, 120), progressive=True)


def assert_stored_without_loss(data, channels=3):
    stored = convert(data, Settings(channels=channels, quality=10))
    assert np.array_equal(simplejpeg.decode_jpeg(stored.data), simplejpeg.decode_jpeg(data))
    assert stored.entry_points is not None
    assert stored.entry_points == entry_points_of(stored.data)
    return stored.data


@settings(max_examples=200)
@given(
    st.tuples(*[st.integers(1, 150)] * 2),
    st.sampled_from(list(SAMPLINGS)),
    st.integers(1, 100),
    st.one_of(st.just(0), st.integers(1, 40)),
)
def test_any_progressive_jpeg_keeps_its_pixels(size, sampling, quality, restart):
    data = jpeg(scene(*size), sampling, quality=quality, restart=restart, progressive=True)
    assert_stored_without_loss(data, 1 if sampling == "grey" else 3)


def test_it_has_the_very_scan_that_libjpeg_writes_for_the_same_coefficients():
    for sampling in ("4:2:0", "4:4:4"):
        progressive, baseline = (
            jpeg(scene(96, 128), sampling, progressive=p) for p in (True, False)
        )
        stored = assert_stored_without_loss(progressive)
        assert stored[stored.index(b"\xff\xda") :] == baseline[baseline.index(b"\xff\xda") :]


@pytest.mark.parametrize("level", [0, 255, None], ids=["black", "white", "noise"])
def test_the_emptiest_and_the_fullest_files_have_room(level):
    noise = np.random.default_rng(0).choice(np.uint8([0, 255]), (1000, 1000, 3))
    pixels = noise[:200] if level is None else np.full_like(noise, level)
    for sampling, channels in (("4:4:4", 3), ("grey", 1)):
        assert_stored_without_loss(jpeg(pixels, sampling, quality=100, progressive=True), channels)


def test_its_colour_profile_and_its_comment_stay():
    data = encoded(
        Image.fromarray(scene(50, 50)), progressive=True, icc_profile=b"x" * 99, comment=b"hi"
    )
    info = Image.open(io.BytesIO(assert_stored_without_loss(data))).info
    assert (info["icc_profile"], info["comment"], "progressive" in info) == (
        b"x" * 99,
        b"hi",
        False,
    )


def test_a_video_frame_that_leaves_out_the_usual_huffman_tables_keeps_its_pixels():
    data = jpeg(scene(90, 120))
    assert_stored_without_loss(data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :])


def test_a_scan_for_each_component_keeps_its_pixels():
    greys = [jpeg(scene(40, 56, seed), "grey") for seed in range(3)]
    frame, scan = greys[0].index(b"\xff\xc0"), greys[0].index(b"\xff\xda")
    data = greys[0][:frame] + b"\xff\xc0\0\x11\x08\0\x28\0\x38\3\1\x11\0\2\x11\0\3\x11\0"
    data += greys[0][frame + 13 : scan]
    for number, grey in enumerate(greys, start=1):
        data += grey[scan : scan + 5] + bytes([number]) + grey[scan + 6 : -2]
    assert entry_points_of(data + b"\xff\xd9") is None
    assert_stored_without_loss(data + b"\xff\xd9")


def test_a_sampling_that_the_kernel_lacks_is_encoded_anew():
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    data = cv2.imencode(".jpg", scene(90, 120), options)[1].tobytes()
    stored = convert(data, Settings()).data
    assert entry_points_of(stored)
    assert psnr(simplejpeg.decode_jpeg(stored), simplejpeg.decode_jpeg(data)) > 30


def test_a_rewrite_with_other_pixels_is_never_stored(monkeypatch):
    monkeypatch.setattr(binding, "make_sequential", lambda *_: jpeg(scene(90, 120, seed=1)))
    stored = convert(PROGRESSIVE, Settings()).data
    assert psnr(simplejpeg.decode_jpeg(stored), simplejpeg.decode_jpeg(PROGRESSIVE)) > 30


@pytest.mark.parametrize("options", [{}, {"short_side": 100}], ids=["copy", "shrink"])
def test_a_hole_in_any_scan_but_the_last_is_rejected_and_padding_is_not(options):
    data = jpeg(scene(500, 500), progressive=True)
    starts = [found.start() for found in re.finditer(b"\xff\xda", data)]
    long_scans = [at for at, end in itertools.pairwise(starts) if end - at > 4000]
    assert len(long_scans) > 2
    for at in long_scans:
        with pytest.raises(BadImage):
            convert(data[: at + 500] + bytes(2000) + data[at + 2500 :], Settings(**options))
    padded_header = data.replace(b"\xff\xc4", bytes(100) + b"\xff\xc4", 1)
    for padded in (padded_header, data[:-2] + bytes(3000) + data[-2:]):
        assert convert(padded, Settings(**options)).height == options.get("short_side", 500)
