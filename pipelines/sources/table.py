"""Images with their labels in CSV, TSV, JSON Lines or Parquet."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from shardkit.errors import UsageError
from shardkit.format.layout import TRAIN, split_order
from shardkit.wording import option, option_name, split_option

from . import names
from .base import Listing
from .rooted import Locations, TreeSource, sheet_in
from .tables.columns import USUAL_NAMES, Columns
from .tables.labelling import Labeller
from .tables.sheet import Sheet
from .tree import Tree, list_tree

_LIKELY_TABLE = r"(?i)(^|/)(train(ing)?([_-]?(labels|metadata))?|labels|metadata)\.[^/]+$"


class Table(TreeSource):
    """Images named by the rows of a label file. What is not given is inferred, and reported.

    Args:
        source: A folder, a zip or a tar; or `{split: location}`; or the label file itself, if the
            images lie in or below its folder.
        labels: The label file, or `{split: file}`. Default: the one table in `source`. A split
            with no label file is unlabelled.
        id_column: The column that names each image.
        label_column: The column of classes, or "" for none.
        path: Where a row's image lies below `source`, such as "images/{id}.jpg".
        split_column: The column that names each row's split.
    """

    def __init__(
        self,
        source: Locations,
        *,
        labels: Locations | None = None,
        id_column: str | None = None,
        label_column: str | None = None,
        path: str | None = None,
        split_column: str | None = None,
    ) -> None:
        super().__init__(source, labels=labels)
        for name, root in self.roots.items():
            if re.search(names.TABLE_NAME, root):
                self.labels.setdefault(name or TRAIN, (root, root))
                self.roots[name] = root.rpartition("/")[0].removesuffix("!") or "/"
        self.columns = Columns(id=id_column, label=label_column, path=path, split=split_column)
        if split_column and len(self.labels) > 1:
            raise UsageError(
                f"{option_name('split_column')} divides one label file, but there are several."
            )

    def entries(self, columns: Sequence[str]) -> Listing:
        labeller = Labeller(self.columns, columns)
        notes = labeller.notes
        expected = [*USUAL_NAMES, *self.columns.mentioned(), *columns]
        listed = {root: list_tree(root, notes) for root in dict.fromkeys(self.roots.values())}
        images = {root: tree.images() for root, tree in listed.items()}

        def root_of(split: str) -> str:
            if (root := self.roots.get(split, self.roots.get(None))) is None:
                raise UsageError(
                    f"The split {split!r} has rows but no images. Add {split_option(split)}."
                )
            return root

        sheets = {
            split: sheet
            for split in self.labels
            if (sheet := self._given_sheet(split, listed[root_of(split)], notes, expected))
        }
        if not sheets:
            first, root = next(iter(self.roots.items()))
            sheets[first or TRAIN] = _only_table(listed[root], notes, expected)
        sheets = labeller.divide(sheets)
        for split in sorted(sheets, key=split_order):
            labeller.add_sheet(split, sheets[split], images[root_of(split)])
        for name, root in self.roots.items():
            if name and name not in sheets:
                paths = images[root].unwrapped().paths
                stems = names.without_suffix(paths)
                bare = not labeller.ids_have_suffixes and pc.count_distinct(stems).as_py() == len(
                    paths
                )
                labeller.add_files(name, images[root], stems if bare else paths)
        return labeller.listing()


def _only_table(tree: Tree, notes: list[str], expected: Sequence[str]) -> Sheet:
    tables = tree.named(names.TABLE_NAME)
    likely = [path for path in tables if re.search(_LIKELY_TABLE, path)] or tables
    if len(likely) != 1:
        found = f"the tables {Sheet.listed(likely)}" if likely else "no table"
        raise UsageError(
            f"{tree} holds {found}. Say which file has the labels with {option('labels')}."
        )
    notes.append(f"Using {option('labels', tree.prefix + likely[0])}.")
    return sheet_in(tree, likely[0], notes, expected)
