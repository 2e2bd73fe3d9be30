"""Which folders are splits."""

import re

from shardkit.errors import SourceError
from shardkit.format.layout import TRAIN, split_order
from shardkit.support.units import plural
from shardkit.wording import either, listed, option, split_option

from .. import names
from ..files.tree import Tree
from ..findings import Findings, Sign


def find_splits(
    tree: Tree, findings: Findings, least_depth: int, *, has_classes: bool
) -> dict[str, Tree]:
    """The split folders at the top, or within a wrapper folder; else all of it as train.

    `has_classes` unless a label file gives them.
    """
    while (only := tree.only_folder()) and only.lower() not in names.SPLIT_WORDS:
        if (inner := tree.below(only)).depth() < least_depth:
            break
        tree = inner
    folders = tree.folders()
    named = {folder: split for folder in folders if (split := names.split_in(folder))}
    exact = [folder for folder in named if folder.lower() in names.SPLIT_WORDS]
    others = [folder for folder in folders if folder not in named]
    nested = any(tree.below(folder).folders() for folder in named)
    several = len(set(named.values())) > 1
    if not (nested and several) and (others or not (exact or several)):
        # Beside `bus`, a `train` of images is a class, and so is a `test_tube`.
        if (exact and nested) or len(exact) > 1:
            raise SourceError(
                f"{tree} holds {listed(exact)} beside {listed(others[:3])}, so its folders could "
                f"be splits or classes. If they are all classes, give the whole of it as "
                f"{split_option(TRAIN)}. {_name_each(tree)}"
            )
        if has_classes and (sign := _splits_as_classes(tree)):
            findings.signs.append(sign)
        return {TRAIN: tree}
    splits: dict[str, str] = {}
    for folder, split in named.items():
        if splits.setdefault(split, folder) != folder:
            raise SourceError(
                f"{tree} holds both {splits[split]!r} and {folder!r}, and either could be the "
                f"{split} split. {_name_each(tree)}"
            )
    parts = {split: tree.below(folder) for split, folder in splits.items()}
    if outside := len(tree) - sum(map(len, parts.values())):
        findings.left_out["outside_splits"] += outside
        findings.unused_files += outside
        where = f", in {listed(others)}" if others else ""
        findings.notes.append(
            f"Left out {plural(outside, 'file')} beside the split folders of {tree}{where}. To "
            f"use a folder, name each split with {split_option()}."
        )
    return parts


def _roots(tree: Tree) -> dict[str, str]:
    """Of two folders for one split, the one with the plainer name."""
    folders = sorted(tree.folders(), key=lambda folder: (names.means_masks(folder), len(folder)))
    roots = {names.split_of(folder): tree.prefix + folder for folder in reversed(folders)}
    others = [folder for folder in folders if not names.split_of(folder)]
    roots.setdefault(TRAIN, tree.prefix + (others[0] if len(others) == 1 else "FOLDER"))
    return {split: roots[split] for split in sorted(filter(None, roots), key=split_order)}


def _name_each(tree: Tree) -> str:
    in_place = either(flags=" in place of --source", arguments="")
    return f"To name each split's folder, give{in_place}: {option('source', _roots(tree))}"


def _splits_as_classes(tree: Tree) -> Sign | None:
    """As `val_256` and `test_256` beside `data_256`. Classes are seldom that much alike."""
    named = {folder: split for folder in tree.folders() if (split := names.split_of(folder))}
    any_word = "|".join(sorted(names.SPLIT_WORDS, reverse=True))
    rests = {re.sub(any_word, "", folder.lower()) for folder in named}
    if len(set(named.values())) < 2 or len(rests) > 1:
        return None
    return Sign(
        evidence=f"The folders {listed(sorted(named))} look like splits, and not like classes.",
        reading="read them as splits",
        remedy={"source": _roots(tree)},
        is_strong=True,
        spoils_classes=True,
    )
