"""Records whose checksums hold, but whose image or index entry is wrong."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from shardkit import CorruptShardError, open_dataset
from shardkit.format import tfrecord
from shardkit.kernel.binding import read_header
from shardkit.loaders.decoding import rendering
from tests.support.datasets import encoded, rewrite_index
from tests.support.images import every_format
from tests.support.kernel import draw, jpeg, scene, with_segment
from tests.support.loading import build_as_they_are, build_files, loader
from tests.support.memory_source import InMemory

KINDS = {
    "baseline": lambda pixels: jpeg(pixels),
    "restarts": lambda pixels: jpeg(pixels, restart=5),
    "entry points": lambda pixels: with_segment(jpeg(pixels)),
    "progressive": lambda pixels: encoded(Image.fromarray(pixels), progressive=True),
}


def build_all(folder, files, **settings):
    if settings.get("encoding", "jpeg") == "jpeg" and not read_header(files[0]).mcu_height:
        return build_as_they_are(folder, files, **settings)  # today's build would make it baseline
    return build_files(folder, InMemory.of_files(files), **settings)


@pytest.fixture(scope="module")
def copy_of(tmp_path_factory):
    """Gives a new copy of the dataset of these files, which is built only once."""

    @functools.cache
    def built(*files, **settings):
        return build_all(tmp_path_factory.mktemp("original"), files, **settings)

    def copy(*files, **settings):
        return shutil.copytree(
            built(*files, **settings), tmp_path_factory.mktemp("copy") / "shards"
        )

    return copy


def load(uri, **options):
    usual = {"global_batch_size": 1, "training": False, "crop": "stretch"}
    return list(loader(uri, **usual | options))


def rewrite_image(uri, change):
    """Change the only record's image, keeping its length, and mend the checksums."""
    split = open_dataset(uri).splits["train"]
    with open(split.shard_uris[0], "r+b") as file:
        payload = bytearray(file.read()[tfrecord.HEADER_BYTES : -tfrecord.FOOTER_BYTES])
        change(memoryview(payload)[-int(split.array("image_bytes")[0]) :])
        file.seek(0)
        file.write(frame := tfrecord.frame(bytes(payload)))
    crc = pa.array([tfrecord.stored_crc(frame)], pa.uint32())
    rewrite_index(uri, lambda index: index.drop_columns("crc").append_column("crc", crc))


def erase(start, stop):
    def change(image):
        image[start:stop] = bytes(len(image[start:stop]))

    return change


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *((kind, erase(0, 2)) for kind in KINDS),
        *((kind, erase(-900, None)) for kind in KINDS),
        ("baseline", erase(900, 1500)),
        ("restarts", erase(900, 1500)),
        ("entry points", erase(46, 50)),
    ],
)
def test_a_damaged_image_raises_and_names_its_shard(copy_of, kind, change, cache, either_way):
    uri = copy_of(KINDS[kind](scene(90, 70)))
    assert load(uri, cache=cache)
    rewrite_image(uri, change)
    with pytest.raises(CorruptShardError, match=r"byte 0 of .*train-00000.* does not decode"):
        load(uri, cache=cache)


@pytest.mark.parametrize("kind", [*KINDS, "png"])
def test_a_mutated_image_loads_or_raises_and_nothing_else(tmp_path, kind):
    encoding = "png" if kind == "png" else "jpeg"
    uri = build_all(tmp_path, [KINDS.get(kind, jpeg)(scene(40, 50))], encoding=encoding)
    random, raised = np.random.default_rng(0), 0

    def mutate(image):
        image[random.integers(min(len(image), random.choice([80, 700, 9999])))] = random.integers(
            256
        )

    (shard,) = Path(uri).glob("*.tfrecord")
    original = shard.read_bytes()
    for _ in range(80):
        shard.write_bytes(original)
        rewrite_image(uri, mutate)
        try:
            assert load(uri)[0]["image"].shape == (1, 32, 32, 3)
        except CorruptShardError:
            raised += 1
    assert raised > 8


@pytest.mark.filterwarnings("ignore:image_size")
@pytest.mark.parametrize("encoding", ["jpeg", "raw", "png"])
@pytest.mark.parametrize("column", ["shard", "offset", "length", "image_bytes", "height", "width"])
def test_a_wrong_index_entry_raises(copy_of, encoding, column, either_way):
    uri = copy_of(*(jpeg(scene(40, 50, n)) for n in range(3)), encoding=encoding, shards=1)
    stored = open_dataset(uri).splits["train"].table()[column]
    first, right, last = stored.to_pylist()
    for wrong in {right - 1, right + 1, 0, -5, 2**31 - 1, -(2**31), None} - {right}:
        values = pa.array([first, wrong, last], stored.type)
        rewrite_index(uri, lambda t, v=values: t.drop_columns(column).append_column(column, v))
        with pytest.raises(CorruptShardError):
            load(uri, global_batch_size=3)


@pytest.mark.parametrize("options", [{}, {"class_power": 0}], ids=["read", "kept for repeats"])
def test_a_loader_enters_a_copied_jpeg_by_its_records_table(copy_of, options, either_way):
    """Seen by spoiling the top of a tall image, which a crop of its centre does not need."""
    data = jpeg(scene(500, 60), quality=100)
    uri, training = copy_of(data), {"training": True, "crop": "center", "flip": False}
    (before,) = load(uri, **training, **options)
    assert open_dataset(uri).splits["train"][0].encoded == data
    at = next(n for n in range(700, 9000) if 255 not in data[n - 1 : n + 60])
    rewrite_image(uri, erase(at, at + 60))
    twice = loader(uri, global_batch_size=1, **training, **options)
    for batch in (*twice, *twice):
        assert np.array_equal(batch["image"], before["image"])
    spoilt = data[:at] + bytes(60) + data[at + 60 :]
    assert not np.array_equal(draw(spoilt, (220, 0, 60, 60)), draw(data, (220, 0, 60, 60)))


@pytest.mark.parametrize("encoding", ["jpeg", "png"])
def test_no_image_that_a_build_stores_needs_pillow(tmp_path, encoding, monkeypatch, either_way):
    files = [data for data, _ in every_format().values()]
    uri = build_files(tmp_path, InMemory.of_files(files), encoding=encoding)
    monkeypatch.setattr(rendering, "decode_stored", None)
    assert len(load(uri)) == len(files)
