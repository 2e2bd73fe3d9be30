"""A JPEG's header, decoding by libjpeg-turbo, which reports lost data, and lossless rewriting."""

import functools
import re
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from shardkit.images.faults import BadImage
from shardkit.images.quiet import quietly
from shardkit.images.stored import Pixels
from shardkit.kernel import binding
from shardkit.kernel.checksums import crc32c

_COLORSPACES = {1: "GRAY", 3: "RGB"}
# libjpeg only warns of these, and fills in grey. Pillow would not even pass the warning on.
_LOST_DATA = {
    "premature end": "truncated",
    "bad huffman code": "corrupt",
    "instead of rst": "corrupt",
}
# Cameras leave stray bytes in a header or before the end. Many between two scans, where a table or
# the next scan begins, mean that the decoder has lost its place.
_STRAY_BETWEEN_SCANS, _MOST_STRAY_BYTES = r"(\d+) extraneous bytes before marker 0x(c4|da)", 16
# Where shardkit 1.1 put its segment of entry points: the marker, the name, and the checksum.
_MARKER_AT, _NAME_AT, _CHECKSUM = 20, 24, slice(32, 36)


class JpegHeader(NamedTuple):
    """A JPEG's size as stored, before `orientation` (EXIF's, 1 to 8) is applied."""

    height: int
    width: int
    channels: int
    orientation: int

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


def read_header(data: bytes) -> JpegHeader | None:
    """The header of an 8-bit Huffman-coded JPEG. None for anything else."""
    if (found := binding.read_header(data)) is None:
        return None
    exif = data[found.exif_at : found.exif_at + found.exif_bytes]
    return JpegHeader(
        found.height, found.width, found.components, _orientation(exif) if exif else 1
    )


def decode(data: bytes, header: JpegHeader, channels: int, shrink: int) -> Pixels | None:
    """Decode at 1/`shrink` scale (1, 2, 4 or 8). Raises `BadImage` if any data is lost.

    Returns None if the file is odd but may be whole, and needs a more lenient decoder.
    """
    try:
        pixels = simplejpeg.decode_jpeg(
            data,
            _COLORSPACES[channels],
            min_height=-(-header.height // shrink),
            min_width=-(-header.width // shrink),
            min_factor=shrink,
        )
    except ValueError as error:
        for sign, reason in _LOST_DATA.items():
            if sign in str(error).lower():
                raise BadImage(reason, f"{error}.") from None
        stray = re.search(_STRAY_BETWEEN_SCANS, str(error))
        if stray and int(stray[1]) > _MOST_STRAY_BYTES:
            raise BadImage("corrupt", f"{error}.") from None
        return None
    return np.asarray(pixels)


def as_baseline(data: bytes, header: JpegHeader) -> bytes | None:
    """A progressive or otherwise irregular JPEG, written as one plain scan with the same pixels.

    Returns None if that cannot be done. Raises `BadImage` if any data is lost.
    """
    if (pixels := decode(data, header, header.channels, 1)) is None:
        return None
    # The usual Huffman codes take at least four bits for a block, which may have had fewer.
    room = 4 * len(data) + pixels.size // 32 + 2 * len(_model())
    if (rewritten := binding.make_sequential(data, _model(), room)) is None:
        return None
    same = decode(rewritten, header, header.channels, 1)
    return rewritten if same is not None and np.array_equal(same, pixels) else None


def has_stale_entry_points(data: bytes) -> bool:
    """Whether some tool has rewritten a JPEG of shardkit 1.1, and carried its segment along.

    The kernel takes such a file for a damaged one.
    """
    if not (data.startswith(b"\xff\xea", _MARKER_AT) and data.startswith(b"shardkit", _NAME_AT)):
        return False
    return data[_CHECKSUM] != crc32c(data[_CHECKSUM.stop :]).to_bytes(4, "big")


@functools.cache
def _model() -> bytes:
    """A JPEG with the usual Huffman tables. The kernel is fastest where files share them."""
    return bytes(simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8)))


def _orientation(segment: bytes) -> int:
    try:
        exif = Image.Exif()
        with quietly():
            exif.load(segment)
            value = exif.get(ExifTags.Base.Orientation)
    except Exception:  # damaged metadata is no reason to lose a picture
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
