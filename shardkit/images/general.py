"""Every image that the fast path does not take, decoded to upright 8-bit pixels."""

import contextlib
import importlib
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError, features

from shardkit.errors import MissingDependencyError
from shardkit.images.faults import BadImage, check_dimensions
from shardkit.images.stored import Pixels
from shardkit.images.strict_pillow import strict_pillow

# Named, because Pillow would also hand a PostScript file to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
# (offset, bytes) → Pillow's name for the codec, which a build of Pillow may lack.
_OPTIONAL_CODECS = {
    (8, b"WEBP"): "webp",
    (4, b"ftypavif"): "avif",
    (4, b"ftypavis"): "avif",
    (4, b"jP  "): "jpg_2000",
}
# (offset, bytes) → the format's name in Pillow, the module that adds it, and that one's package.
_PLUGINS = {
    (4, b"ftypheic"): ("HEIF", "pillow_heif.HeifImagePlugin", "pillow-heif"),
    (4, b"ftypheix"): ("HEIF", "pillow_heif.HeifImagePlugin", "pillow-heif"),
    (4, b"JXL "): ("JXL", "pillow_jxl", "pillow-jxl-plugin"),
    (0, b"\xff\x0a"): ("JXL", "pillow_jxl", "pillow-jxl-plugin"),
}


def decode(data: bytes, channels: int) -> Pixels:
    """The first frame of any image. Transparency is laid over white."""
    formats = _formats_for(data)
    try:
        with strict_pillow(), Image.open(io.BytesIO(data), formats=formats) as image:
            check_dimensions(image.height, image.width)
            image.load()
            with contextlib.suppress(Exception):  # damaged metadata is no reason to lose a picture
                ImageOps.exif_transpose(image, in_place=True)
            return to_pixels(image, channels)
    except UnidentifiedImageError:
        if data.startswith(_SIGNATURES) or any(
            data.startswith(s, at) for at, s in _OPTIONAL_CODECS
        ):
            raise BadImage("corrupt", "The image's header is damaged or cut short.") from None
        raise BadImage("not_an_image", f"The file begins with {data[:24]!r}.") from None
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types for bad data
        if "not available" in str(error):
            raise MissingDependencyError(f"Pillow: {error}. Install its wheel instead.") from error
        reason = "truncated" if "truncated" in str(error).lower() else "corrupt"
        raise BadImage(reason, f"{str(error) or type(error).__name__}.") from None


def to_pixels(image: Image.Image, channels: int) -> Pixels:
    """A Pillow image of any mode as [height, width, channels] of uint8."""
    if image.mode == "F" or image.mode.startswith("I"):
        image = Image.fromarray(_to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    mode = "RGB" if channels == 3 else "L"
    if image.mode != mode:
        image = (image if image.mode == "L" else image.convert("RGB")).convert(mode)
    return np.asarray(image).reshape(image.height, image.width, channels)


def _to_eight_bits(values: NDArray[Any]) -> Pixels:
    """Scale 16-bit integers and 0…1 floats by their range, and anything wider by its own."""
    low, high = 0.0, 1.0 if values.dtype.kind == "f" else 65535.0
    floats = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    if floats.min() < low or floats.max() > high:
        low, high = float(floats.min()), float(floats.max())
    return np.asarray(np.rint((floats - low) * (255 / (high - low or 1))), np.uint8)


def _formats_for(data: bytes) -> tuple[str, ...]:
    """The formats to try. A codec that is not installed is our fault and not the image's."""
    for (offset, signature), codec in _OPTIONAL_CODECS.items():
        if data.startswith(signature, offset) and not features.check(codec):
            raise MissingDependencyError(
                f"This build of Pillow has no {codec} codec. Install its wheel instead."
            )
    for (offset, signature), (name, module, package) in _PLUGINS.items():
        if data.startswith(signature, offset):
            try:
                importlib.import_module(module)
            except ImportError:
                raise MissingDependencyError(
                    f"{name} images need a codec: pip install {package}"
                ) from None
            return (name,)
    return _FORMATS
