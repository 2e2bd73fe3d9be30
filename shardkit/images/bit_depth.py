"""Reading the exact values of files that have 16 bits or more, signed integers or floats."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, TiffImagePlugin as tiff

from shardkit.images.deep_colour import colour_values
from shardkit.images.faults import BadImage
from shardkit.images.identify import jpeg_2000_samples
from shardkit.images.scale import FULL_BITS, FULL_RANGE, MOST_SENSOR_BITS, bits_for, to_eight_bits
from shardkit.settings import Range

Values = NDArray[Any]
_GREY_ALPHA = 4  # a PNG's colour type
_UNSIGNED, _SIGNED = 1, 2  # a TIFF's SampleFormat
_IN_NATIVE_ORDER = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


def needs_scale(image: ImageFile.ImageFile, data: bytes) -> bool:
    """Whether an opened file has values beyond 8 unsigned bits, and names no range for them."""
    if image.mode == "F" or _tiff_samples(image) == (_SIGNED, 8):
        return True
    if image.format == "JPEG2000":
        return (jpeg_2000_samples(data) or (0, 0))[1] == FULL_BITS and image.mode != "LA"
    if image.format == "PPM" and image.tile[0].codec_name != "raw":
        return bool(_arguments(image.tile[0])[-1] == 2**FULL_BITS - 1)
    if image.format == "TIFF" and image.mode in ("RGB", "RGBA"):
        return _tiff_samples(image) == (_UNSIGNED, FULL_BITS)
    if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
        return _arguments(image.tile[0])[0] in ("RGB;16B", "RGBA;16B", "LA;16B")
    return image.mode.startswith("I")


def correct_byte_order(image: ImageFile.ImageFile) -> None:
    """libtiff unpacks to the machine's order, and Pillow would swap signed and float values."""
    for number, tile in enumerate(image.tile):
        if tile.codec_name == "libtiff":
            mode, *rest = _arguments(tile)
            image.tile[number] = tile._replace(args=(_IN_NATIVE_ORDER.get(mode, mode), *rest))


def choose_byte(image: ImageFile.ImageFile, *, low: bool) -> None:
    """Pillow keeps one byte of a 16-bit colour. Told the wrong byte order, it keeps the other."""
    is_little_endian = isinstance(image, tiff.TiffImageFile) and image.tag_v2.prefix == b"II"
    for number, tile in enumerate(image.tile):
        mode, *rest = _arguments(tile)
        # The mode of a separate plane has no ";16", and would be read as if it had 8 bits.
        bands, _, order = mode.partition(";16")
        if bands == "LA":  # it has only one byte order, so read its four bytes as four bands
            image.tile[number] = tile._replace(args="RGBA") if low else tile
            continue
        is_little = order in ("L", "N") or (not order and is_little_endian)
        mode = f"{bands};16{'L' if is_little != low else 'B'}"
        image.tile[number] = tile._replace(args=(mode, *rest) if rest else mode)


def read_values(
    data: bytes, high: Image.Image, load_low: Callable[[], Image.Image]
) -> Values | None:
    """The values of a file that `needs_scale`. Pillow has loaded its upper bytes as `high`."""
    if len(high.getbands()) == 1:
        # Pillow gives these two kinds the wrong sign.
        kind = {(_SIGNED, 8): "i1", (_UNSIGNED, 32): "u4"}.get(_tiff_samples(high))
        return np.asarray(high).view(kind) if kind else np.asarray(high)
    if high.format in ("JPEG2000", "PPM"):
        return colour_values(data, high)
    if _has_packed_planes(high):
        if np.asarray(high)[..., :3].max() >> (MOST_SENSOR_BITS - 8):
            return np.asarray(np.asarray(high, np.uint16) << 8, np.uint16)
        raise BadImage(
            "unsupported",
            "The file is a 16-bit TIFF with compressed planes, of which only the upper 8 bits can "
            "be read. Convert it with `gdal_translate -co INTERLEAVE=PIXEL`.",
        )
    low = np.asarray(load_low())
    if high.format == "PNG" and data[25] == _GREY_ALPHA:
        low = low[..., [1, 1, 1, 3]]
    return np.asarray(np.asarray(high, np.uint16) << 8 | low, np.uint16)


def scaled(values: Values, high: Image.Image, scale: Range) -> Image.Image:
    """The 8-bit picture of the values from `read_values`."""
    if values.ndim == 3 and scale == FULL_RANGE:
        return high
    pixels = to_eight_bits(values, scale)
    if values.ndim == 3 and values.shape[2] == 4:  # alpha has the colours' bits, or else all 16
        alpha = values[..., 3]
        opaque = 2 ** bits_for(max(int(alpha.max()), min(int(scale[1]), 2**FULL_BITS - 1))) - 1
        is_full = opaque == FULL_RANGE[1]
        pixels[..., 3] = alpha >> 8 if is_full else to_eight_bits(alpha, (0, opaque))
    return Image.fromarray(pixels)


def _tiff_samples(image: Image.Image) -> tuple[int, int]:
    """A TIFF's SampleFormat and BitsPerSample; zeros for any other file."""
    if not isinstance(image, tiff.TiffImageFile):
        return 0, 0
    tags = image.tag_v2
    return tags.get(tiff.SAMPLEFORMAT, (_UNSIGNED,))[0], tags.get(tiff.BITSPERSAMPLE, (1,))[0]


def _has_packed_planes(image: Image.Image) -> bool:
    tags = image.tag_v2 if isinstance(image, tiff.TiffImageFile) else {}
    return bool(tags.get(tiff.PLANAR_CONFIGURATION) == 2 and tags.get(tiff.COMPRESSION, 1) != 1)


def _arguments(tile: Any) -> tuple[Any, ...]:
    return tile.args if isinstance(tile.args, tuple) else (tile.args,)
