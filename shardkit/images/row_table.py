"""The table, inside a JPEG that converter 1 encodes, of where each row of MCUs begins.

It is an APP9 segment straight after the JFIF one, and other decoders skip it. After its name come
big-endian positions in the file: of the frame's height and of the restart interval (16 bits each),
then of each coded row and of the file's end (32 bits each). To the kernel, a wrong one is damage.
"""

import struct

from shardkit.kernel.binding import Header, read_header

_FIRST_RESTART = 0xD0
_AT = 20  # the end of the JFIF segment
_MARKER = b"\xff\xe9"
_NAME = b"shardkit"


def mcu_side(channels: int) -> int:
    """Pixels along an MCU: colour is subsampled 4:2:0."""
    return 16 if channels == 3 else 8


def add_row_table(data: bytes) -> bytes:
    """The JPEG with a table; unchanged unless it is baseline with a marker after each row."""
    header = read_header(data)
    if header is None or (starts := _row_starts(data, header)) is None:
        return data
    length = 4 + len(_NAME) + 4 + 4 * len(starts)
    moved = [position + length for position in (header.size_at, header.interval_at, *starts)]
    if max(moved[:2]) >= 2**16:
        return data
    table = struct.pack(f">2sH8s2H{len(starts)}I", _MARKER, length - 2, _NAME, *moved)
    return b"".join((data[:_AT], table, memoryview(data)[_AT:]))


def has_stale_row_table(data: bytes) -> bool:
    """Whether some tool has rewritten one of our JPEGs and carried its table along."""
    if not (data.startswith(_MARKER, _AT) and data.startswith(_NAME, _AT + 4)):
        return False
    end = _AT + 2 + int.from_bytes(data[_AT + 2 : _AT + 4], "big")
    return add_row_table(data[:_AT] + data[end:]) != data


def _row_starts(data: bytes, header: Header) -> list[int] | None:
    side = mcu_side(header.components)
    if not (
        header.baseline
        and header.mcu_height == header.mcu_width == side
        and header.scan_components == header.components
        and header.restart_interval == -(-header.width // side)
    ):
        return None
    starts = [header.scan_at]
    for row in range(-(-header.height // side) - 1):
        if (marker := data.find(bytes((0xFF, _FIRST_RESTART + row % 8)), starts[-1])) < 0:
            return None
        starts.append(marker + 2)
    return [*starts, len(data)]
