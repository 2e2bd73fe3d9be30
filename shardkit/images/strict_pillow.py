"""Pillow's process-wide switches, set our way while any thread decodes and then put back.

Notebooks often tell Pillow to accept cut-off files, and its size limit is lower than ours.
"""

import contextlib
import threading
from collections.abc import Iterator

from PIL import Image, ImageFile


class _Strictness:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._saved: tuple[bool, int | None] = (False, None)

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._saved = (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS)
                ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = False, None
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = self._saved


strict_pillow = _Strictness()
