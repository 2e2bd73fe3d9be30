"""Labels that do not look like classes: lists, measurements and sentences."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardkit.wording import option, source_kind

from ..sources.findings import Findings, Sign
from .sampling import spaced

_LOOKED_AT = 5_000  # distinct labels
_LONGEST = 1_000
_MANY_VALUES = 10
_SENTENCE_WORDS = 5
_MEASUREMENT = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)? ?[%°\w]{0,4}|[-+]?\d+ ?(%|[kmc]?[gm])")


def label_signs(labels: pa.ChunkedArray, findings: Findings) -> Iterator[Sign]:
    """`labels` are those of one split's labelled rows."""
    distinct = pa.table({"label": pc.unique(labels)})
    names = [name[:_LONGEST] for name in spaced(distinct, _LOOKED_AT)["label"].to_pylist()]
    is_varied = 2 * len(distinct) > len(labels) > 2
    keep = f"give the column to {option('keep')}"
    keep += f", with {option('label_column', '')}" if findings.takes_label_column else ""
    measured = [name for name in names if _MEASUREMENT.fullmatch(name)]
    wordy = [name for name in names if len(re.findall(r"[^\W\d]+\s", name)) >= _SENTENCE_WORDS - 1]
    if 2 * len(measured) > len(names) and (is_varied or len(names) >= _MANY_VALUES):
        yield Sign(
            evidence=f"Labels such as {measured[0]!r} look like measurements, and each has become "
            f"a class. For regression, {keep}."
        )
    elif 2 * len(wordy) > len(names) and is_varied and not _a_list(names, "|;"):
        yield Sign(
            evidence=f"Labels such as {wordy[0][:80]!r} look like sentences, and each has become a "
            f"class. For captions, {keep}."
        )
    elif example := _a_list(names, "|;, "):
        evidence = (
            f"Labels such as {example[:80]!r} look like lists, and each has become one class."
        )
        if findings.takes_label_column:
            yield Sign(evidence=evidence, reading="divide them", remedy={"multi_label": True})
        else:
            table = source_kind("Table")
            yield Sign(
                evidence=f"{evidence} {table} divides them, with {option('multi_label', True)}."
            )


def _a_list(names: list[str], separators: str) -> str | None:
    """
    >>> [_a_list(s.split("/"), "|, ") for s in ("0 5/7", "red fox/red panda", "a b/a/b c/c")]
    ['0 5', None, 'a b']
    """
    bracketed = [name for name in names if re.fullmatch(r"(?s)\[.*\]", name)]
    if 2 * len(bracketed) > len(names):
        return max(bracketed, key=len)
    for separator in separators:
        parts = {name: [*filter(None, map(str.strip, name.split(separator)))] for name in names}
        several = [name for name in names if len(parts[name]) > 1]
        uses = Counter(part for own in parts.values() for part in set(own))
        is_small_set = len(uses) < len(names)
        lists = [
            name
            for name in several
            if separator in "|;" or _are_classes(parts[name], uses, parts, is_small_set)
        ]
        if 2 * len(lists) > len(several):
            return lists[0]
    return None


def _are_classes(
    parts: list[str], uses: Counter[str], labels: Collection[str], is_small_set: bool
) -> bool:
    """Names of several words share some of them too, but seldom all, and have more in all."""
    if all(part.isdecimal() for part in parts) or all(part in labels for part in parts):
        return True
    return is_small_set and 2 * sum(uses[part] > 1 for part in parts) > len(parts)
