import crc32c as reference
import numpy as np
import pytest

from shardkit.format import tfrecord
from shardkit.kernel.binding import first_bad_record
from shardkit.kernel.checksums import crc32c
from tests.support.kernel import code_path

DATA = np.random.default_rng(0).bytes(300_000)


@pytest.fixture(autouse=True, params=["portable", "avx2"])
def each_code_path(request):
    with code_path(request.param):
        yield


def test_checksums_are_crc32c_at_any_length_and_alignment():
    for length in [*range(40), *range(1520, 1560), 3071, 3072, 3073, 299_000]:
        piece = memoryview(DATA)[length % 9 :][:length]
        assert (
            crc32c(piece, length) == crc32c(bytes(piece), length) == reference.crc32c(piece, length)
        )


def test_every_flipped_byte_of_a_record_is_found():
    frames = [tfrecord.frame(DATA[:size]) for size in (0, 5, 2000)]
    data, lengths = b"".join(frames), np.array([len(frame) for frame in frames])
    offsets = np.cumsum(lengths) - lengths
    assert first_bad_record(data, offsets, lengths) is None
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        assert (
            first_bad_record(flipped, offsets, lengths) == np.searchsorted(offsets, at, "right") - 1
        )


@pytest.mark.parametrize(
    ("offset", "length"), [(-1, 21), (1, 21), (0, 22), (0, 20), (0, -1), (2**63 - 1, 2**63 - 1)]
)
def test_a_record_outside_its_data_is_bad(offset, length):
    assert first_bad_record(tfrecord.frame(b"12345"), np.array([offset]), np.array([length])) == 0
