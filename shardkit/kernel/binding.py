"""The kernel's calls on many rows at once. `c/kernel.h` describes every field.

Rows are structured arrays that hold addresses, so that a batch costs no Python for each image.
Whoever fills in an address must keep its memory alive until the call returns.
"""

import ctypes
import enum
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.kernel.library import Totals, load
from shardkit.support.arrays import Integers

Rows = NDArray[np.void]


def _fields(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names.split()]


IMAGE = np.dtype(
    _fields(
        "data image_bytes head_bytes path identity offset length encoding height width shrink slot "
        "entry_points entry_points_bytes status"
    )
)
CROP = np.dtype(
    _fields(
        "top left height width target_top target_left target_height target_width flip "
        "output output_height output_width operations operation_count"
    )
)
OPERATION = np.dtype([("kind", np.int64), ("arguments", np.int64, 7)])
WARP_BITS, MOST_FACTOR, MOST_RADIUS = 24, 100, 127
SHRINKS = (1, 2, 4, 8)
SPACING_BYTES, ENTRY_POINT_BYTES, BYTES_PER_ENTRY_POINT = 2, 10, 600
BY_ID = 2**32
LANES = 4  # JPEGs that are decoded at once: a call with fewer takes about as long


class Status(enum.IntEnum):
    OK = 0
    UNSUPPORTED = 1
    DAMAGED = 2
    BAD_RECORD = 3
    BAD_CROP = 4
    NO_MEMORY = 5


class ImageKind(enum.IntEnum):
    JPEG = 0
    PIXELS = 1
    PNG = 2


class Filter(enum.IntEnum):
    FAST = 0
    LANCZOS = 1


class Kind(enum.IntEnum):
    """Of an `OPERATION`."""

    NOTHING = 0
    BRIGHTNESS = 1
    CONTRAST = 2
    SATURATION = 3
    SHARPNESS = 4
    HUE = 5
    POSTERIZE = 6
    SOLARIZE = 7
    AUTOCONTRAST = 8
    EQUALIZE = 9
    WARP_NEAREST = 10
    WARP_BILINEAR = 11
    BLUR = 12
    ERASE = 13


class Header(NamedTuple):
    """A JPEG's size as it is stored, and where some of its parts lie."""

    height: int
    width: int
    components: int
    mcu_height: int
    mcu_width: int
    restart_interval: int
    scan_at: int
    exif_at: int
    exif_bytes: int


class PictureCache:
    """Decoded images in the kernel's own memory: a slot for each record and each of `SHRINKS`."""

    def __init__(self, records: int, cap_bytes: int) -> None:
        self._slots = np.zeros(records * len(SHRINKS), np.int64)
        self.bytes_left = ctypes.c_int64(min(cap_bytes, 2**62))
        # At exit, a daemon thread may still be reading one.
        weakref.finalize(self, _free_slots, self._slots).atexit = False

    def slots(self, indices: Integers, shrinks: Integers) -> Integers:
        """The `slot` of each of these records at its `shrink`."""
        numbers = indices * len(SHRINKS) + np.searchsorted(SHRINKS, shrinks)
        return address_of(self._slots) + numbers * self._slots.itemsize

    def reserve(self, count: int) -> bool:
        """Take bytes from the same cap for something else, if that many are left."""
        return bool(load().holding.sk_reserve(ctypes.byref(self.bytes_left), count))


class _Options(ctypes.Structure):
    _fields_ = _fields("channels filter crops_per_image strict planar cache_bytes")


class _Workspace:
    def __init__(self, code_path: int) -> None:
        functions = load().holding
        self.code_path = code_path
        self.address = functions.sk_new_workspace(code_path)
        if not self.address:
            raise MemoryError
        weakref.finalize(self, functions.sk_free_workspace, self.address).atexit = False


_own = threading.local()


def address_of(data: bytes | memoryview | NDArray[Any]) -> int:
    """Where a buffer's first byte lies."""
    array = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
    return int(array.ctypes.data)


