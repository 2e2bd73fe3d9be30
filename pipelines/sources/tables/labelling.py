"""Making sense of a label file whose layout is not known in advance."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit.errors import SourceError
from shardkit.format.layout import TRAIN
from shardkit.support.units import plural
from shardkit.wording import option, options

from .. import names
from ..tree import Tree
from . import cells, columns
from .columns import Columns
from .join import Joiner, rows_by_split
from .matching import ANYWHERE, Match, Route, follow, infer_route
from .sheet import Sheet

_SPLIT_COLUMNS = ("split", "set", "subset", "partition")


class Labeller(Joiner):
    """A `Joiner` that infers the columns and paths it is not given, and says what it chose."""

    def __init__(self, given: Columns, kept: Sequence[str]) -> None:
        super().__init__(kept)
        self.ids_have_suffixes = True
        self._given = given
        self._first_label: str | None = None

    def divide(self, sheets: dict[str, Sheet]) -> dict[str, Sheet]:
        """The rows of each split: a file's own, or as the split column has them."""
        first = next(iter(sheets.values()))
        if self._given.split:
            return rows_by_split(first, self._given.split)
        if column := next(filter(None, map(first.find, _SPLIT_COLUMNS)), None):
            self.notes.append(
                f"The column {column!r} of {first.uri} was not used. To divide the rows by it, "
                f"give {option('split_column', column)}."
            )
        return sheets

    def add_sheet(self, split: str, sheet: Sheet, tree: Tree) -> None:
        """Add a split's rows. Add train first: the others take their label column from it."""
        given = self._given
        files = None if given.path else columns.file_column(sheet, given, tree.paths)
        if not (files or given.path or sheet.has_header or len(sheet.names) > 1):
            self._add_in_name_order(split, sheet, tree)
            return
        id_name = columns.id_column(sheet, given, files)
        label_name = self._label_column(split, sheet, [id_name, files or id_name])
        aliases = {"id": id_name} | ({"label": label_name} if label_name else {})
        template = given.path or f"{{{files or id_name}}}"
        if given.path:
            values = columns.fill_template(template.removeprefix(ANYWHERE), sheet, aliases)
        else:
            values = cells.as_paths(sheet.text(files or id_name))
        if template.startswith(ANYWHERE):
            template, route = template.removeprefix(ANYWHERE), Route(None)
        else:
            route = infer_route(values, tree, split, is_full_path=bool(given.path))
        match, suffix = follow(route, values, tree)
        chosen = {
            "id_column": id_name,
            "label_column": label_name,
            "path": f"{ANYWHERE if route.folder is None else route.folder}{template}{suffix}",
        }
        if chosen != {"id_column": given.id, "label_column": given.label, "path": given.path}:
            dropped = f", without the leading {route.drop}" if route.drop else ""
            self.notes.append(f"Reading {sheet.uri} as {options(chosen)}{dropped}.")
        ids = cells.as_paths(sheet.text(id_name))
        self.ids_have_suffixes = pc.any(
            pc.match_substring_regex(ids[:100], names.IMAGE_NAME)
        ).as_py()
        self._add_labelled(split, sheet, tree, match, ids, label_name)

    def _label_column(self, split: str, sheet: Sheet, used: list[str]) -> str:
        given = self._given
        if self._first_label is None and (split == TRAIN or not self.labels(TRAIN)):
            used += filter(None, map(sheet.find, [given.split or "", *_SPLIT_COLUMNS]))
            self._first_label = columns.label_column(sheet, given, used, self.kept)
            return self._first_label
        first = "label" if self._first_label is None else self._first_label
        found = columns.usual_label_column(sheet, first)
        return "" if found in used else found

    def _add_in_name_order(self, split: str, sheet: Sheet, tree: Tree) -> None:
        """A label a line and nothing else, as ImageNet's validation split has."""
        if len(sheet) != len(tree):
            raise SourceError(
                f"{sheet.uri} names no image, so it was taken for a label a line; but it has "
                f"{plural(len(sheet), 'line')} and {tree} has {plural(len(tree), 'image')}."
                " Check that they belong together."
            )
        self.notes.append(f"Reading {sheet.uri} as a label a line, in the order of the file names.")
        order = pc.sort_indices(tree.paths).to_numpy().astype(np.int64)
        ids = tree.unwrapped().paths.take(order)
        self._add_labelled(split, sheet, tree, Match(order, ids.take), ids, sheet.names[0])

    def _add_labelled(
        self, split: str, sheet: Sheet, tree: Tree, match: Match, ids: pa.ChunkedArray, column: str
    ) -> None:
        if not column:
            self.add_rows(split, sheet, tree, match, ids, None)
            return
        labels = sheet.text(column)
        if cells.name_key(column) == "predictionstring":  # Kaggle's ImageNet: a class, then boxes
            labels = pc.list_element(pc.utf8_split_whitespace(labels), 0)
        own = sorted(pc.unique(labels).drop_null().to_pylist())
        trained = sorted(self.labels(TRAIN))
        if (
            own
            and trained
            and own[0].isdigit() != trained[0].isdigit()
            and set(own).isdisjoint(trained)
        ):
            raise SourceError(
                f"No label in {sheet.uri}, such as {own[0]!r}, is a class of the train split, such "
                f"as {trained[0]!r}. Give a label file that names the classes in the same way."
            )
        folded: dict[str, str] = {}
        for label in own:
            if (
                twin := folded.setdefault(cells.name_key(label), label)
            ) != label and not label.isdigit():
                self.notes.append(f"{sheet.uri} has both {twin!r} and {label!r}, as two classes.")
                break
        self.add_rows(split, sheet, tree, match, ids, labels)
