"""Dividing a label file's rows by a column of names, truths or numbers."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit.errors import UsageError
from shardkit.format.layout import SPLIT_NAME, TEST, TRAIN, VALIDATION
from shardkit.wording import either, option, option_name

from .. import names
from .sheet import Sheet

_TRUTHS = {
    **dict.fromkeys(("true", "yes", "y", "t", "1"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0"), False),
}
_USUAL_NAMES = ("split", "set", "subset", "partition")
_FILLERS = {"is", "in", "for", "use", "set", "split", "data", "image", "img", "sample", "flag"}
_OTHERS = "*"


def checked_names(given: Mapping[object, str]) -> dict[str, str]:
    """`split_names`, as the caller gave them."""
    for split in given.values():
        if not (isinstance(split, str) and re.fullmatch(SPLIT_NAME, split)):
            raise UsageError(
                f"{option_name('split_names')} has {split!r}, which cannot name a split. Use "
                "lower-case letters, digits and underscores, beginning with a letter."
            )
    return {str(value).lower(): names.SPLIT_WORDS.get(s, s) for value, s in given.items()}


def likely_columns(sheet: Sheet) -> list[str]:
    """Those whose names say that they divide the rows."""
    usual = [one for name in _USUAL_NAMES for one in sheet.matches(name)]
    # Beside the names alone, `is_valid` is the label.
    others = sheet.names if len(sheet.names) > 2 else []
    return usual + [
        name for name in others if names.words(name)[:1] == ["is"] and _split_named(name)
    ]


def rows_by_split(sheet: Sheet, column: str) -> dict[str, Sheet]:
    """The rows of each split. `Val` and `valid` are both `validation`."""
    column = sheet.require(column, f"for {option('split_column')}")
    values = sheet.text(column).fill_null("")
    counts = {row["values"]: row["counts"] for row in pc.value_counts(values).to_pylist()}
    meanings = sheet.findings.rules.split_names or _meanings(sheet, column, counts)
    spellings: dict[str, list[str]] = {}
    for value in counts:
        word = re.sub(r"[\s-]+", "_", value.lower())
        split = meanings.get(value.lower()) or meanings.get(_OTHERS) or word
        if not re.fullmatch(SPLIT_NAME, split):
            raise UsageError(
                f"{sheet.cell(column, pc.index(values, value).as_py())} cannot name a split. Give "
                f"every row a name such as train, validation or test, or give "
                f"{option('split_names')} with a split for each value."
            )
        spellings.setdefault(names.SPLIT_WORDS.get(split, split), []).append(value)
    return {
        split: sheet.take(np.flatnonzero(pc.is_in(values, pa.array(words)).to_numpy()))
        for split, words in spellings.items()
    }


def _meanings(sheet: Sheet, column: str, counts: dict[str, int]) -> dict[str, str]:
    """The split that each truth or number stands for. The choice is told, and recorded."""
    findings, values = sheet.findings, sorted({value.lower() for value in counts} - {""})
    are_truths = all(value in _TRUTHS for value in values)
    are_numbers = all(re.fullmatch(r"-?\d{1,9}", value) for value in values)
    if not values or not (are_truths or are_numbers):
        return {}
    is_known = True
    if are_truths and (own := _split_named(column)):
        if not (are_numbers or findings.corrects(f"the splits are called {', '.join(values)}")):
            return {}
        other = TEST if own == TRAIN else TRAIN
        every = {value: own if truth else other for value, truth in _TRUTHS.items()}
        if all(_TRUTHS[value] for value in values):  # only the one split is marked
            every[""] = other
    elif are_numbers and _counts_usual_splits(column, values := sorted(values, key=int), counts):
        every = dict(zip(values, (TRAIN, VALIDATION, TEST), strict=True))
    else:
        stem = "_".join(names.words(column)) or "split"
        every = {v: f"{stem}_{v.replace('-', 'minus_')}" if are_numbers else v for v in values}
        is_known = False
    findings.record(split_names=every)
    shown = _as_option({value: every[value] for value in values})
    if is_known:
        findings.notes.append(f"Reading the column {column!r} of {sheet.uri} as {shown}.")
    else:
        findings.warnings.append(
            f"The column {column!r} of {sheet.uri} does not say which rows are for training, so it "
            f"is read as {shown}. Give that option with train, validation or test to say which."
        )
    return every


def _counts_usual_splits(column: str, values: list[str], counts: dict[str, int]) -> bool:
    """Whether 0, 1, 2 or 1, 2, 3 are train, validation and test. Folds are of one size."""
    if values not in (["0", "1", "2"], ["1", "2", "3"]) or "fold" in column.lower():
        return False
    return counts[values[0]] > 1.2 * max(counts[value] for value in values[1:])


def _split_named(column: str) -> str | None:
    """Any other word may turn the meaning round, as in `exclude_from_training`."""
    words = [word for word in names.words(column) if word not in _FILLERS]
    return names.SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def _as_option(meanings: dict[str, str]) -> str:
    pairs = ",".join(f"{value}={split}" for value, split in meanings.items())
    return either(flags=option("split_names", pairs), arguments=option("split_names", meanings))
