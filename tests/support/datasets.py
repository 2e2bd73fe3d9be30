"""Small sources and built datasets for tests."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from crc32c import crc32c
from PIL import Image

from shardkit.format.parquet import encode_table, read_table
from shardkit.pipelines import Folder, Settings, build


def picture(number, size=(64, 48)):
    """A smooth RGB image that no other number gives. `size` is (width, height)."""
    coarse = np.random.default_rng(number).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_files(root, files):
    """Write {relative path: bytes or text} and return the root."""
    for name, data in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return Path(root)


def class_folders(root, counts, *, size=(64, 48), first=0):
    """Write {folder: number of JPEGs}, of slightly different sizes, and return the root."""
    folders = [folder for folder, count in counts.items() for _ in range(count)]
    files = {
        f"{folder}/{n:05d}.jpg": encoded(picture(n, (size[0] + n % 7 * 3, size[1] + n % 5 * 4)))
        for n, folder in enumerate(folders, start=first)
    }
    return write_files(root, files)


def build_folders(root, counts, *, size=(64, 48), **settings):
    """Build `class_folders` under `root`, and return the dataset's path as a string."""
    source = class_folders(Path(root, "source"), counts, size=size)
    return build(Folder(source), Path(root, "shards"), Settings(**settings)).output


def snapshot(root, pattern="*.tfrecord"):
    """{relative path: bytes} of the files that match."""
    paths = sorted(path for path in Path(root).rglob(pattern) if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Read it, never change it: 203 train records in 8 shards, 37 validation, 4 classes."""
    counts = {"train/ant": 120, "train/bee": 60, "train/cat": 20, "train/dog": 3}
    counts |= {"val/ant": 20, "val/bee": 12, "val/cat": 5}
    return build_folders(tmp_path_factory.mktemp("built"), counts)


def edit_manifest(dataset, change):
    """Change the top manifest of a dataset on disk, as JSON."""
    path = Path(dataset, "manifest.json")
    change(manifest := json.loads(path.read_text()))
    path.write_text(json.dumps(manifest))


def rewrite_index(dataset, change, split="train"):
    """Change a split's first index, and its entry in the top manifest to match."""

    def rewrite(manifest):
        entry = manifest["splits"][split]["indexes"][0]
        path = Path(dataset, entry["path"])
        path.write_bytes(data := encode_table(change(read_table(str(path)))))
        entry |= {"bytes": len(data), "crc32c": crc32c(data)}

    edit_manifest(dataset, rewrite)
