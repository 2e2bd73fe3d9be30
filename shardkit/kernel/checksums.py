"""CRC32C, by the CPU's own instruction where there is one. It needs no NumPy for `bytes`."""

from shardkit.kernel.library import load

_QUICK_BYTES = 2**17


def crc32c(data: bytes | bytearray | memoryview, previous: int = 0) -> int:
    """The checksum of `data`, following on from that of the bytes before it.

    >>> hex(crc32c(b"123456789")), hex(crc32c(b"6789", crc32c(b"12345")))
    ('0xe3069283', '0xe3069283')
    """
    library = load()
    address: bytes | int
    if isinstance(data, bytes):
        address, size = data, len(data)
    else:
        import numpy as np  # ctypes cannot point into a read-only buffer

        array = np.frombuffer(data, np.uint8)
        address, size = array.ctypes.data, array.size
    functions = library.holding if size <= _QUICK_BYTES else library.releasing
    return int(functions.sk_crc32c(library.code_path, previous, address, size))
