"""Colour PPM and JPEG 2000 files of more than 8 bits, which are read without OpenCV."""

import io
import struct
import subprocess
import sys
from unittest.mock import Mock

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
SRGB, GREYSCALE, CMYK = (struct.pack(">I", space) for space in (16, 17, 12))
FULL, HALF = (1, 1), (2, 2)
# Blocks of 4 by 4 pixels, which subsampling leaves as they are, with black, white and pure colours.
BLOCKS = np.uint8(VALUES[:6, :8] >> 4)
BLOCKS[0, :4] = [(255,) * 4, (0, 0, 0, 255), (255, 0, 0, 255), (0, 0, 255, 255)]
PICTURE = BLOCKS.repeat(4, 0).repeat(4, 1)
DULL = PICTURE // 2 + 64


def segment(marker, content):
    return marker + struct.pack(">H", len(content) + 2) + content


def content_of(data, marker):
    at = data.index(marker)
    return data[at + 4 : at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")]


def spliced(picture, bits, space=SRGB, steps=(FULL,) * 4, signed=(), offset=(0, 0)):
    """A JPEG 2000 of an 8-bit picture. No encoder here writes unlike bands, so each is coded alone.

    Without a wavelet a band is one packet, and the packets of a file follow each other.
    """
    picture = picture[..., : len(bits)].copy()
    if space in (SYCC, None):
        picture[..., :3] = Image.fromarray(picture[..., :3]).convert("YCbCr")
    height, width, count = picture.shape
    ends = offset[0] + width, offset[1] + height
    size, quantisation, packets = (
        struct.pack(">H8IH", 0, *ends, *offset, *ends, 0, 0, count),
        b"",
        b"",
    )
    for n, (depth, (across, down)) in enumerate(zip(bits, steps, strict=False)):
        band = picture[::down, ::across, n].astype(np.int64)
        band = np.where(band == 255, 2**depth - 1, band * 2**depth // 256)
        band -= 2 ** (depth - 1) if n in signed else 0
        kind = f"{'i' if n in signed else 'u'}{1 if depth <= 8 else 2 if depth <= 16 else 4}"
        alone = jpeg_2000(band.astype(kind), depth, codecformat="j2k", resolutions=1)
        size += bytes([alone[42], across, down])
        quantisation += segment(b"\xff\x5d", bytes([n]) + content_of(alone, b"\xff\x5c"))
        packets += alone[alone.index(b"\xff\x93") + 2 : -2]
    shared = b"".join(segment(m, content_of(alone, m)) for m in (b"\xff\x52", b"\xff\x5c"))
    tile = segment(b"\xff\x90", struct.pack(">HIBB", 0, len(packets) + 14, 0, 1)) + b"\xff\x93"
    stream = segment(SIZE, size) + shared + quantisation + tile + packets + b"\xff\xd9"
    if space is None:
        return stream
    boxes = patched(jpeg_2000(picture.astype(np.uint16)), b"colr", 7, space)
    boxes = patched(boxes, b"ihdr", 14, bytes([bits[0] - 1]))
    if count == 4 and space != CMYK:
        rows = struct.pack(">13H", 4, 0, 0, 1, 1, 0, 2, 2, 0, 3, 3, 1, 0)
        boxes = with_box(boxes, b"cdef", rows)
    return (
        boxes[: boxes.index(b"jp2c") - 4] + struct.pack(">I4s", len(stream) + 8, b"jp2c") + stream
    )


def over_white(image):
    under = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(under, image.convert("RGBA")), int)[..., :3]


READ = {
    "signed": ("RGB", {"bits": [12] * 3, "signed": (0, 1, 2)}),
    "signed, 16 bits": ("RGB", {"bits": [16] * 3, "signed": (0, 1, 2)}),
    "one signed band": ("RGB", {"bits": [12] * 3, "signed": (1,)}),
    "20 bits": ("RGB", {"bits": [20] * 3}),
    "offset": ("RGB", {"bits": [12] * 3, "offset": (5, 3)}),
    "offset, 16 bits": ("RGB", {"bits": [16] * 3, "offset": (640, 64)}),
    "subsampled blue": ("RGB", {"bits": [12] * 3, "steps": [FULL, FULL, HALF]}),
    "subsampled alpha": ("RGBA", {"bits": [12] * 4, "steps": [FULL, FULL, FULL, HALF]}),
    "sycc 4:2:0": ("RGB", {"bits": [12] * 3, "space": SYCC, "steps": [FULL, HALF, HALF]}),
    "sycc 4:2:2": ("RGB", {"bits": [16] * 3, "space": SYCC, "steps": [FULL, (2, 1), (2, 1)]}),
    "sycc codestream": ("RGB", {"bits": [12] * 3, "space": None, "steps": [FULL, HALF, HALF]}),
    "sycc, signed": ("RGB", {"bits": [12] * 3, "space": SYCC, "signed": (1, 2)}),
    "sycc with alpha": ("RGBA", {"bits": [12] * 4, "space": SYCC}),
    "sycc of every kind": (
        "RGBA",
        {"bits": [10] * 4, "space": SYCC, "steps": [FULL, HALF, HALF, FULL], "offset": (4, 2)},
    ),
    "grey with alpha": ("LA", {"bits": [12, 12], "space": GREYSCALE}),
    "grey with alpha, 16 bits": ("LA", {"bits": [16, 16], "space": GREYSCALE}),
    "grey of 9 bits": ("L", {"bits": [9], "space": GREYSCALE}),
    "grey of 20 bits": ("L", {"bits": [20], "space": GREYSCALE}),
    "cmyk": ("CMYK", {"bits": [12] * 4, "space": CMYK}),
    "unequal colours": ("RGB", {"bits": [10, 12, 8]}),
    "shallow alpha": ("RGBA", {"bits": [16, 16, 16, 8]}),
}


@pytest.mark.parametrize("name", READ)
def test_an_irregular_jpeg_2000_gives_back_the_picture(name, capfd):
    mode, options = READ[name]
    written = Image.frombytes(mode, (32, 24), PICTURE[..., : len(mode)].tobytes())
    slack = 3 if "sycc" in name else 1 if name == "grey of 20 bits" else 0
    assert np.abs(shown(spliced(PICTURE, **options)) - over_white(written)).max() <= slack
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["sycc 4:2:0", "sycc codestream", "subsampled blue"])
def test_subsampled_bands_may_have_an_odd_size(name):
    picture = PICTURE[:23, :31, :3]
    assert np.abs(shown(spliced(picture, **READ[name][1])) - picture.astype(int)).max() <= 3