class Drawing:
    """Images and their crops, [image] or [image, crop], to be rendered a run of images at a time.

    The rows may change between calls. `cache` is the one that the images' slots came from, and
    `operations` are the arrays that the crops point into.
    """

    def __init__(
        self,
        images: Rows,
        crops: Rows,
        *,
        channels: int,
        filter: Filter = Filter.FAST,
        strict: bool = False,
        planar: bool = False,
        cache: PictureCache | None = None,
        operations: Sequence[Rows] = (),
    ) -> None:
        if not (
            (images.dtype, crops.dtype) == (IMAGE, CROP)
            and images.flags.c_contiguous
            and crops.flags.c_contiguous
            and 0 < images.size == len(crops) <= crops.size
            and channels in (1, 3)
        ):
            raise ValueError("These are not the kernel's rows of images and their crops.")
        self.images, self.crops, self._kept_alive = images, crops, (cache, operations)
        allowance = ctypes.addressof(cache.bytes_left) if cache else 0
        views = crops.size // len(crops)
        self._options = _Options(channels, filter, views, strict, planar, allowance)
        self._addresses = ctypes.addressof(self._options), address_of(images), address_of(crops)
        self._strides = images.itemsize, crops.nbytes // len(crops)
        self._library = load()

    def render(self, start: int = 0, stop: int | None = None, output_base: int = 0) -> Totals:
        """Draw these images' crops at `output_base` plus their `output`, and set each `status`."""
        stop = len(self.images) if stop is None else stop
        if not 0 <= start <= stop <= len(self.images):
            raise IndexError(f"There are no rows {start} to {stop}.")
        library, (options, images, crops) = self._library, self._addresses
        workspace = getattr(_own, "workspace", None)
        if workspace is None or workspace.code_path != library.code_path:
            workspace = _own.workspace = _Workspace(library.code_path)
        totals: Totals = library.releasing.sk_render(
            workspace.address,
            options,
            images + start * self._strides[0],
            crops + start * self._strides[1],
            stop - start,
            output_base,
        )
        if totals.failed and (self.images["status"][start:stop] == Status.NO_MEMORY).any():
            raise MemoryError("There is no memory left to decode an image.")
        return totals


def read_header(data: bytes) -> Header | None:
    """The header of an 8-bit Huffman-coded JPEG, baseline or not. None for anything else."""
    fields = (ctypes.c_int64 * len(Header._fields))()
    return Header(*fields) if load().holding.sk_read_header(data, len(data), fields) else None


def make_sequential(data: bytes, model: bytes, most_bytes: int) -> bytes | None:
    """A JPEG's coefficients as one scan, in the Huffman codes of `model`. None if that fails."""
    out = np.empty(most_bytes, np.uint8)
    size = load().releasing.sk_make_sequential(
        data, len(data), model, len(model), address_of(out), most_bytes
    )
    return out[:size].tobytes() or None


def identify(text: int, ends: int, labels: NDArray[Any]) -> NDArray[np.uint32]:
    """The identities of records, less `BY_ID`, given the addresses of an Arrow array of ids."""
    library, labels = load(), np.ascontiguousarray(labels, np.int32)
    found = np.empty(len(labels), np.uint32)
    library.releasing.sk_identify(
        library.code_path, text, ends, address_of(labels), len(labels), address_of(found)
    )
    return found


def first_bad_record(
    data: bytes, offsets: Integers, lengths: Integers, identities: Integers
) -> int | None:
    """The number of the first part of `data` that is not the sound record that is meant."""
    library, table = load(), np.array([offsets, lengths, identities], np.int64)
    number: int = library.releasing.sk_check_records(
        library.code_path, data, len(data), *map(address_of, table), len(offsets)
    )
    return number if number < len(offsets) else None


def read_ahead(paths: Integers, starts: Integers, lengths: Integers, *, ask: bool) -> bool:
    """Whether ranges of files are in memory. With `ask`, request those that are not.

    `paths` are addresses of C strings.
    """
    table = np.array([paths, starts, lengths], np.int64)
    return bool(load().releasing.sk_read_ahead(*map(address_of, table), len(paths), ask))


def _free_slots(slots: Integers) -> None:
    load().holding.sk_free_slots(address_of(slots), len(slots))
