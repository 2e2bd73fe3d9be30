"""DICOM to the 8-bit picture that a viewer would show. Nothing but pixels leaves this module."""

import contextlib
import io
import logging
import threading
import warnings
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardkit.errors import MissingDependencyError
from shardkit.images.faults import BadImage, check_dimensions
from shardkit.images.general import to_pixels
from shardkit.images.stored import Pixels

if TYPE_CHECKING:
    from pydicom import Dataset

Floats = NDArray[np.float64]

_INSTALL = "pip install 'shardkit[dicom]'"
# Old files have no preamble, and begin with an element of group 2 or group 8.
_FIRST_TAGS = (b"\2\0\0\0", b"\2\0\1\0", b"\x08\0\0\0", b"\x08\0\5\0", b"\x08\0\x08\0")
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_own = threading.local()


def is_dicom(data: bytes) -> bool:
    """Whether a file is DICOM, by its content."""
    return data.startswith(b"DICM", 128) or data.startswith(_FIRST_TAGS)


def decode(data: bytes, channels: int, *, prefer_pylibjpeg: bool = False) -> Pixels:
    """The first frame. A grey image is rescaled, windowed, and inverted if it is MONOCHROME1.

    Codecs round lossy data differently, so a build that began with pylibjpeg gets its own bytes
    again only with `prefer_pylibjpeg`. Where that is not installed, imagecodecs decodes even so.
    """
    try:
        import pydicom
    except ImportError:
        raise MissingDependencyError(f"DICOM images need pydicom: {_INSTALL}") from None
    try:
        with _quietly():
            dataset = pydicom.dcmread(io.BytesIO(data), force=True)
            picture = _picture(dataset, _stored_values(dataset, prefer_pylibjpeg))
    except (BadImage, MissingDependencyError, MemoryError):
        raise
    except Exception as error:  # pydicom and its plug-ins raise many types for bad data
        reason = "truncated" if "less than expected" in str(error) else "corrupt"
        raise BadImage(reason, f"The DICOM file cannot be decoded: {error}"[:300]) from None
    return to_pixels(Image.fromarray(picture), channels)


def window(values: Floats, center: float, width: float, function: str) -> Floats:
    """Brightness from 0 to 1, by the formulas of DICOM PS3.3 C.11.2.

    >>> window(np.array([0.0, 100, 150, 900]), 100, 200, "LINEAR_EXACT").tolist()
    [0.0, 0.5, 0.75, 1.0]
    """
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - center) / width)  # 1 / (1 + e^x) would overflow
    if function != "LINEAR_EXACT":
        center, width = center - 0.5, width - 1
    if width <= 0:
        return (values > center).astype(np.float64)
    return np.clip((values - center) / width + 0.5, 0, 1)


def _stored_values(dataset: "Dataset", prefer_pylibjpeg: bool) -> NDArray[Any]:
    from pydicom import uid
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.utils import pixel_array

    from shardkit.images import dicom_codecs

    if not any(name in dataset for name in _PIXEL_ELEMENTS):
        if "Rows" in dataset or not len(dataset):
            raise BadImage("truncated", "The DICOM file ends before its pixels do.")
        raise BadImage("not_an_image", "The DICOM file has no pixels.")
    check_dimensions(dataset.Rows, dataset.Columns)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise BadImage("not_an_image", f"No DICOM decoder reads {syntax.name}.") from None
    if decoder.is_native or (prefer_pylibjpeg and "pylibjpeg" in decoder.available_plugins):
        return pixel_array(dataset, index=0)
    return dicom_codecs.first_frame(dataset)


def _picture(dataset: "Dataset", stored: NDArray[Any]) -> Pixels:
    from pydicom.pixels.processing import apply_color_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        return np.asarray(colours >> 8 * (colours.itemsize - 1), np.uint8)
    if stored.ndim == 3:  # pydicom has made it RGB
        return np.asarray(stored >> max(0, int(dataset.BitsStored) - 8), np.uint8)
    if stored.dtype.kind == "f" or stored.itemsize > 2:
        return _shades(dataset, stored)
    # A mammogram has 20 million pixels but a few thousand values, so the values are worked out.
    low, high = int(stored.min()), int(stored.max())
    values = np.arange(low, high + 1)
    table = np.zeros(2**16, np.uint8)
    table[values] = _shades(
        dataset, values.astype(stored.dtype)
    )  # negative ones count from the end
    return np.asarray(table[stored])


def _shades(dataset: "Dataset", stored: NDArray[Any]) -> Pixels:
    """The grey of each stored value. The least and the greatest in the image are among them."""
    from pydicom.pixels.processing import apply_modality_lut, apply_voi

    rescaled = apply_modality_lut(stored, _holder(dataset, "PixelValueTransformationSequence"))
    values = np.nan_to_num(rescaled.astype(np.float64))
    view = _holder(dataset, "FrameVOILUTSequence")
    center, width = (_first(view.get(name)) for name in ("WindowCenter", "WindowWidth"))
    if center is not None and width is not None and width > 0:
        bright = window(values, center, width, str(view.get("VOILUTFunction") or "").upper())
    elif view.get("VOILUTSequence"):
        entries, first, bits = view.VOILUTSequence[0].LUTDescriptor
        within = np.clip(np.rint(values), first, first + (entries or 2**16) - 1).astype(np.int64)
        bright = np.clip(apply_voi(within, view) / (2**bits - 1), 0, 1)
    elif stored.dtype == np.uint8 and dataset.BitsStored == 8 and np.array_equal(values, stored):
        bright = values / 255
    else:
        bright = (values - values.min()) / (np.ptp(values) or 1)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        bright = 1 - bright
    # Rounded twice, so that a value on a half comes out the same whichever way up it was stored.
    return np.asarray(np.rint(np.round(bright * 255, 6)), np.uint8)


def _holder(dataset: "Dataset", sequence: str) -> "Dataset":
    """Where a group of elements is. Multi-frame files, as of tomosynthesis, nest them."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if dataset.get(groups) and (items := dataset[groups][0].get(sequence)):
            item: Dataset = items[0]
            return item
    return dataset


def _first(value: Any) -> float | None:
    numbers = np.atleast_1d(np.asarray([] if value in (None, "") else value, np.float64))
    return float(numbers[0]) if len(numbers) else None


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """pydicom logs a traceback for each bad file and warns of each odd one; a reject will do."""
    _install_filters()
    _own.decoding = True
    try:
        yield
    finally:
        _own.decoding = False


@cache
def _install_filters() -> None:
    warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.", append=True)
    for name in ("pydicom", "pydicom.pixels.decoders.base"):
        logging.getLogger(name).addFilter(lambda _: not getattr(_own, "decoding", False))
