"""Datasets packed by the libraries that publish them, and counting who reads them."""

import bz2
import collections
import gzip
import lzma
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import urllib3
from PIL import Image

from shardkit import open_dataset
from shardkit.loaders import NumpyLoader
from shardkit.pipelines import Settings
from tests.support.datasets import encoded, picture

CLASSES = ["ant", "bee", "cat"]
SMALL = Settings(short_side=16, shards=2)
CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def photo(number):
    return encoded(picture(number, (24 + number % 5, 20)))


def noise(number, side=48):
    """A JPEG that no codec shrinks."""
    pixels = np.random.default_rng(number).integers(0, 256, (side, side, 3), np.uint8)
    return encoded(Image.fromarray(pixels), quality=95)


def hugging_face(path, columns, **features):
    """A Parquet file by `datasets`. A list of names stands for a `ClassLabel`."""
    import datasets

    def feature(own):
        if own == "image":
            return datasets.Image()
        if isinstance(own[0], list):
            return datasets.Sequence(feature(own[0]))
        return datasets.ClassLabel(names=own)

    dataset = datasets.Dataset.from_dict(columns)
    for name, own in {"image": "image", **features}.items():
        if name in columns:
            dataset = dataset.cast_column(name, feature(own))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.to_parquet(str(path))
    return path


def pictured(numbers, make=photo):
    return [{"bytes": make(n), "path": f"{n:05}.jpg"} for n in numbers]


def web_dataset(pattern, samples, per_tar=1_000_000):
    """Tars by `webdataset`, which gzips them if their names say so. Returns their folder."""
    import webdataset

    Path(pattern).parent.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(str(pattern), maxcount=per_tar, verbose=0) as writer:
        for sample in samples:
            writer.write(sample)
    return Path(pattern).parent


def classified(numbers, make=photo):
    return [{"__key__": f"{n:05}", "jpg": make(n), "cls": n % 3} for n in numbers]


def stored(output, name, split="train", **options):
    """{id: what a loader gives under that name}."""
    options |= {"global_batch_size": 1, "image_size": 8, "training": False, "crop": "stretch"}
    ids = open_dataset(output).splits[split].table()["id"].to_pylist()
    with NumpyLoader(output, split, **options) as loader:
        return {ids[batch["index"][0]]: batch[name][0].copy() for batch in loader}


def scratch_files(output):
    return sorted(path.name for path in Path(output).glob("_shardkit/scratch/*"))


def downloads_here(monkeypatch):
    """A Counter of the bytes that this process fetches from a bucket, by object name."""
    counts, urlopen = collections.Counter(), urllib3.HTTPConnectionPool.urlopen

    def counting(pool, method, url, *arguments, **options):
        response = urlopen(pool, method, url, *arguments, **options)
        if found := re.search(r"/o/([^?]+)\?.*alt=media", url):
            counts[unquote(found[1])] += int(response.headers["Content-Length"])
        return response

    monkeypatch.setattr(urllib3.HTTPConnectionPool, "urlopen", counting)
    return counts


def downloads(bucket, prefix):
    """By anyone: the bytes asked for of each object below a prefix."""
    files, counts = bucket.files(prefix), collections.Counter()
    for kind, name, span in bucket.log():
        if kind == "read" and name.startswith(f"{prefix}/"):
            size = len(files[name.removeprefix(f"{prefix}/")])
            first, last = (span or "bytes=0-").removeprefix("bytes=").split("-")
            counts[name] += min(int(last or size) + 1, size) - int(first)
    return counts
