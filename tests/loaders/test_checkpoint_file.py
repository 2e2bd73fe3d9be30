import pytest

from shardkit import StorageError, UsageError
from shardkit.loaders import CheckpointFile


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_a_checkpoint_is_written_replaced_and_read(place, bucket, tmp_path):
    file = CheckpointFile(f"{tmp_path if place == 'disk' else bucket.uri}/new/run.pt")
    assert (file.read(), file.is_shared) == (None, place == "bucket")
    for data in (b"first", b"second"):
        file.write(data)
        file.check_writable()
        assert file.read() == data
    assert len(bucket.files()) + len(list(tmp_path.glob("new/*"))) == 1
    file.delete()
    assert file.read() is None


def test_a_place_that_cannot_hold_a_checkpoint_fails_before_the_first_save(bucket, tmp_path):
    (tmp_path / "file").touch()
    for location in (tmp_path, bucket.uri, "gs:/bucket/run.pt", "s3://bucket/run.pt"):
        with pytest.raises(UsageError):
            CheckpointFile(location).check_writable()
    for location in (tmp_path / "file/run.pt", "gs://no-such-bucket/run.pt"):
        with pytest.raises(StorageError):
            CheckpointFile(location).check_writable()
