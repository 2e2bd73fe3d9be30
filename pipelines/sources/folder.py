"""A folder for each class, with or without train, val and test above them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from shardkit.errors import SourceError, UsageError
from shardkit.format.layout import TRAIN, split_order
from shardkit.support.units import plural
from shardkit.wording import option_name, split_option

from . import names
from .base import Listing
from .files import globs, other_kinds
from .files.listing import list_trees
from .files.tree import Tree
from .findings import Findings
from .folders import structure, unread_labels
from .folders.classes import Levels, checked_depth, classes_of, deepest_level
from .folders.splits import find_splits
from .label_files.reading import SheetReader
from .rooted import ChoosingSource, Labels, Locations, Names
from .tables.columns import USUAL_NAMES, Columns
from .tables.labelling import Labeller


class _Part(NamedTuple):
    """A split's files, all that its root holds, and the images there that were not chosen."""

    files: Tree
    root: Tree
    excluded: Tree


class Folder(ChoosingSource):
    """Images in class folders. An id is the path from the top folders down: `cat/001.jpg`.

    Args:
        source: A folder, a zip or a tar; or `{split: location}`. A split with no class folders is
            unlabelled.
        labels: `{split: file}`, for a split whose classes are in a label file instead.
        class_depth: How many levels down the class folders are; or the first and the last of the
            levels that name a class. Default: 1.
        include: Use only the files whose paths match one of these patterns.
        exclude: Leave out those that match one of these, such as `*_mask.png`.
        text_columns: Columns of the label files that are never read as numbers.
        masks: Where each image's segmentation mask is, such as "masks/{stem}.png".
    """

    def __init__(
        self,
        source: Locations,
        *,
        labels: Labels | None = None,
        class_depth: int | Levels | None = None,
        include: Names = (),
        exclude: Names = (),
        text_columns: Names = (),
        masks: str | None = None,
    ) -> None:
        super().__init__(
            source,
            labels=labels,
            include=include,
            exclude=exclude,
            text_columns=text_columns,
            masks=masks,
        )
        self.class_depth = None if class_depth is None else checked_depth(class_depth)
        if class_depth and TRAIN in self.labels:
            raise UsageError(
                f"{option_name('class_depth')} finds classes in folders, and "
                f"{option_name('labels')} in a file; give one of them."
            )

    def entries(self, columns: Sequence[str]) -> Listing:
        findings = self._findings()
        masks = self._mask_files(findings)
        given = Columns(of_masks=masks.columns if masks else ())
        labeller = Labeller(given, columns, findings, has_class_folders=True)
        reader = SheetReader(findings, [*USUAL_NAMES, *given.mentioned(), *columns])
        deepest = deepest_level(self.class_depth, findings)
        trees = list_trees(self.roots.values(), findings, class_tars=True)
        listed = {name: trees[root] for name, root in self.roots.items()}
        others = {n: masks.without_masks(tree) if masks else tree for n, tree in listed.items()}
        parts = self._parts(others, findings, deepest)
        images: dict[int, Tree] = {}
        for split in sorted(parts, key=split_order):
            files, root, excluded = parts[split]
            if sheet := self._given_sheet(split, root, reader):
                chosen = images.setdefault(id(files), files.images())
                try:
                    labeller.add_sheet(split, sheet, chosen, excluded)
                except UsageError as error:  # it asks for a column
                    raise UsageError(f"{error} {unread_labels.use_table()}") from None
            else:
                _add_classes(labeller, split, parts[split], deepest, has_splits=len(parts) > 1)
        excluded_files = sum({id(p.root): len(p.excluded) for p in parts.values()}.values())
        findings.unused_files += excluded_files
        findings.left_out["excluded"] += 0 if self.labels else excluded_files
        return masks.join(labeller.listing(), trees.values()) if masks else labeller.listing()

    def _parts(
        self, roots: Mapping[str | None, Tree], findings: Findings, deepest: int
    ) -> dict[str, _Part]:
        parts: dict[str, _Part] = {}
        for name, root in roots.items():
            chosen, excluded = globs.choose(root, findings)
            container = None if self.labels else other_kinds.recognise(chosen)
            findings.signs += filter(None, [container])
            files = _without_non_image_files(chosen, findings)
            try:
                splits = (
                    {name: files}
                    if name
                    else find_splits(files, findings, deepest, has_classes=TRAIN not in self.labels)
                )
            except SourceError:
                if container:
                    raise SourceError(container.evidence) from None
                raise
            parts |= {split: _Part(own, root, excluded) for split, own in splits.items()}
        if parts.keys() == {TRAIN} and TRAIN in self.labels:  # the label files divide the images
            parts |= dict.fromkeys(self.labels, parts[TRAIN])
        if unknown := sorted(self.labels.keys() - parts.keys()):
            raise SourceError(
                f"There are labels for the split {unknown[0]!r}, but {self!r} has only "
                f"{', '.join(parts)}. Give each split as {split_option()}."
            )
        return parts


def _add_classes(
    labeller: Labeller, split: str, part: _Part, deepest: int, *, has_splits: bool
) -> None:
    findings, trained = labeller.findings, labeller.labels(TRAIN)
    tree, labels = classes_of(split, part.files, trained, findings, deepest)
    labeller.add_files(split, tree, tree.paths, labels)
    findings.folder_splits.append(split)
    found = [structure.loose_images(tree, labels, part.root)]
    if split == TRAIN and deepest == 1:
        found.append(structure.misplaced_classes(tree, part.root))
        found.append(unread_labels.of_each_image(part.root, tree, labels))
        is_doubted = any(sign and sign.spoils_classes for sign in (*findings.signs, *found))
        found += unread_labels.of_train(
            part.root, tree, labels, has_splits=has_splits, is_doubted=is_doubted
        )
    elif trained and labels.null_count == len(labels):
        found.append(unread_labels.of_unlabelled_split(split, part.root, tree, trained))
    findings.signs += filter(None, found)


def _without_non_image_files(tree: Tree, findings: Findings) -> Tree:
    """Drop a README, `annotations/` and the like. Such a file among images stays, as a reject."""
    may_be_image = names.may_be_image(tree.paths)
    is_code = pc.match_substring_regex(tree.paths, names.CODE_NAME)
    if len(code := tree.paths.filter(is_code)) and findings.corrects(f"{code[0]} is listed"):
        may_be_image = pc.and_not(may_be_image, is_code)
    if pc.all(may_be_image).as_py():
        return tree
    folders = names.folders_of(tree.paths)
    among_images = pc.is_in(folders, pc.unique(folders.filter(may_be_image)))
    in_class = pc.and_(among_images, pc.match_substring(tree.paths, "/"))
    kept = pc.or_(may_be_image, in_class)
    if len(ignored := tree.paths.filter(pc.invert(kept))):
        findings.notes.append(
            f"Ignored {plural(len(ignored), 'file')} outside the class folders, such as "
            f"{tree.prefix}{pc.min(ignored).as_py()}."
        )
    if closed := tree.where(pc.invert(may_be_image)).named(names.CLOSED_ARCHIVE_NAME):
        findings.warnings.append(
            f"{tree.prefix}{closed[0]} is not read, as no 7z or RAR file is. If it holds images, "
            "unpack it."
        )
    return tree.where(kept)
