"""What the names of files and folders say, a whole Arrow column at a time."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from shardkit.format.layout import TEST, TRAIN, VALIDATION

IMAGE_NAME = r"(?i)\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf]|jxl|jp2|p[pgb]m|dcm|dicom)$"
TABLE_NAME = r"(?i)\.((csv|tsv|jsonl|ndjson)(\.gz)?|parquet)$"
# An image is known by its content and may have any name, so it is the others that are listed.
_PAPER_NAME = (
    r"(?i)(\.(csv|tsv|jsonl?|ndjson|parquet|txt|md|rst|pdf|html?|xml|ya?ml|xlsx?|docx?|ipynb|py|sh"
    r"|log|md5|sha\d+|mat|np[yz]|pkl|h5|pth?|zip|tar|t?gz|bz2|xz|zst|7z|rar)"
    r"|(^|/)(readme|licen[cs]e|dicomdir))$"
)
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def split_in(name: str) -> str | None:
    """The one split that a word of this name stands for.

    >>> split_in("seg_train"), split_in("Val01"), split_in("contest"), split_in("train_val")
    ('train', 'validation', None, None)
    """
    splits = {SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
    return splits.pop() if len(splits) == 1 else None


def may_be_image(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """False for tables, documents and archives."""
    return pc.invert(pc.match_substring_regex(paths, _PAPER_NAME))


def first_part(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """The top folder of each path; null for a file that is in none."""
    top = pc.list_element(pc.split_pattern(paths, "/", max_splits=1), 0)
    return pc.if_else(pc.match_substring(paths, "/"), top, None)


def last_parts(paths: pa.ChunkedArray, count: int = 1) -> pa.ChunkedArray:
    """Each file's name, or with a larger `count` that many parts from the end of its path."""
    return pc.replace_substring_regex(paths, rf"(?s)^.*/((?:[^/]*/){{{count - 1}}}[^/]*)$", r"\1")


def without_suffix(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """`a/b.c.jpg` as `a/b.c`."""
    return pc.replace_substring_regex(paths, r"\.[A-Za-z]\w{0,4}$", "")


def stems(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """`a/b.c.jpg` as `b.c`."""
    return without_suffix(last_parts(paths))


def prefixed(prefix: str, texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """`prefix` before each text."""
    return pc.binary_replace_slice(texts, 0, 0, prefix) if prefix else texts


def composed(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """With each accent joined to its letter (NFC). macOS keeps them apart in file names."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return texts
    chunks = [
        [text and unicodedata.normalize("NFC", text) for text in chunk.to_pylist()]
        for chunk in texts.chunks
    ]
    return pa.chunked_array(chunks, pa.string())
