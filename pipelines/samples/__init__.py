"""Small generated datasets in the layouts of real ones, for trying things out."""

import importlib
import os
import shutil
import tempfile
from pathlib import Path

from shardkit.errors import ConflictError, StorageError

_MARKER = ".shardkit-sample"


def ensure_sample(name: str, folder: Path) -> None:
    """Draw a sample into `folder`, unless it is there. Its module has `draw(folder)`."""
    if (folder / _MARKER).exists():
        return
    if folder.exists():
        raise ConflictError(f"{folder} exists and is not the sample. Move it, or work elsewhere.")
    draw = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").draw
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder.parent))
        try:
            draw(partial / name)
            (partial / name / _MARKER).touch()
            os.rename(partial / name, folder)
        finally:
            shutil.rmtree(partial)
    except OSError as error:
        raise StorageError(f"Cannot write the sample to {folder}: {error.strerror}.") from error
