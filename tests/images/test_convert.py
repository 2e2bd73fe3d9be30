import io
import itertools
import struct
import zlib

import numpy as np
import pytest
import simplejpeg
import skimage.data
from PIL import Image, ImageFile, features

from shardkit import MissingDependencyError, Settings
from shardkit.images import convert as converting
from shardkit.images.convert import convert, convert_each
from shardkit.images.faults import BadImage
from shardkit.kernel.binding import read_header
from tests.support.annotated import tagged_as
from tests.support.datasets import encoded
from tests.support.images import GREY, UPRIGHT, every_format, psnr
from tests.support.kernel import (
    SAMPLINGS,
    code_path,
    entry_points_of,
    jpeg,
    mutated,
    scene,
    with_segment,
)

FORMATS = every_format()
PHOTO = Image.fromarray(skimage.data.astronaut())
PHOTO_JPEG = encoded(PHOTO, quality=90)


def opened(data):
    return Image.open(io.BytesIO(data))


def reason(data, **settings):
    with pytest.raises(BadImage) as caught:
        convert(data, Settings(**settings))
    return caught.value


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "settings",
    [{}, {"short_side": 32}, {"encoding": "png", "channels": 1, "long_side": 48}],
    ids=["as it is", "shrunk", "grey png"],
)
def test_every_format_comes_out_upright_and_true_in_colour(name, settings):
    data, expected = FORMATS[name]
    stored = opened(convert(data, Settings(**settings)).data)
    assert stored.format == settings.get("encoding", "jpeg").upper()
    assert stored.mode == ("L" if "channels" in settings else "RGB")
    assert stored.size == ((48, 32) if settings else (96, 64))
    assert psnr(stored, expected.convert(stored.mode).resize(stored.size)) > 30


def exif_segment(orientation):
    exif = tagged_as(orientation).tobytes()
    return b"\xff\xe1" + (len(exif) + 2).to_bytes(2, "big") + exif


@pytest.mark.parametrize("name", ["jpeg", "jpeg progressive", "jpeg cmyk", "jpeg stray bytes"])
@pytest.mark.parametrize(("first", "second", "turns"), [(6, 1, -1), (1, 6, 0), (3, 8, 2)])
def test_of_two_exif_segments_the_first_counts(name, first, second, turns):
    data = b"\xff\xd8" + exif_segment(first) + exif_segment(second) + FORMATS[name][0][2:]
    stored = opened(convert(data, Settings(encoding="png")).data)
    assert psnr(stored, np.rot90(UPRIGHT, turns)) > 30


def test_a_clean_jpeg_is_copied_and_never_enlarged():
    stored = convert(PHOTO_JPEG, Settings(short_side=4000, quality=10))
    assert stored == (PHOTO_JPEG, 512, 512, entry_points_of(PHOTO_JPEG))
    assert stored.entry_points
    assert convert(FORMATS["jpeg grey"][0], Settings(channels=1)).data == FORMATS["jpeg grey"][0]


def test_a_jpeg_of_an_earlier_release_is_copied_unless_its_table_has_gone_stale():
    ours = with_segment(convert(PHOTO_JPEG, Settings(short_side=100)).data)
    assert convert(ours, Settings(quality=10)).data == ours
    commented = ours.replace(b"\xff\xdb", b"\xff\xfe\0\4hi\xff\xdb", 1)  # moves every row
    again = convert(commented, Settings()).data
    assert again != commented
    assert psnr(opened(again), opened(ours)) > 35


@pytest.mark.parametrize("side", [400, 200, 100, 50])
def test_shrinking_stays_close_to_lanczos(side):
    data = encoded(PHOTO.crop((0, 0, 509, 443)), quality=90)
    stored = convert(data, Settings(short_side=side, encoding="raw"))
    pixels = np.frombuffer(stored.data, np.uint8).reshape(stored.height, stored.width, 3)
    reference = opened(data).resize((stored.width, stored.height), Image.Resampling.LANCZOS)
    assert stored.height == side
    assert psnr(pixels, reference) >= 38


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("side", [442, 301, 200, 101, 27])
def test_a_jpeg_is_as_true_as_one_that_is_encoded_from_resized_rgb(sampling, side):
    data = jpeg(np.asarray(PHOTO)[:443, :509], sampling)
    stored = opened(convert(data, Settings(short_side=side)).data)
    reference = opened(data).convert("RGB").resize(stored.size, Image.Resampling.LANCZOS)
    raw = convert(data, Settings(short_side=side, encoding="raw")).data
    by_rgb = encoded(Image.frombytes("RGB", stored.size, raw), quality=Settings().quality)
    assert stored.layer == opened(by_rgb).layer  # 4:2:0
    assert psnr(stored, reference) > psnr(opened(by_rgb), reference) - 0.5


def test_any_small_size_keeps_its_colours_to_the_edges():
    for height, width in itertools.product([1, 2, 3, 8, 15, 17], repeat=2):
        data = jpeg(np.full((3 * height, 3 * width, 3), (200, 40, 90), np.uint8))
        stored = convert(data, Settings(short_side=min(height, width)))
        pixels = simplejpeg.decode_jpeg(stored.data).astype(int)
        assert pixels.shape == (height, width, 3)
        assert np.abs(pixels - (200, 40, 90)).max() <= 3


@pytest.mark.parametrize("name", FORMATS)
def test_the_kernel_can_decode_every_jpeg_that_is_stored(name):
    assert entry_points_of(convert(FORMATS[name][0], Settings()).data) is not None


