"""Colour PPM and JPEG 2000 files of more than 8 bits, which are read without OpenCV."""

import io
import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from shardkit import MissingDependencyError, Settings, open_dataset
from shardkit.images.convert import convert
from shardkit.images.deep_colour import colour_values
from shardkit.images.faults import BadImage
from tests.support.datasets import write_files

VALUES = np.random.default_rng(0).integers(0, 4096, (24, 32, 4), np.uint16)
RGB = VALUES[..., :3].copy()
SYCC = struct.pack(">I", 18)  # in the colour box
BINARY = RGB.astype(">u2").tobytes()
TEXT = b" ".join(b"%d" % value for value in RGB.flat)


def jpeg_2000(values, bits=12, **options):
    return bytes(imagecodecs.jpeg2k_encode(values, level=0, bitspersample=bits, **options))


def patched(data, marker, offset, new):
    at = data.index(marker) + offset
    return data[:at] + new + data[at + len(new) :]


def with_box(data, name, content):
    """A JP2 file with one more box at the end of its header."""
    at, box = data.index(b"jp2h") - 4, struct.pack(">I", len(content) + 8) + name + content
    size = int.from_bytes(data[at : at + 4], "big")
    header = struct.pack(">I", size + len(box)) + data[at + 4 : at + size] + box
    return data[:at] + header + data[at + size :]


def with_channels(values, *channels):
    """Each channel is a type, 0 for colour or 1 for alpha, and the number of its colour."""
    rows = b"".join(struct.pack(">3H", band, *channel) for band, channel in enumerate(channels))
    return with_box(jpeg_2000(values), b"cdef", struct.pack(">H", len(channels)) + rows)


def shown(data, **settings):
    image = convert(data, Settings(encoding="raw", **settings))
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, -1)


EXACT = {
    "binary ppm": (b"P6 32 24 65535\n" + BINARY, RGB),
    "binary ppm with comments": (b"P6\n# 1 2\n32 24\n#\n65535\n" + BINARY + b"more", RGB),
    "ascii ppm": (b"P3 32 24 65535\n" + TEXT, RGB),
    "ascii ppm with comments": (b"P3 32 24 65535\n" + TEXT.replace(b" ", b" #7\n") + b" x", RGB),
    "jp2": (jpeg_2000(RGB), RGB),
    "jp2 of 16 bits": (jpeg_2000(RGB * 16, 16), RGB * 16),
    "codestream": (jpeg_2000(RGB, codecformat="j2k"), RGB),
    "alpha": (with_channels(VALUES, (0, 1), (0, 2), (0, 3), (1, 0)), VALUES),
    "blue first": (with_channels(RGB, (0, 3), (0, 2), (0, 1)), RGB[..., ::-1]),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_values_are_those_that_were_written(name):
    data, expected = EXACT[name]
    assert np.array_equal(colour_values(data, Image.open(io.BytesIO(data))), expected)


@pytest.mark.parametrize("bits", [12, 16])
def test_sycc_gives_back_the_colours(bits):
    rgb = np.uint8(RGB >> 4)
    ycc = np.asarray(Image.fromarray(rgb).convert("YCbCr"), np.uint16) << (bits - 8)
    data = patched(jpeg_2000(ycc, bits, mct=False), b"colr", 7, SYCC)
    assert np.abs(shown(data) - rgb.astype(int)).max() <= 3


SIZE = b"\xff\x4f\xff\x51"
GREY = jpeg_2000(np.full_like(RGB, 2048), mct=False)  # it has no coefficients, so any size fits
IRREGULAR = {
    "signed": jpeg_2000(RGB.astype(np.int16) // 2 - 1024),
    "subsampled": patched(GREY, SIZE, 46, bytes([2, 2, 11, 2, 2])),
    "offset": patched(GREY, SIZE, 8, struct.pack(">8I", 96, 88, 64, 64, 32, 24, 64, 64)),
    "sycc with alpha": patched(jpeg_2000(VALUES // 2, mct=False), b"colr", 7, SYCC),
    "palette of more bands": with_box(
        with_box(GREY, b"pclr", struct.pack(">HB", 1, 200) + b"\x0f" * 200 + bytes(400)),
        b"cmap",
        b"".join(struct.pack(">HBB", 0, 1, column) for column in range(200)),
    ),
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_an_irregular_jpeg_2000_has_the_pixels_that_pillow_gives(name):
    data = IRREGULAR[name]
    assert np.array_equal(shown(data), Image.open(io.BytesIO(data)).convert("RGB"))


@pytest.mark.parametrize("name", ["binary ppm", "ascii ppm", "jp2", "codestream"])
def test_a_cut_file_is_a_silent_reject(name, capfd):
    with pytest.raises(BadImage) as fault:
        shown(EXACT[name][0][:-200], source_bits=12)
    assert fault.value.reason in ("corrupt", "truncated")
    assert capfd.readouterr() == ("", "")


def test_a_missing_codec_is_an_error_and_not_a_reject(monkeypatch):
    monkeypatch.setitem(sys.modules, "openjpeg", None)
    with pytest.raises(MissingDependencyError, match=r"install .*pylibjpeg-openjpeg"):
        shown(jpeg_2000(RGB))


def test_deep_colour_is_built_and_cropped_without_opencv(tmp_path):
    values = np.zeros((60, 80, 3), np.uint16)
    values[20:40, 30:60] = 4095, 2048, 0
    files = {
        "in/a/0.jp2": jpeg_2000(values),
        "in/a/1.jp2": jpeg_2000(values, 16),
        "in/a/2.ppm": b"P6 80 60 65535\n" + values.astype(">u2").tobytes(),
        # On the path, this makes the import fail in worker processes too.
        "cv2.py": "raise ModuleNotFoundError('No OpenCV here.', name='cv2')",
    }
    script = (
        "from shardkit.pipelines import *; import shardkit.pipelines.samples.rsna;"
        "build(Folder('in'), 'out', Settings(encoding='raw', crop_foreground=True))"
    )
    folder = write_files(tmp_path, files)
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    images = [record.image for record in open_dataset(folder / "out").splits["train"]]
    expected = np.zeros((24, 34, 3), np.uint8)
    expected[2:-2, 2:-2] = 255, 128, 0
    assert np.array_equal(images, [expected] * 3)
