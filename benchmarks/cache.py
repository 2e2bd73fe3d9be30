"""Where photos, prepared datasets, peers and results are kept between runs."""

import shutil
from collections.abc import Callable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CACHE = REPOSITORY / ".bench"


def cached(folder: Path, make: Callable[[Path], object], *, stamp: str = "") -> Path:
    """`folder`, filled by `make` unless a call with the same `stamp` has finished filling it."""
    marker = _marker(folder)
    if not (folder.is_dir() and marker.is_file() and marker.read_text() == stamp):
        marker.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        marker.write_text(stamp)
    return folder


def stamp_of(folder: Path) -> str:
    """The stamp of a `cached` folder. What is made from it takes the same, to be remade with it."""
    return _marker(folder).read_text()


def _marker(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.done")
