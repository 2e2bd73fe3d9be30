import struct

import crc32c as reference
import numpy as np
import pytest

from shardkit.format import example, tfrecord
from shardkit.kernel.binding import BY_ID, first_bad_record
from shardkit.kernel.checksums import crc32c
from tests.support.kernel import CODE_PATHS, code_path

DATA = np.random.default_rng(0).bytes(300_000)


@pytest.fixture(autouse=True, params=CODE_PATHS)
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
    crcs = np.array([int.from_bytes(frame[-4:], "little") for frame in frames])
    assert first_bad_record(data, offsets, lengths, crcs) is None
    assert first_bad_record(data, offsets, lengths, crcs + np.array([0, 1, 0])) == 1
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        assert (
            first_bad_record(flipped, offsets, lengths, crcs)
            == np.searchsorted(offsets, at, "right") - 1
        )


@pytest.mark.parametrize(
    ("offset", "length"), [(-1, 21), (1, 21), (0, 22), (0, 20), (0, -1), (2**63 - 1, 2**63 - 1)]
)
def test_a_record_outside_its_data_is_bad(offset, length):
    frame = tfrecord.frame(b"12345")
    crc = int.from_bytes(frame[-4:], "little")
    assert first_bad_record(frame, *np.array([[offset], [length], [crc]])) == 0


@pytest.mark.parametrize("name", ["", "a", "é" * 200])
@pytest.mark.parametrize("label", [-1, 0, 127, 128, 2**31 - 1])
def test_a_record_is_known_by_its_id_and_label(name, label):
    def is_found(**other):
        features = {example.ID: name, example.LABEL: label, example.ENCODED: DATA[:300]}
        frame = tfrecord.frame(example.encode_example(features | other))
        identity = BY_ID + reference.crc32c(name.encode() + struct.pack("<i", label))
        return first_bad_record(frame, *np.array([[0], [len(frame)], [identity]])) is None

    assert is_found(**{example.ENCODED: b"other pixels"})
    assert not is_found(**{example.ID: f"{name}x"})
    assert not is_found(**{example.LABEL: label - 1})
