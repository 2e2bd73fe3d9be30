"""How converters 1 and 2 show DICOM, faults included. Nothing here may change its results."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardkit.images.dicom_display import first_number, holder, to_bytes, window
from shardkit.images.stored import Pixels

if TYPE_CHECKING:
    from pydicom import Dataset

_FIRST_TAGS = (b"\2\0\0\0", b"\2\0\1\0", b"\x08\0\0\0", b"\x08\0\5\0", b"\x08\0\x08\0")


def is_dicom(data: bytes) -> bool:
    return data.startswith(b"DICM", 128) or data.startswith(_FIRST_TAGS)


def picture(dataset: "Dataset", stored: NDArray[Any]) -> Pixels:
    from pydicom.pixels.processing import apply_color_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        return np.asarray(colours >> 8 * (colours.itemsize - 1), np.uint8)
    if stored.ndim == 3:  # pydicom has made it RGB
        return np.asarray(stored >> max(0, int(dataset.BitsStored) - 8), np.uint8)
    if stored.dtype.kind == "f" or stored.itemsize > 2:
        return _shades(dataset, stored)
    low, high = int(stored.min()), int(stored.max())
    values = np.arange(low, high + 1)
    table = np.zeros(2**16, np.uint8)
    table[values] = _shades(dataset, values.astype(stored.dtype))
    return np.asarray(table[stored])


def _shades(dataset: "Dataset", stored: NDArray[Any]) -> Pixels:
    """The grey of each stored value. The least and the greatest in the image are among them."""
    from pydicom.pixels.processing import apply_modality_lut, apply_voi

    rescaled = apply_modality_lut(stored, holder(dataset, "PixelValueTransformationSequence"))
    values = np.nan_to_num(rescaled.astype(np.float64))
    view = holder(dataset, "FrameVOILUTSequence")
    center, width = (first_number(view.get(name)) for name in ("WindowCenter", "WindowWidth"))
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
    return to_bytes(bright)
