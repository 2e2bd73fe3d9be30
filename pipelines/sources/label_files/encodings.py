"""Text in whatever encoding it was saved."""

import codecs

from shardkit.errors import SourceError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_PIECE_BYTES = 2**20


def to_utf8(data: bytes, uri: str, notes: list[str]) -> bytes:
    """Text as UTF-8 with no byte-order mark, and U+FFFD for a byte that means nothing."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if not encoding and data[:64].count(0) > len(data[:64]) // 4:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        if encoding:
            data = data.decode(encoding).encode()
        elif not data.isascii() and not _is_utf8(data):
            # Line by line, since rows are often added to a file by another program.
            lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
            errors = "strict" if 0 in data[:1024] else "replace"
            data = b"".join(
                s if _is_utf8(s) else s.decode("cp1252", errors).encode() for s in lines
            )
            notes.append(f"{uri} is not UTF-8, so it was read as Windows-1252.")
    except UnicodeDecodeError as error:
        raise SourceError(
            f"{uri} is cut short, or is not text in UTF-8, UTF-16 or Windows-1252 "
            f"({error.reason}). Save it as CSV UTF-8."
        ) from None
    return data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")


def _is_utf8(data: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _PIECE_BYTES):  # whole, it could take four times the room
            decoder.decode(data[start : start + _PIECE_BYTES])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True
