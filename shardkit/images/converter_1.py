"""The steps in which converter 1 differs. Builds that it began need its very bytes to be repaired.

Nothing here may change its results. `tests/compatibility` holds shards that it wrote.
"""

import threading

import cv2
import numpy as np
from cykooz_resizer import (
    CropBox,
    FilterType,
    ImageData,
    PixelType,
    ResizeAlg,
    ResizeOptions,
    Resizer,
)

from shardkit.images.row_table import add_row_table, mcu_side
from shardkit.images.stored import Pixels

_PIXEL_TYPES = {1: PixelType.U8, 3: PixelType.U8x3, 4: PixelType.U8x4}
_own = threading.local()  # a Resizer keeps scratch buffers, so each thread has one


def resize(
    pixels: Pixels, size: tuple[int, int], *, extent: tuple[float, float] | None = None
) -> Pixels:
    """Resample to (height, width) with a Lanczos filter. `extent` is how much is picture."""
    height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels
    if not hasattr(_own, "resizer"):
        _own.resizer = Resizer()
    kind = _PIXEL_TYPES[channels]
    options = ResizeOptions(
        resize_alg=ResizeAlg.convolution(FilterType.lanczos3),
        crop_box=CropBox(0, 0, extent[1], extent[0]) if extent else None,
        use_alpha=False,
    )
    result = ImageData(size[1], size[0], kind)
    _own.resizer.resize(ImageData(width, height, kind, pixels.tobytes()), result, options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(*size, channels)


def resize_jpeg(
    pixels: Pixels, size: tuple[int, int], extent: tuple[float, float] | None
) -> Pixels:
    """The same for a decoded JPEG, whose colour was resized as four bytes a pixel."""
    if pixels.shape[2] == 1:
        return resize(pixels, size, extent=extent)
    padded = resize(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)), size, extent=extent)
    return np.asarray(cv2.cvtColor(padded, cv2.COLOR_RGBA2RGB))


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    """With a restart marker after each row of MCUs, and a table of them."""
    _, width, channels = pixels.shape
    interval = -(-width // mcu_side(channels))
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, interval]
    ordered = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if channels == 3 else pixels
    done, data = cv2.imencode(".jpeg", ordered, options)
    if not done:
        raise RuntimeError(f"OpenCV could not encode {pixels.shape} pixels as jpeg.")
    return add_row_table(data.tobytes())
