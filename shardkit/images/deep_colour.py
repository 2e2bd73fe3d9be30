"""The exact values of colour PPM and JPEG 2000 files, of which Pillow keeps only 8 bits."""

import io
import math
import re
import struct

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardkit.errors import MissingDependencyError
from shardkit.images.scale import FULL_BITS
from shardkit.support.packages import pip_install

_CODESTREAM = b"\xff\x4f\xff\x51"


def colour_values(data: bytes, image: Image.Image) -> NDArray[np.uint16] | None:
    """The values of a file that Pillow has loaded as `image`, or None to keep Pillow's pixels."""
    if image.mode not in ("RGB", "RGBA"):
        return None
    shape = (image.height, image.width, len(image.mode))
    return _ppm_values(data, shape) if image.format == "PPM" else _jpeg_2000_values(data, shape)


def _ppm_values(data: bytes, shape: tuple[int, ...]) -> NDArray[np.uint16]:
    start, count = Image.open(io.BytesIO(data), formats=["PPM"]).tile[0].offset, math.prod(shape)
    if not data.startswith(b"P3"):
        return np.frombuffer(data, ">u2", count, start).astype(np.uint16).reshape(shape)
    words = re.finditer(rb"\S+", re.sub(rb"#[^\r\n]*[\r\n]?", b"", data[start:]))
    return np.fromiter((int(word[0]) for word in words), np.uint16, count).reshape(shape)


def _jpeg_2000_values(data: bytes, shape: tuple[int, ...]) -> NDArray[np.uint16] | None:
    if not _is_regular(data):
        return None
    try:
        import openjpeg  # not at the top, since loaders use Pillow's formats without it
    except ImportError:
        raise MissingDependencyError(
            "Colour JPEG 2000 images of more than 8 bits need a codec: "
            f"{pip_install('pylibjpeg-openjpeg')}"
        ) from None
    try:
        if shape[2] == 4 and openjpeg.get_parameters(data)["colourspace"] == "YUV":
            return None  # datasets hold Pillow's pixels for sYCC with alpha
        values = openjpeg.decode(data)
    except RuntimeError:  # Pillow has read the file, so it is no reject
        return None
    return np.asarray(values, np.uint16) if values.shape == shape else None


def _is_regular(data: bytes) -> bool:
    """Whether a JPEG 2000 has no offset, no palette, and full-size bands of up to 16 unsigned bits.

    `openjpeg` sizes its output from the header alone, which is wrong with an offset or a palette.
    """
    at = data.find(_CODESTREAM)
    left, top, count = struct.unpack_from(">II16xH", data, at + 16)
    # For each band: its bits less one, plus 128 if it is signed; then its steps across and down.
    bands = struct.iter_unpack("3B", data[at + 42 : at + 42 + 3 * count])
    are_plain = all(depth < FULL_BITS and across == down == 1 for depth, across, down in bands)
    return are_plain and left == top == 0 and b"pclr" not in data[:at]
