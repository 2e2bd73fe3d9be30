"""The one check on how a source was read: weighing the signs, and what to say of them."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pyarrow.compute as pc

from shardkit.errors import ShardkitError, SourceError, TooManyRejectsError
from shardkit.format.layout import TRAIN
from shardkit.support import arrow
from shardkit.support.units import plural
from shardkit.wording import either, listed, option, options

from ..planning.rows import Rows
from ..sources.base import Source
from ..sources.findings import Sign
from .classes import class_signs
from .masks import mask_signs
from .non_images import non_image_signs

_SOURCES = f"{__package__.rpartition('.')[0]}.sources."
_FEW_REJECTS = 0.01


class Verdict(NamedTuple):
    """`cause_of_rejects` is the warning, if any, that a higher limit on them would only hide."""

    warnings: list[str]
    cause_of_rejects: str
    may_stop: bool


def check_layout(
    source: Source,
    rows: Rows,
    known: Collection[str],
    *,
    max_rejects: float,
    may_stop: bool,
    is_built: bool,
) -> Verdict:
    """Raise on strong evidence that a built-in source was misread, if it `may_stop`.

    If the dataset `is_built` already, `known` are its classes.
    """
    total = len(rows.table)
    signs = [
        dataclasses.replace(sign, is_strong=True)
        if sign.remedy and sign.rejected_rows > max_rejects * total
        else sign
        for sign in _signs(source, rows, known)
    ]
    strong = [sign for sign in signs if sign.is_strong]
    may_stop = may_stop and type(source).__module__.startswith(_SOURCES)
    if strong and may_stop:
        raise refusal(rows, _with_label_files(strong, signs))
    # A few strays are in the list of rejects, and need no more.
    told = [s for s in signs if s.is_strong or not 0 < s.rejected_rows <= _FEW_REJECTS * total]
    warnings = [f"{sign.evidence} {_advice([sign], is_built=is_built)}".strip() for sign in told]
    explaining = (text for sign, text in zip(told, warnings, strict=True) if sign.rejected_rows)
    return Verdict(warnings, next(explaining, ""), may_stop)


def _signs(source: Source, rows: Rows, known: Collection[str]) -> list[Sign]:
    findings = rows.findings
    signs = [*findings.signs, *class_signs(rows, known)]
    are_files = bool(findings.folder_splits)
    # A label file says which files are samples, so only a source with none can have this wrong.
    if are_files or not type(source).__module__.startswith(_SOURCES):
        table = rows.table.select(["id", "split", "label", "location", "size", "stamp", "handle"])
        table = arrow.where(table, rows.table["reason"].is_null())
        signs += non_image_signs(source, table, are_files=are_files)
        for split in findings.folder_splits or [TRAIN]:
            own = arrow.where(table, pc.equal(table["split"], split))
            named = [sign.remedy for sign in signs if sign.remedy]
            masks = mask_signs(source, own, are_files=are_files)
            signs += [sign for sign in masks if sign.remedy not in named]
    return signs


def _with_label_files(strong: list[Sign], signs: Sequence[Sign]) -> list[Sign]:
    """If the folders cannot be the classes, label files that name the images are the way on."""
    if not any(sign.spoils_classes for sign in strong):
        return strong
    offers = [sign for sign in signs if TRAIN in sign.remedy.get("labels", ())]
    causes = [sign for sign in strong if sign.spoils_classes and sign not in offers]
    return causes[:1] + offers if offers else strong


def refusal(rows: Rows, signs: list[Sign]) -> ShardkitError:
    classes = sorted(pc.unique(rows.by_class()["label"]).drop_null().to_pylist())
    reading = f"{plural(len(classes), 'class')} ({listed(classes, 4)})" if classes else "no classes"
    message = (
        f"The source seems to be misread. {' '.join(sign.evidence for sign in signs)} As it is "
        f"read now, it has {plural(len(rows.table), 'row')} and {reading}; to go on with that, "
        f"give {option('accept_layout', True)}. {_advice(signs)}"
    )
    are_rejects = all(sign.rejected_rows and not sign.spoils_classes for sign in signs)
    return (TooManyRejectsError if are_rejects else SourceError)(message.strip())


def _advice(signs: Sequence[Sign], *, is_built: bool = False) -> str:
    """It ends with the options, and no full stop, so that they can be pasted."""
    if any(TRAIN in sign.remedy.get("labels", ()) for sign in signs):
        # Label files replace all that is about folders, and leave other files alone.
        signs = [s for s in signs if {"labels", "match_classes"} & s.remedy.keys() or not s.remedy]
    remedy: dict[str, Any] = {}
    for sign in signs:
        for name, value in sign.remedy.items():
            if isinstance(value, list):
                value = list(dict.fromkeys([*remedy.get(name, ()), *value]))
            elif isinstance(value, dict):
                value = remedy.get(name, {}) | value
            remedy[name] = value
    if not any(value != [] for value in remedy.values()):
        return ""
    readings = " and ".join(dict.fromkeys(sign.reading for sign in signs if sign.reading))
    in_place = either(flags=" in place of --source", arguments="") if "source" in remedy else ""
    if is_built:
        remedy["overwrite"] = True
        return f"To {readings}, build from all the images and give{in_place}: {options(remedy)}"
    return f"To {readings}, give{in_place}: {options(remedy)}"