@pytest.mark.parametrize(("channels", "rows"), [(3, 7), (1, 13)])
def test_new_jpegs_have_an_entry_point_for_every_row_and_no_restart_markers(channels, rows):
    data, _, _, table = convert(PHOTO_JPEG, Settings(short_side=100, channels=channels))
    assert len(table) == 2 + 10 * rows
    assert [name for name, _ in opened(data).applist] == ["APP0"]
    assert b"\xff\xd0" not in data[data.rindex(b"\xff\xda") :]


def outcome(result):
    return (result.reason, result.detail) if isinstance(result, BadImage) else result


@pytest.mark.parametrize("settings", [{}, {"short_side": 50}, {"short_side": 20, "channels": 1}])
def test_no_result_depends_on_its_neighbours_or_on_the_code_path(settings):
    files = [data for data, _ in FORMATS.values()] + [b"", PHOTO_JPEG[:20_000], PHOTO_JPEG]
    together = convert_each(files, Settings(**settings))
    with code_path("portable"):
        alone = [convert_each([data], Settings(**settings))[0] for data in files]
    assert list(map(outcome, together)) == list(map(outcome, alone))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", [{}, {"short_side": 20}], ids=["copy", "shrink"])
def test_the_kernel_changes_nothing_of_what_is_rejected_and_copies_only_what_is_sound(
    settings, monkeypatch
):
    random = np.random.default_rng(0)
    originals = [jpeg(scene(60, 80), kind, restart=n) for kind in SAMPLINGS for n in (0, 3)]
    files = [mutated(data, random) for data in originals * 100]
    files = [data for data in files if np.prod((read_header(data) or (0, 0))[:2]) < 10**6]

    def verdicts(results):
        return [outcome(r) if isinstance(r, BadImage) else (r.height, r.width) for r in results]

    with_kernel = convert_each(files, Settings(**settings))
    copied = [f for f, r in zip(files, with_kernel, strict=True) if getattr(r, "data", None) == f]
    assert len(copied) > 100 or settings
    for data in copied:
        assert simplejpeg.decode_jpeg(data, strict=True).shape[:2] == read_header(data)[:2]
    monkeypatch.setattr(converting, "_decode_with_kernel", lambda *_: {})
    by_libraries = verdicts(convert_each(files, Settings(**settings)))
    assert verdicts(with_kernel) == by_libraries
    assert {"truncated", "corrupt", 20 if settings else 60} <= {kind for kind, _ in by_libraries}


@pytest.mark.filterwarnings("ignore")
def test_a_jpeg_that_libjpeg_accepts_is_copied_unless_the_kernel_doubts_it():
    random = np.random.default_rng(0)
    originals = [jpeg(scene(60, 80), kind, restart=n) for kind in SAMPLINGS for n in (0, 3)]
    are_exact = []
    for data in (mutated(original, random) for original in originals * 100):
        header = read_header(data)
        if not header or header.components != 3 or header.height * header.width >= 10**6:
            continue
        try:
            pixels = simplejpeg.decode_jpeg(data, strict=True)
        except ValueError:
            continue
        stored = convert(data, Settings()).data
        assert (stored == data) == (entry_points_of(data) is not None)
        are_exact.append(np.array_equal(simplejpeg.decode_jpeg(stored), pixels))
    # The kernel doubts three. Two are rewritten without loss, and one has to be encoded anew.
    assert (len(are_exact), are_exact.count(False)) == (285, 1)


@pytest.mark.parametrize("settings", [{}, {"short_side": 64}], ids=["copy", "shrink"])
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "empty"),
        (b"<html>Not Found</html>", "not_an_image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not_an_image"),
        (PHOTO_JPEG[:20_000], "truncated"),
        (PHOTO_JPEG[:20_000] + b"\xff\xd9", "truncated"),
        (PHOTO_JPEG[:100], "truncated"),
        (encoded(PHOTO, progressive=True)[:20_000], "truncated"),
        (encoded(PHOTO.convert("CMYK"))[:20_000] + b"\xff\xd9", "truncated"),
        (encoded(PHOTO, "PNG")[:20_000], "truncated"),
        (encoded(PHOTO, "WEBP")[:5_000], "corrupt"),
    ],
    ids=range(10),
)
def test_broken_files_are_rejected_with_a_reason(data, expected, settings, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as many notebooks do
    assert reason(data, **settings).reason == expected
    assert ImageFile.LOAD_TRUNCATED_IMAGES is True


def test_too_many_pixels_are_refused_from_the_header():
    png = bytearray(encoded(GREY, "PNG"))
    png[16:24] = struct.pack(">II", 20_000, 20_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    photo = bytearray(PHOTO_JPEG)
    struct.pack_into(">HH", photo, photo.index(b"\xff\xc0") + 5, 20_000, 20_000)
    for data in (png, photo):
        assert "256 megapixels" in reason(bytes(data)).detail


def test_a_missing_codec_is_an_error_and_not_a_reject(monkeypatch):
    with pytest.raises(MissingDependencyError, match="pillow-heif"):
        convert(b"\0\0\0\x18ftypheic" + bytes(100), Settings())
    monkeypatch.setattr(features, "check", lambda codec: False)
    with pytest.raises(MissingDependencyError, match="avif"):
        convert(encoded(UPRIGHT, "AVIF"), Settings())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["jpeg", "jpeg orientation 6", "png", "gif", "webp"])
def test_mutated_files_are_converted_or_rejected_and_never_crash(name):
    rng = np.random.default_rng(0)
    for _ in range(60):
        data = bytearray(FORMATS[name][0])
        data[rng.integers(12, len(data))] ^= 1 << rng.integers(8)
        try:
            stored = convert(bytes(data), Settings(short_side=32))
        except BadImage as fault:
            assert fault.detail  # noqa: PT017 - either outcome is right
        else:
            assert opened(stored.data).size == (stored.width, stored.height)
