"""What the built-in sources share: a root, or one for each split, and label files."""

import os
import re
from collections.abc import Collection, Mapping, Sequence

from shardkit import storage
from shardkit.errors import SourceError, UsageError
from shardkit.format.layout import SPLIT_NAME, TRAIN, split_order
from shardkit.wording import either, option

from .base import Entry, Source
from .tables.sheet import Sheet, read_sheet
from .tree import Tree, list_tree, read_file, split_address

Location = str | os.PathLike[str]
Locations = Location | Mapping[str, Location]


class RootedSource(Source):
    """A source under one root, whose key in `roots` is None, or under a root for each split."""

    def __init__(self, source: Locations) -> None:
        self.roots = {name: storage.normalize(root) for name, root in _by_split(source).items()}
        if not self.roots:
            raise UsageError("source names no split. Give a location, or {split: location}.")

    def locations(self) -> Sequence[str]:
        return [split_address(root)[0] for root in self.roots.values()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.roots.get(None, self.roots)!r})"


class TreeSource(RootedSource):
    """Image files in folders, zips or tars, with a label file for any of the splits."""

    def __init__(self, source: Locations, *, labels: Locations | None = None) -> None:
        super().__init__(source)
        # A name is kept as given too, since it may be that of a file within the source.
        self.labels: dict[str, tuple[str, str]] = {}
        for name, file in _by_split({} if labels is None else labels).items():
            split = name or (next(iter(self.roots)) if len(self.roots) == 1 else None) or TRAIN
            if None not in self.roots and split not in self.roots:
                by_split = either(flags="--labels NAME=FILE", arguments="labels={'NAME': FILE}")
                raise UsageError(
                    f"The labels {file} are for the split {split!r}, but the splits are "
                    f"{', '.join(map(str, self.roots))}. Give them as {by_split}."
                )
            self.labels[split] = (storage.normalize(file), os.fspath(file))

    def read(self, entry: Entry) -> bytes:
        return read_file(entry.location, entry.handle, entry.size)

    def _given_sheet(
        self,
        split: str,
        tree: Tree,
        notes: list[str],
        expected: Collection[str],
        *,
        narrow: bool = False,
    ) -> Sheet | None:
        """The label file given for a split: the one at that location, else one in `tree`."""
        if split not in self.labels:
            return None
        uri, as_given = self.labels[split]
        if sheet := sheet_at(uri, notes, expected, narrow=narrow):
            return sheet
        archive, member = split_address(uri)
        within = list_tree(archive, []) if member else tree
        paths = within.named(rf"^([^/]+/)?{re.escape(member or as_given)}$")
        if not paths:
            raise SourceError(f"The label file {uri} does not exist, and is not in {within}.")
        return sheet_in(within, paths[0], notes, expected, narrow=narrow)


def sheet_at(
    uri: str, notes: list[str], expected: Collection[str], *, narrow: bool = False
) -> Sheet | None:
    """The table at a location, if there is such a file."""
    if not storage.stat(uri):
        return None
    return read_sheet(uri, lambda: storage.read(uri), notes, expected=expected, narrow=narrow)


def sheet_in(
    tree: Tree, path: str, notes: list[str], expected: Collection[str], *, narrow: bool = False
) -> Sheet:
    """One of a tree's own files, read as a table."""
    location, handle, size = tree.file(path)
    return read_sheet(
        location, lambda: read_file(location, handle, size), notes, expected=expected, narrow=narrow
    )


def no_train_csv(tree: Tree) -> SourceError:
    """The error for a Kaggle layout that lacks its label file."""
    return SourceError(
        f"{tree} has no train.csv. Give the folder that holds it, or the label file as "
        f"{option('labels')}."
    )


def _by_split(locations: Locations) -> dict[str | None, Location]:
    """With train first, as the other splits are read in its light."""
    if not isinstance(locations, Mapping):
        return {None: locations}
    for name in locations:
        if not (isinstance(name, str) and re.fullmatch(SPLIT_NAME, name)):
            raise UsageError(
                f"{name!r} cannot name a split. Use lower-case letters, digits and underscores, "
                "beginning with a letter."
            )
    return {name: locations[name] for name in sorted(locations, key=split_order)}
