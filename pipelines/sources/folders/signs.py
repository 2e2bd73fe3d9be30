"""Signs that the top folders are not the classes, which only the whole tree can show."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardkit.format.layout import TEST, TRAIN, VALIDATION
from shardkit.support.units import plural
from shardkit.wording import listed, option

from .. import names
from ..files import globs
from ..files.tree import Tree
from ..findings import Sign
from ..tables import survey
from ..tables.path_labels import is_fanned_out

_MOST_CONTAINERS = 40  # more folders than this are classes, unless something else says not
_NEARLY_ALL = 0.8
_LIST_NAME = r"(?i)\.(txt|csv|tsv|json|mat|lst)$"


def deeper_classes(tree: Tree) -> Sign | None:
    """For a split whose top folders were taken for its classes."""
    folders = [f.split("/") for f in pc.unique(names.folders_of(tree.paths)).to_pylist() if f]
    inner = defaultdict(set)
    for top, *rest in folders:
        inner[top].add(rest[0] if rest else "")
    pairs = sorted((top, own) for top, owns in inner.items() for own in owns if own)
    if len(inner) < 2 or len(pairs) < _NEARLY_ALL * sum(map(len, inner.values())):
        return None
    example = "/".join(pairs[0])
    under_initial = [own for top, own in pairs if re.match(rf"(?i){re.escape(top)}[^\W\d]", own)]
    are_own = len({own[1:] for own in under_initial}) > _NEARLY_ALL * len(pairs)
    if all(len(top) == 1 for top in inner) and are_own:
        return Sign(
            evidence=f"The top folders are the initials of the folders in them, as in {example}.",
            reading="take the inner folders for the classes",
            remedy={"class_depth": max(map(len, folders))},
            is_strong=True,
            spoils_classes=True,
        )
    shared = set.intersection(*inner.values()) - {""}
    if len(shared) < 2 or any(names.means_masks(name) for name in shared):
        return None
    evidence = f"Every class has the folders {listed(sorted(shared), 3)}."
    if all(name.lower() in names.SPLIT_WORDS for name in shared):
        return Sign(
            evidence=f"{evidence} They are not read as splits: all their images are in one."
        )
    return Sign(evidence=evidence, reading="take those for the classes", remedy={"class_depth": 2})


def loose_images(tree: Tree, labels: pa.ChunkedArray, root: Tree) -> Sign | None:
    """Files beside the class folders, which have no label."""
    loose = tree.paths.filter(labels.is_null())
    if len(loose) in (0, len(tree)):
        return None
    above = globs.escape(tree.prefix.removeprefix(root.prefix))
    shapes = zip(
        pc.count_substring(loose, "/").to_pylist(), names.suffixes(loose).to_pylist(), strict=True
    )
    exclude = sorted({f"/{above}{'*/' * depth}*{suffix}" for depth, suffix in shapes if suffix})
    return Sign(
        evidence=f"{len(loose):,} of {plural(len(tree), 'file')} in {tree} are in no class folder, "
        f"such as {pc.min(loose).as_py()}.",
        reading="leave them out",
        remedy={"exclude": exclude},
        rejected_rows=len(loose),
    )


def unread_labels(
    root: Tree, tree: Tree, labels: pa.ChunkedArray, *, has_splits: bool, is_doubted: bool
) -> Iterator[Sign]:
    """Label files that say something else than train's folders do."""
    classes = pc.unique(labels).drop_null().to_pylist()
    lists = [] if has_splits else [p for p in root.named(_LIST_NAME) if _mentions_split(p)]
    if len(classes) > _MOST_CONTAINERS and not (lists or is_doubted):
        return
    splits = (None, TRAIN) if has_splits else (None, TRAIN, VALIDATION, TEST)
    chosen = survey.choose_label_files(survey.find_label_files(root, dict.fromkeys(splits, tree)))
    masks = [glob for file in chosen.values() for glob in file.exclude]
    images = len(tree) - pc.sum(globs.matches(tree.paths, masks)).as_py()
    unread = [root.prefix + path for path in lists]
    if 2 * sum(len(file.rows) for file in chosen.values()) < images:
        yield from _unread_lists(unread)
        return
    train = chosen[TRAIN]
    folders = labels.take(pc.index_in(train.rows["location"], tree.files["location"]))
    pairs = len(
        pa.table([folders, train.rows["label"]], ["a", "b"]).group_by(["a", "b"]).aggregate([])
    )
    agrees = pairs == pc.count_distinct(folders, mode="all").as_py() == len(train.classes)
    if agrees and len(chosen) == 1 and len(train.rows) == images:
        yield from _unread_lists([place for place in unread if place != train.location])
        return
    cuts_across = pairs > len(train.classes)
    only_hold = len(classes) < 2 or (cuts_across and _are_containers(classes, tree))
    evidence = (
        f"{train.location} names the images, and gives them {plural(len(train.classes), 'class')}."
    )
    if agrees:
        evidence = f"{train.location} lists only part of the images, but every one is in train."
    yield Sign(
        evidence=evidence,
        reading="take the labels and the splits from the files",
        remedy=survey.as_options(chosen),
        is_strong=only_hold and train.is_sure,
        spoils_classes=only_hold,
    )


def lost_labels(split: str, root: Tree, tree: Tree, trained: Collection[str]) -> Sign | None:
    """For an unlabelled split beside a labelled train split."""
    files = survey.find_label_files(root, {split: tree, None: tree})
    files = [file for file in files if 2 * len(file.rows) > len(tree) and len(file.classes) > 1]
    if fitting := [file for file in files if survey.has_classes_among(file, trained)]:
        best = max(fitting, key=lambda file: (file.is_sure, len(file.rows)))
        return Sign(
            evidence=f"The {split} split has no class folders, but {best.location} labels it.",
            reading="use those labels",
            remedy=survey.as_options({split: best}),
            is_strong=split == VALIDATION,
        )
    in_order = [f for f in files if f.is_in_name_order and len(f.classes) <= len(trained)]
    if split != VALIDATION or not in_order:
        return None
    above = globs.escape(tree.prefix.removeprefix(root.prefix))
    return Sign(
        evidence=f"The {split} split has no class folders. {in_order[0].location} has a line for "
        f"each of its images, but does not name the classes as train does. A file that does can be "
        f"given as {option('labels', {split: 'FILE'})}.",
        reading="leave the split out" * bool(above),
        remedy={"exclude": [f"/{above}*"]} if above else {},
        is_strong=True,
    )


def _unread_lists(locations: list[str]) -> list[Sign]:
    text = "may list a split, but every image is in train."
    return [Sign(evidence=f"{location} {text}") for location in locations[:1]]


def _mentions_split(path: str) -> bool:
    return not names.SPLIT_WORDS.keys().isdisjoint(names.words(path.rpartition("/")[2]))


def _are_containers(folders: list[str], tree: Tree) -> bool:
    """As `part_1` and `part_2` are."""
    stems = {re.sub(r"[\d\W_]", "", folder.lower()) for folder in folders}
    is_series = len(stems) == 1 and stems.isdisjoint(("", "class", "label", "c", "n"))
    are_kinds = all(names.means_images(name) or names.means_masks(name) for name in folders)
    return is_series or are_kinds or is_fanned_out(tree.paths)
