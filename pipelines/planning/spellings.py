"""Labels that differ from a known class only by case, punctuation, a plural or leading zeros."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from shardkit.format.layout import split_order
from shardkit.support.ragged import Ragged, with_values
from shardkit.support.units import plural

from ..sources.class_sets import as_texts
from ..sources.names import class_key
from .rows import Rows


def twins(labels: Collection[str], known: Collection[str]) -> dict[str, str]:
    """For each label that is not known, the one known class that it may be a spelling of.

    >>> twins(["cats", "Pony", "owl", "1.0"], ["Cat", "ponies", "10"])
    {'cats': 'Cat', 'Pony': 'ponies'}
    """
    known = set(known)
    if not (unknown := [label for label in labels if label not in known]):
        return {}
    by_key = defaultdict(list)
    for name in known:
        by_key[class_key(name)].append(name)
    return {label: same[0] for label in unknown if len(same := by_key[class_key(label)]) == 1}


def classes_by_split(table: pa.Table) -> dict[str, set[str]]:
    """With train first."""
    pairs = table.select(["split", "label"]).group_by(["split", "label"]).aggregate([])
    found: dict[str, set[str]] = defaultdict(set)
    for split, label in zip(pairs["split"].to_pylist(), pairs["label"].to_pylist(), strict=True):
        found[split].update([] if label is None else [label])
    return {split: found[split] for split in sorted(found, key=split_order)}


def match_classes(rows: Rows, known: Collection[str]) -> Rows:
    """With each label spelled as the dataset, or else an earlier split, spells it."""
    classes, table, column = set(known), rows.table, rows.class_column
    labels, splits = table["label"], table["split"]
    if column:
        labels, splits = pc.list_flatten(table[column]), splits.take(Ragged.of(table[column]).rows)
    changed: dict[str, str] = {}
    for split, own in classes_by_split(pa.table({"split": splits, "label": labels})).items():
        if new := twins(own, classes):
            at = pc.index_in(labels, pa.array(list(new), labels.type))
            matched = pc.take(pa.array(list(new.values()), labels.type), at)
            labels = pc.coalesce(pc.if_else(pc.equal(splits, split), matched, None), labels)
        changed |= new
        classes |= own - new.keys()
    if not changed:
        return rows
    label, name = min(changed.items())
    note = f"Matched {plural(len(changed), 'label')} to classes, such as {label!r} to {name!r}."
    if column:
        lists = with_values(table[column], labels)
        table, labels = (
            table.set_column(table.column_names.index(column), column, lists),
            as_texts(lists),
        )
    table = table.set_column(table.column_names.index("label"), "label", labels)
    order = {name: own for name, own in rows.findings.class_order.items() if name not in changed}
    findings = dataclasses.replace(rows.findings, class_order=order)
    return dataclasses.replace(rows, table=table, notes=(*rows.notes, note), findings=findings)
