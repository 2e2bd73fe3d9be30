"""A folder for each class, with or without train, val and test above them."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from shardkit.errors import SourceError
from shardkit.format.layout import TRAIN, split_order
from shardkit.support.units import plural
from shardkit.wording import option, split_option

from . import names
from .archives.index import ARCHIVE_NAME
from .base import Listing
from .rooted import TreeSource
from .tables.columns import USUAL_NAMES, Columns
from .tables.labelling import Labeller
from .tables.sheet import Sheet
from .tree import Tree, list_tree


class Folder(TreeSource):
    """Images in class folders. An id is the path from the class folder down: `cat/001.jpg`.

    Args:
        source: A folder, a zip or a tar; or `{split: location}`. A split with no class folders is
            unlabelled.
        labels: `{split: file}`, for a split whose classes are in a label file instead.
    """

    def entries(self, columns: Sequence[str]) -> Listing:
        labeller = Labeller(Columns(), columns)
        notes = labeller.notes
        splits: dict[str, tuple[Tree, Tree]] = {}
        for name, root in self.roots.items():
            listed = list_tree(root, notes, class_tars=True)
            tree = _without_non_image_files(listed, notes)
            for split, part in ({name: tree} if name else _splits(tree, labeller)).items():
                splits[split] = (listed, part)
        if unknown := sorted(self.labels.keys() - splits.keys()):
            raise SourceError(
                f"There are labels for the split {unknown[0]!r}, but {self!r} has only "
                f"{', '.join(splits)}. Give each split as {split_option()}."
            )
        for split in sorted(splits, key=split_order):
            listed, tree = splits[split]
            if sheet := self._given_sheet(split, listed, notes, [*USUAL_NAMES, *columns]):
                labeller.add_sheet(split, sheet, tree.images())
            else:
                _add_classes(labeller, split, tree)
        return labeller.listing()


def _without_non_image_files(tree: Tree, notes: list[str]) -> Tree:
    """Drop a README, `annotations/` and the like. Such a file among images stays, as a reject."""
    may_be_image = names.may_be_image(tree.paths)
    if pc.all(may_be_image).as_py():
        return tree
    folders = pc.replace_substring_regex(tree.paths, "[^/]*$", "")
    among_images = pc.is_in(folders, pc.unique(folders.filter(may_be_image)))
    in_class = pc.and_(among_images, pc.match_substring(tree.paths, "/"))
    kept = pc.or_(may_be_image, in_class)
    if len(ignored := tree.paths.filter(pc.invert(kept))):
        notes.append(
            f"Ignored {plural(len(ignored), 'file')} outside the class folders, such as "
            f"{tree.prefix}{pc.min(ignored).as_py()}."
        )
    return tree.where(kept)


def _splits(tree: Tree, labeller: Labeller) -> dict[str, Tree]:
    """The split folders at the top, or within a wrapper folder; else all of it as train."""
    while (only := tree.only_folder()) and only.lower() not in names.SPLIT_WORDS:
        if not (inner := tree.below(only)).folders():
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
                f"{tree} holds {Sheet.listed(exact)} beside {Sheet.listed(others[:3])}, so its "
                "folders could be splits or classes. Name each split's folder with "
                f"{split_option()}; if they are all classes, give the whole of it as "
                f"{split_option(TRAIN)}."
            )
        return {TRAIN: tree}
    splits: dict[str, str] = {}
    for folder, split in named.items():
        if splits.setdefault(split, folder) != folder:
            raise SourceError(
                f"{tree} holds both {splits[split]!r} and {folder!r}, and either could be the "
                f"{split} split. Name each split's folder with {split_option()}."
            )
    parts = {split: tree.below(folder) for split, folder in splits.items()}
    if outside := len(tree) - sum(map(len, parts.values())):
        labeller.left_out["outside_splits"] += outside
        where = f", in {Sheet.listed(others)}" if others else ""
        labeller.notes.append(
            f"Left out {plural(outside, 'file')} beside the split folders of {tree}{where}. To "
            f"use a folder, name each split with {split_option()}."
        )
    return parts


def _add_classes(labeller: Labeller, split: str, tree: Tree) -> None:
    trained = labeller.labels(TRAIN)
    while (only := tree.only_folder()) and only not in trained:
        inner = tree.below(only)
        # A lone folder of images is a class, unless it is clearly there only to hold them.
        repeats_name = only == re.sub(ARCHIVE_NAME, "", str(tree).rpartition("/")[2])
        if not (inner.folders() or trained or repeats_name):
            break
        tree = inner
    labels = names.first_part(tree.paths)
    if labels.null_count == len(labels):
        advice = f" If its labels are in a file, give it as {option('labels')}." * (split == TRAIN)
        labeller.notes.append(f"{tree} has no class folders, so {split} is unlabelled.{advice}")
    labeller.add_files(split, tree, tree.paths, labels)