def test_a_shallow_alpha_stays_opaque_on_the_scale_of_the_colours():
    data = spliced(
        np.dstack([PICTURE[..., :3] >> 4, np.full((24, 32), 255, "u1")]), [16, 16, 16, 1]
    )
    assert np.abs(shown(data, source_bits=12) - (PICTURE[..., :3] & 240).astype(int)).max() <= 1


REJECTED = {
    "subsampled rgb": ("subsampled", {"bits": [12] * 3, "steps": [FULL, HALF, HALF]}),
    "sycc 4:1:1": (
        "subsampled",
        {"bits": [12] * 3, "space": SYCC, "steps": [FULL, (4, 1), (4, 1)]},
    ),
    "shallow first band": ("unequal depth", {"bits": [8, 12, 12]}),
    "unequal sycc": ("unequal depth", {"bits": [12, 10, 10], "space": SYCC}),
    "far offset": ("offset", {"bits": [12] * 3, "offset": (2**15, 2**15)}),
}
KINDS = {name: options for name, (_, options) in (READ | REJECTED).items()}


@pytest.mark.parametrize("name", [name for name in KINDS if name != "grey of 20 bits"])
def test_pixels_agree_with_pillows_where_it_reads_them_correctly(name):
    shallow = spliced(PICTURE, **KINDS[name] | {"bits": [8] * len(KINDS[name]["bits"])})
    assert np.array_equal(shown(shallow), over_white(Image.open(io.BytesIO(shallow))))
    deep = spliced(DULL, **KINDS[name])
    error = np.abs(shown(deep).astype(int) - over_white(Image.open(io.BytesIO(deep)))).max()
    # Pillow rounds to 8 bits before it converts sYCC, and OpenJPEG after.
    assert error <= (4 if "sycc" in name else 0)


UNREAD = {name: (cause, spliced(PICTURE, **kind)) for name, (cause, kind) in REJECTED.items()} | {
    "offset between samples": (
        "offset",
        spliced(DULL, [12] * 3, SYCC, [FULL, HALF, HALF], offset=(1, 1)),
    ),
    "unequal and blue first": (
        "unequal depth",
        with_box(
            spliced(DULL, [12, 12, 10]), b"cdef", struct.pack(">10H", 3, 0, 0, 3, 1, 0, 2, 2, 0, 1)
        ),
    ),
    "palette of more bands": (
        "palette",
        with_box(
            with_box(
                spliced(DULL, [12] * 3),
                b"pclr",
                struct.pack(">HB", 1, 200) + b"\x0f" * 200 + bytes(400),
            ),
            b"cmap",
            b"".join(struct.pack(">HBB", 0, 1, column) for column in range(200)),
        ),
    ),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_jpeg_2000_that_no_codec_reads_correctly_is_rejected(name, monkeypatch):
    cause, data = UNREAD[name]
    monkeypatch.setitem(sys.modules, "openjpeg", None)  # it must not be called
    with pytest.raises(BadImage, match=f"{cause}.*Convert it to PNG") as fault:
        shown(data)
    assert fault.value.reason == "unsupported"


def test_a_failure_of_the_codec_is_a_reject(monkeypatch):
    monkeypatch.setattr("openjpeg.decode", Mock(side_effect=RuntimeError))
    with pytest.raises(BadImage, match="OpenJPEG cannot decode"):
        shown(spliced(PICTURE, [12] * 3))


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
