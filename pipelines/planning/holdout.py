"""Choosing validation records and folds: seeded, stratified by class, and whole groups at a time.

`groups` numbers each record's group from 0, with no gaps.
"""

from collections.abc import Iterator

import numpy as np

from shardkit.support.arrays import Booleans, Integers
from shardkit.support.hashing import mix, stream

from .ranks import rank_in_run


def quotas(counts: Integers, most: Integers, fraction: float, key: int) -> Integers:
    """Records to take from each class: the fraction of the total, by largest remainder.

    What a class cannot give, being held to `most`, is taken from the others.

    >>> quotas(np.array([1, 1, 4, 14]), np.array([0, 0, 3, 13]), 0.25, key=0).tolist()
    [0, 0, 1, 4]
    """
    shares = counts * fraction
    taken: Integers = np.minimum(np.floor(shares + 1e-9).astype(np.int64), most)
    ties = mix(key, np.arange(len(counts)))
    short = min(int(counts.sum() * fraction + 0.5), int(most.sum())) - int(taken.sum())
    while short > 0:
        able = np.flatnonzero(taken < most)
        if short > len(able):  # share the shortfall by size, so that small classes are not drained
            extra = np.maximum(short * counts[able] // counts[able].sum(), 0)
            extra = np.minimum(extra, (most - taken)[able])
            if extra.any():
                taken[able] += extra
                short -= int(extra.sum())
                continue
        first = able[np.lexsort((ties[able], (taken - shares)[able]))[:short]]
        taken[first] += 1
        short -= len(first)
    return taken


def hold_out(labels: Integers, fraction: float, *, key: int, trained: Booleans) -> Booleans:
    """Which records go to validation. `trained` marks classes that have training images already."""
    classes, members, counts = np.unique(labels, return_inverse=True, return_counts=True)
    wanted = quotas(counts, counts - _must_keep(classes, trained), fraction, stream(key, "ties"))
    line = np.lexsort((mix(key, np.arange(len(labels))), members))
    held = np.empty(len(labels), bool)
    held[line] = rank_in_run(members[line]) < wanted[members[line]]
    return held


def hold_out_groups(
    labels: Integers, groups: Integers, fraction: float, *, key: int, trained: Booleans
) -> Booleans:
    """`hold_out`, with no group on both sides. The total is as near as whole groups allow."""
    classes, members, counts = np.unique(labels, return_inverse=True, return_counts=True)
    spare = (counts - _must_keep(classes, trained)).tolist()
    held = np.zeros(int(groups.max(initial=-1)) + 1, bool)
    seen = taken = 0
    for group, _, group_classes in _line_up(members, groups, key):
        size = len(group_classes)
        seen += size
        if taken + size / 2 > fraction * seen:
            continue
        for number in group_classes:
            spare[number] -= 1
        if all(spare[number] >= 0 for number in group_classes):
            held[group] = True
            taken += size
        else:
            for number in group_classes:
                spare[number] += 1
    return held[groups]


def assign_folds(labels: Integers, groups: Integers | None, folds: int, *, key: int) -> Integers:
    """Each record's fold, so that every fold has its share of each class."""
    if groups is None:
        line = np.lexsort((mix(key, np.arange(len(labels))), labels))
        result = np.empty(len(labels), np.int64)
        result[line] = (np.arange(len(labels)) + key % folds) % folds
        return result
    members = np.unique(labels, return_inverse=True)[1]
    fold_of = np.zeros(int(groups.max(initial=-1)) + 1, np.int64)
    totals = [0] * folds
    current, in_stratum = -1, [0] * folds
    for group, stratum, group_classes in _line_up(members, groups, key):
        if stratum != current:
            current, in_stratum = stratum, [0] * folds
        fold = min(zip(in_stratum, totals, range(folds), strict=True))[2]
        fold_of[group] = fold
        in_stratum[fold] += group_classes.count(stratum)
        totals[fold] += len(group_classes)
    return fold_of[groups]


def _must_keep(classes: Integers, trained: Booleans) -> Integers:
    """1 for each class that would otherwise lose its last training image."""
    exempt = np.append(trained, True)  # the unlabelled, -1, are no class
    return (~exempt[classes]).astype(np.int64)


def _line_up(members: Integers, groups: Integers, key: int) -> Iterator[tuple[int, int, list[int]]]:
    """Each group, its stratum and its records' classes: rarest stratum first, shuffled within it.

    A group's stratum is its rarest class, so a patient with one positive image counts as positive.
    """
    counts = np.bincount(members)
    by_group = np.lexsort((members, counts[members], groups))
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    classes = members[by_group]
    strata = classes[starts]
    for group in np.lexsort((mix(key, np.arange(len(sizes))), strata, counts[strata])).tolist():
        yield group, int(strata[group]), classes[starts[group] :][: sizes[group]].tolist()
