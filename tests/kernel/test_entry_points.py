"""Beginning to decode a JPEG in its middle, by its record's table or by a segment of its own."""

import itertools

import numpy as np
import pytest
import simplejpeg
from crc32c import crc32c

from shardkit.kernel.binding import Status, read_header
from tests.support.kernel import (
    SAMPLINGS,
    draw,
    entry_points_of,
    jpeg,
    random_box,
    scene,
    with_segment,
)

WIDE = jpeg(scene(160, 500), quality=100)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize(("width", "quality"), [(131, 90), (509, 100)])
def test_entry_points_change_no_pixel_for_the_kernel_or_for_libjpeg(sampling, width, quality):
    plain, random = jpeg(scene(150, width), sampling, quality=quality), np.random.default_rng(0)
    data, table = with_segment(plain), entry_points_of(plain)
    assert len(data) > len(plain)
    assert np.array_equal(simplejpeg.decode_jpeg(data), simplejpeg.decode_jpeg(plain))
    for shrink, channels in itertools.islice(itertools.cycle([(1, 3), (1, 1), (2, 3)]), 60):
        box, options = (
            random_box(random, 150, width, shrink),
            {"shrink": shrink, "channels": channels},
        )
        expected = draw(plain, box, **options)
        for file, given in ((data, None), (plain, table), (data, table)):
            assert np.array_equal(draw(file, box, table=given, **options), expected)


def spoilt_from(data, start):
    """With 60 coded bytes zeroed, from `start` or soon after."""
    at = next(n for n in itertools.count(start) if 255 not in data[n - 1 : n + 60])
    return data[:at] + bytes(60) + data[at + 60 :]


def test_a_crop_begins_at_its_entry_point_in_a_segment():
    """Seen by spoiling the rows above it, under a checksum that hides that."""
    data = with_segment(jpeg(scene(160, 160)))
    rest = spoilt_from(data, read_header(data).scan_at)[36:]
    spoilt, box = data[:32] + crc32c(rest).to_bytes(4, "big") + rest, (100, 20, 40, 50)
    assert np.array_equal(draw(spoilt, box), draw(data, box))
    assert not np.array_equal(draw(spoilt, (0, 0, 16, 160)), draw(data, (0, 0, 16, 160)))


def test_a_crop_begins_within_a_row_by_its_records_table():
    spoilt, table = spoilt_from(WIDE, read_header(WIDE).scan_at), entry_points_of(WIDE)
    right, left = (0, 300, 100, 200), (0, 0, 16, 100)
    assert np.array_equal(draw(spoilt, right, table=table), draw(WIDE, right))
    assert not np.array_equal(draw(spoilt, right), draw(WIDE, right))
    assert not np.array_equal(draw(spoilt, left, table=table), draw(WIDE, left))


def test_a_table_adds_under_a_fiftieth_to_a_photo():
    assert 0 < len(entry_points_of(WIDE)) < len(WIDE) / 50


@pytest.mark.parametrize(
    "data", [jpeg(scene(48, 90)), jpeg(scene(160, 160), restart=10)], ids=range(2)
)
def test_a_jpeg_of_few_rows_or_with_restart_markers_gets_no_table(data):
    assert entry_points_of(data) == b""


def test_a_table_that_cannot_be_its_images_is_damage():
    table = entry_points_of(WIDE)
    beyond = table[:-10] + b"\xff" * 10
    for wrong in (b"\0", table[:-10], table + table[-10:], b"\0\0" + table[2:], beyond):
        assert draw(WIDE, table=wrong) is Status.DAMAGED


def test_any_change_to_a_segment_is_damage():
    plain = jpeg(scene(70, 50))
    data = with_segment(plain)
    assert np.array_equal(draw(data, channels=1, strict=True), simplejpeg.decode_jpeg(data, "GRAY"))
    assert np.array_equal(draw(data), draw(plain))
    for at in range(32, 22 + int.from_bytes(data[22:24], "big")):
        assert draw(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]) is Status.DAMAGED
