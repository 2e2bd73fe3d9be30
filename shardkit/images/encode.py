"""Encoding pixels for a record, with codecs that release the GIL."""

import numpy as np
import simplejpeg

from shardkit.images.faults import BadImage
from shardkit.images.png import encode_png
from shardkit.images.stored import Pixels
from shardkit.kernel.whole_images import Planes
from shardkit.settings import Encoding

_MAX_SIDE = 65_500  # libjpeg's
_MAX_DECODED_BYTES = 2**29 - 1  # TensorFlow's


def check_storable(height: int, width: int, channels: int) -> None:
    """Refuse a size that could be stored but not decoded."""
    if max(height, width) > _MAX_SIDE or height * width * channels > _MAX_DECODED_BYTES:
        raise BadImage(
            "too_large",
            f"{width:,} × {height:,} is more than decoders take (65,500 pixels a side, 512 MiB "
            "decoded). Shrink it with --long-side.",
        )


def encode(pixels: Pixels, encoding: Encoding, quality: int) -> bytes:
    """The bytes of `image/encoded`."""
    if encoding != "jpeg":
        return encode_png(pixels) if encoding == "png" else pixels.tobytes()
    space, sampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "420")
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, space, sampling))


def encode_planes(planes: Planes, quality: int) -> bytes:
    """A JPEG like those of `encode`."""
    return bytes(simplejpeg.encode_jpeg_yuv_planes(*planes, quality))
