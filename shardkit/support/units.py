"""Sizes and counts as people write and read them."""

import re

from shardkit.errors import UsageError

_PREFIXES = "KMGT"


def parse_bytes(size: str | int) -> int:
    """A size in bytes. KB, MB, GB and TB are powers of 1,000; KiB and so on of 1,024.

    >>> parse_bytes("128MB"), parse_bytes("1.5 KiB")
    (128000000, 1536)
    """
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])(I)?)?B?", str(size).strip().upper())
    if not match:
        raise UsageError(f"{size!r} is not a size. Write a number and a unit, such as 128MB.")
    number, prefix, binary = match.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def format_bytes(count: float) -> str:
    """
    >>> format_bytes(512), format_bytes(127_940_000)
    ('512 B', '127.9 MB')
    """
    for power in range(len(_PREFIXES), 0, -1):
        if count >= 1000**power:
            return f"{count / 1000**power:,.1f} {_PREFIXES[power - 1]}B"
    return f"{count:.0f} B"


def plural(count: int, noun: str) -> str:
    """
    >>> plural(1, "shard"), plural(2000, "class")
    ('1 shard', '2,000 classes')
    """
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "x")) else "s")
