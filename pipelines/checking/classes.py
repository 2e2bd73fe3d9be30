"""Signs of a misreading in the classes and the splits themselves."""

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardkit.format.layout import TEST, TRAIN
from shardkit.support.units import plural
from shardkit.wording import option

from ..planning.rows import Rows
from ..planning.spellings import classes_by_split, twins
from ..sources import names
from ..sources.findings import Findings, Sign
from .labels import label_signs
from .sampling import spaced

_NEARLY_ALL = 0.9
_TELLING_ROWS = 10  # fewer may well have a class each


def class_signs(rows: Rows, known: Collection[str]) -> Iterator[Sign]:
    """`known` are the classes of the dataset that is appended to."""
    table, findings = rows.by_class(), rows.findings
    splits = classes_by_split(table)
    classes = set(known).difference(*splits.values())
    for split, own in splits.items():
        # A split that has both `a` and `A` means them to differ.
        if pairs := {a: b for a, b in twins(own, classes).items() if b not in own}:
            label = min(pairs)
            yield Sign(
                evidence=f"The {split} split has {plural(len(pairs), 'class')} spelled otherwise "
                f"elsewhere, such as {label!r} for {pairs[label]!r}.",
                reading="make them the same classes",
                remedy={"match_classes": True},
                is_strong=2 * len(pairs) >= len(own - classes),
            )
        elif split != TRAIN and own and splits.get(TRAIN) and own.isdisjoint(splits[TRAIN]):
            yield Sign(
                evidence=f"No class of the {split} split, such as {min(own)!r}, is one of train's, "
                f"such as {min(splits[TRAIN])!r}."
            )
        classes |= own
    told = [sign.remedy.get("labels", {}) for sign in findings.signs]
    for split, own in splits.items():
        if classes and not own and split != TEST and not any(split in files for files in told):
            advice = f" If they are in a file, give it as {option('labels', {split: 'FILE'})}."
            are_in_containers = findings.rules.id_column is not None
            yield Sign(
                evidence=f"The {split} split has no labels, though the dataset has classes."
                + ("" if are_in_containers else advice)
            )
    if rows.class_column:
        return
    first = TRAIN if TRAIN in splits else next(iter(splits), "")
    labelled = table.select(["id", "label"]).filter(
        pc.and_(pc.equal(table["split"], first), table["label"].is_valid())
    )
    new = splits.get(first, set()).difference(known)
    if first not in findings.folder_splits:
        yield from label_signs(labelled["label"], findings)
    if len(labelled) >= _TELLING_ROWS and len(new) > _NEARLY_ALL * len(labelled):
        yield _class_for_each_row(labelled, len(new), findings)


def _class_for_each_row(labelled: pa.Table, classes: int, findings: Findings) -> Sign:
    evidence = f"{plural(len(labelled), 'image')} have {plural(classes, 'class')}"
    if not (column := findings.guessed_label):
        return Sign(evidence=f"{evidence}, such as {labelled['label'][0].as_py()!r}.")
    rows = spaced(labelled, 200)
    pairs = zip(names.stems(rows["id"]).to_pylist(), rows["label"].to_pylist(), strict=True)
    are_names = all(len(stem) > 2 and stem in label for stem, label in pairs)
    are_files = pc.all(names.has_image_suffix(rows["label"])).as_py()
    can_choose = findings.takes_label_column
    other = (
        f" If another column is the label, give it as {option('label_column')}."
        if can_choose
        else ""
    )
    return Sign(
        evidence=f"{evidence}, such as {rows['label'][0].as_py()!r}, so the column {column!r} may "
        f"be no label.{other}",
        reading="use no labels" if can_choose else "",
        remedy={"label_column": ""} if can_choose else {},
        is_strong=are_names or are_files,
    )
