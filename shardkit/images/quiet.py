"""Making decoders strict and quiet. Their warnings name no file, whereas a reject does.

Standard error is never redirected, since other threads may be printing to it.
"""

import contextlib
import ctypes
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial

from PIL import Image, ImageFile, _imaging

# A filter on a logger does not see the records of its children, so each is named.
_LOGGERS = (
    *("PIL.Image", "PIL.ImageFile", "PIL.PngImagePlugin", "PIL.TiffImagePlugin"),
    *("pydicom", "pydicom.pixels.decoders.base", "pydicom.pixels.utils", "imagecodecs"),
    *("openjpeg", "openjpeg.decode"),
)


class _Thread(threading.local):
    is_decoding = False


_thread, _filters_lock = _Thread(), threading.Lock()


class _MatchesWhileDecoding(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _thread.is_decoding


class _DecoderWarning(Warning, metaclass=_MatchesWhileDecoding):
    """In a filter, this category matches every warning of a decoding thread, and no other.

    `warnings.catch_warnings` would hide those of all threads.
    """


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Within the block, this thread's warnings and the decoders' log records are dropped."""
    _filter_loggers()
    with _filters_lock:  # the program may have put filters of its own in front since the last call
        if not warnings.filters or warnings.filters[0][2] is not _DecoderWarning:
            warnings.simplefilter("ignore", _DecoderWarning)
    was_decoding, _thread.is_decoding = _thread.is_decoding, True
    try:
        yield
    finally:
        _thread.is_decoding = was_decoding


class _Override:
    """Holds a library's process-wide setting at our value while any thread is decoding.

    `change` sets it, and returns a function that restores it. Calling this gives a context manager.
    """

    def __init__(self, change: Callable[[], Callable[[], object]]) -> None:
        self._change = change
        self._lock = threading.Lock()
        self._users = 0
        self._restore: Callable[[], object] = lambda: None

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._restore = self._change()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore()


@_Override
def _pillow_limits() -> Callable[[], None]:
    """Notebooks often tell Pillow to accept cut-off files, and its size limit is below ours."""
    saved = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
    ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = False, None

    def restore() -> None:
        ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = saved

    return restore


@contextlib.contextmanager
def strict_pillow() -> Iterator[None]:
    """Within the block, Pillow decodes strictly and in silence."""
    with _pillow_limits(), quietly():
        yield


@_Override
def quiet_libtiff() -> Callable[[], object]:
    """Silence libtiff's errors. Pillow turns off only its warnings."""
    if (set_handler := _libtiff_error_setter()) is None:
        return lambda: None
    return partial(set_handler, set_handler(None))


@cache
def _filter_loggers() -> None:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(lambda _: not _thread.is_decoding)


@cache
def _libtiff_error_setter() -> Callable[[int | None], int | None] | None:
    """`TIFFSetErrorHandler`, of the copy of libtiff that Pillow is linked to."""
    try:
        setter = ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler
    except (OSError, AttributeError):  # this build has no libtiff, or keeps it to itself
        return None
    setter.argtypes, setter.restype = [ctypes.c_void_p], ctypes.c_void_p
    return setter
