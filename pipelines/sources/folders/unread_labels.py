"""Signs that a folder's labels are in files that it was not given."""

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardkit.format.layout import TEST, TRAIN, VALIDATION
from shardkit.support.units import plural
from shardkit.wording import option, source_kind

from .. import names
from ..files import globs
from ..files.tree import Tree
from ..findings import Sign
from ..tables import survey
from .structure import only_hold_files, path_within

_MOST_CONTAINERS = 40  # more folders than this are classes, unless something else says not
_LIST_NAME = r"(?i)\.(txt|csv|tsv|json|mat|lst)$"
_ANNOTATION_NAME = r"(?i)\.(txt|xml|json)$"


def use_table() -> str:
    kind = source_kind("Table")
    return f"To choose its columns, use {kind}."


def of_train(
    root: Tree, tree: Tree, labels: pa.ChunkedArray, *, has_splits: bool, is_doubted: bool
) -> Iterator[Sign]:
    """Label files that say something else than train's folders do."""
    classes = pc.unique(labels).drop_null().to_pylist()
    lists = [] if has_splits else [p for p in root.named(_LIST_NAME) if _mentions_split(p)]
    if len(classes) > _MOST_CONTAINERS and not (lists or is_doubted):
        return
    splits = (None, TRAIN) if has_splits else (None, TRAIN, VALIDATION, TEST)
    files = survey.find_label_files(root, dict.fromkeys(splits, tree))
    chosen = survey.choose_label_files(files)
    masks = [glob for file in chosen.values() for glob in file.exclude]
    images = len(tree) - pc.sum(globs.matches(tree.paths, masks)).as_py()
    unread = [root.prefix + path for path in lists]
    if 2 * sum(len(file.rows) for file in chosen.values()) < images:
        unclear = [f for f in files if f.needs_label_column and 2 * len(f.rows) >= images]
        if unclear and (len(classes) < 2 or only_hold_files(classes, tree)):
            yield Sign(
                evidence=f"{unclear[0].location} names the images, and one of its columns may be "
                f"their label. {use_table()}",
                is_strong=len(classes) > 1,
            )
        else:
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
    only_hold = len(classes) < 2 or (cuts_across and only_hold_files(classes, tree))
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


def of_each_image(root: Tree, tree: Tree, labels: pa.ChunkedArray) -> Sign | None:
    """For a train split whose folders give no classes: YOLO's and Pascal VOC's files."""
    if pc.count_distinct(labels).as_py() > 1:
        return None
    files = root.where(pc.match_substring_regex(root.paths, _ANNOTATION_NAME))
    stems = names.stems(tree.images().paths)
    own = files.where(pc.is_in(names.stems(files.paths), stems))
    if 2 * len(own) <= len(stems):
        return None
    return Sign(
        evidence=f"Most images have a file of the same name, such as "
        f"{own.prefix}{pc.min(own.paths).as_py()}. Labels in such files, as in YOLO and Pascal "
        "VOC, are not read: convert them to COCO's JSON, or to one table."
    )


def of_unlabelled_split(
    split: str, root: Tree, tree: Tree, trained: Collection[str]
) -> Sign | None:
    """For an unlabelled split beside a labelled train split."""
    files = survey.find_label_files(root, {split: tree, None: tree})
    files = [file for file in files if 2 * len(file.rows) > len(tree) and len(file.classes) > 1]
    # A list of the classes can have as many lines as there are images.
    files = [f for f in files if not f.is_in_name_order or len(f.classes) < len(f.rows)]
    if fitting := [file for file in files if survey.has_classes_among(file, trained)]:
        best = max(
            fitting, key=lambda file: (not file.is_in_name_order, file.is_sure, len(file.rows))
        )
        return Sign(
            evidence=f"The {split} split has no class folders, but {best.location} labels it.",
            reading="use those labels",
            remedy=survey.as_options({split: best}),
            is_strong=split == VALIDATION,
        )
    in_order = [f for f in files if f.is_in_name_order and len(f.classes) <= len(trained)]
    if split != VALIDATION or not in_order:
        return None
    above = path_within(root, tree)
    return Sign(
        evidence=f"The {split} split has no class folders. {in_order[0].location} has a line for "
        f"each of its images, but does not name the classes as train does. A file that does can be "
        f"given as {option('labels', {split: 'FILE'})}.",
        reading="leave the split out" if above != "/" else "",
        remedy={"exclude": [f"{above}*"]} if above != "/" else {},
        is_strong=True,
    )


def _unread_lists(locations: list[str]) -> list[Sign]:
    text = "may list a split, but every image is in train."
    return [Sign(evidence=f"{location} {text}") for location in locations[:1]]


def _mentions_split(path: str) -> bool:
    return not names.SPLIT_WORDS.keys().isdisjoint(names.words(path.rpartition("/")[2]))
