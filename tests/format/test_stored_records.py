import csv
from collections import Counter

import numpy as np
import pytest

import shardkit
from shardkit.pipelines import Folder, Settings, build
from tests.support.datasets import encoded, picture, write_files
from tests.support.images import every_format, psnr

BROKEN = {"empty": b"", "not_an_image": b"hello", "truncated": encoded(picture(2))[:-200]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    files = {f"10/{name}.jpg": data for name, (data, _) in every_format().items()}
    files |= {f"9/{name}.jpg": data for name, data in BROKEN.items()}
    files["9/good.jpg"] = encoded(picture(3))
    root = write_files(tmp_path_factory.mktemp("source"), files)
    (root / "9/missing.jpg").symlink_to("nowhere")
    return root


@pytest.mark.parametrize(
    ("encoding", "channels"), [("jpeg", 3), ("jpeg", 1), ("png", 3), ("raw", 1)]
)
def test_stock_tensorflow_reads_and_decodes_every_record(source, tmp_path, encoding, channels):
    import tensorflow as tf

    settings = Settings(encoding=encoding, channels=channels, shards=3, max_rejects=0.2)
    train = shardkit.open_dataset(build(Folder(source), tmp_path, settings).output).splits["train"]
    text, number = (tf.io.FixedLenFeature([], kind) for kind in (tf.string, tf.int64))
    spec = dict.fromkeys(["image/encoded", "image/format", "image/id", "image/class/text"], text)
    spec |= dict.fromkeys(["image/height", "image/width", "image/channels"], number)
    spec["image/class/label"] = number

    stored = list(tf.data.TFRecordDataset(sorted(map(str, tmp_path.glob("train-*.tfrecord")))))
    assert len(stored) == len(train) == len(every_format()) + 1
    for ours, serialized in zip(train, stored, strict=True):
        record = {k: v.numpy() for k, v in tf.io.parse_single_example(serialized, spec).items()}
        shape = tuple(record[f"image/{key}"] for key in ("height", "width", "channels"))
        if encoding == "raw":
            pixels = tf.reshape(tf.io.decode_raw(record["image/encoded"], tf.uint8), shape)
        else:
            pixels = tf.io.decode_image(record["image/encoded"])
        assert pixels.shape == shape == ours.image.shape
        assert shape[2] == channels
        assert psnr(pixels, ours.image) > 40
        assert record["image/format"].decode() == encoding
        assert record["image/id"].decode() == ours.id
        assert record["image/class/text"].decode() == ours.id.split("/")[0]
        assert record["image/class/label"] == ours.label == ["9", "10"].index(ours.id.split("/")[0])


def test_every_row_is_a_record_or_a_reject_with_its_reason(source, tmp_path):
    result = build(Folder(source), tmp_path, Settings(max_rejects=0.2))
    with (tmp_path / "rejects.csv").open() as file:
        rejects = list(csv.DictReader(file))
    assert {row["id"]: row["reason"] for row in rejects} == {
        f"9/{reason}.jpg": reason for reason in [*BROKEN, "missing"]
    }
    assert all(row["source"] == str(source / row["id"]) and row["detail"] for row in rejects)
    dataset = shardkit.open_dataset(tmp_path)
    assert [reject._asdict() for reject in dataset.rejects] == rejects
    files = len(list(source.glob("*/*")))
    assert result.records + result.rejects == files == dataset.manifest.accounting.rows_in


def test_the_manifest_holds_the_balance_that_the_files_have(built):
    dataset = shardkit.open_dataset(built)
    index = dataset.splits["train"].table().to_pylist()
    per_shard = Counter(row["shard"] for row in index)
    per_class = Counter((row["shard"], row["label"]) for row in index)
    sizes = np.array([shard.bytes for shard in dataset.manifest.splits["train"].shards])
    (balance,) = dataset.manifest.splits["train"].balance
    assert sorted(per_shard.values()) == [25] * 5 + [26] * 3
    assert [sorted({per_class[s, label] for s in range(8)}) for label in range(4)] == [
        [15], [7, 8], [2, 3], [0, 1],
    ]  # fmt: skip
    assert (balance.record_spread, balance.class_spread) == (1, 1)
    assert balance.bytes_deviation == pytest.approx(abs(sizes / sizes.mean() - 1).max(), abs=1e-6)


def test_a_split_answers_from_its_index_and_reads_any_record(built):
    dataset = shardkit.open_dataset(built)
    train = dataset.splits["train"]
    assert dataset.classes == ["ant", "bee", "cat", "dog"]
    assert train.class_counts.tolist() == [120, 60, 20, 3]
    assert dataset.splits["validation"].class_counts.tolist() == [20, 12, 5, 0]
    assert train.ids(np.array([7, 202])) == [train[7].id, train[-1].id]
    assert train[7].label == train.labels[7] == dataset.classes.index(train[7].id[:3])
    height, width, _ = train[7].image.shape
    assert psnr(train[7].image, picture(int(train[7].id[4:9]), (width, height))) > 30


def test_wrong_questions_get_clear_errors(built, tmp_path):
    dataset = shardkit.open_dataset(built)
    with pytest.raises(shardkit.UsageError, match="padding"):
        dataset.splits["train"].ids([3, -1])
    with pytest.raises(IndexError, match="203 records"):
        dataset.splits["train"][203]
    with pytest.raises(shardkit.UsageError, match="it has train, validation"):
        dataset.splits["val"]
    assert "val" not in dataset.splits
    with pytest.raises(shardkit.NotFoundError, match="its newest is 1"):
        shardkit.open_dataset(built, version=2)
    with pytest.raises(shardkit.NotFoundError, match=r"manifest\.json does not exist"):
        shardkit.open_dataset(tmp_path)
