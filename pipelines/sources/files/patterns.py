"""The container files that a folder or a pattern names, and the split of each."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import bracex

from shardkit import storage
from shardkit.errors import SourceError, UsageError
from shardkit.format import layout
from shardkit.wording import split_option

from ..names import split_in
from .listing import list_files

_MOST_EXPANDED = 1_000_000


class Found(NamedTuple):
    """`path` is below the folder that its root begins with."""

    location: str
    path: str
    size: int
    stamp: int
    split: str


def split_pattern(root: str) -> tuple[str, str]:
    """The folder above a location's first wildcard or braces, and the pattern below it.

    >>> split_pattern("/data/{00..99}.tar"), split_pattern("/data/{old}")
    (('/data', '{00..99}.tar'), ('/data/{old}', '*'))
    """
    if not (special := re.search(r"[*?]|\{[^{}]*(\.\.|,)[^{}]*}", root)):
        return root, "*"
    folder = root[: special.start()].rpartition("/")[0]
    return folder, root[len(folder) + 1 :]


def named_split(path: str) -> str | None:
    """The one that a file's name mentions, or else the nearest of its folders."""
    return next(filter(None, map(split_in, reversed(path.split("/")))), None)


def find_containers(
    roots: Mapping[str | None, str],
    what: str,
    is_one: Callable[[str, str], object],
    split_of: Callable[[str], str | None] = named_split,
) -> list[Found]:
    """`is_one` is given a file's path and location, unless the root names that file alone."""
    return [
        file for name, root in roots.items() for file in _under(root, name, what, is_one, split_of)
    ]


def _under(
    root: str,
    split: str | None,
    what: str,
    is_one: Callable[[str, str], object],
    split_of: Callable[[str], str | None],
) -> list[Found]:
    location, pattern = split_pattern(root)
    folder, listed = list_files(location)
    rows = {row["path"]: row for row in listed.sort_by("path").to_pylist()}
    paths: set[str] = set()
    for one in _expanded(pattern):
        if re.search(r"[*?]", one):
            paths.update(path for path in rows if fnmatch.fnmatchcase(path, one))
        elif inside := [one] * (one in rows) or [
            path for path in rows if path.startswith(f"{one}/")
        ]:
            paths.update(inside)
        else:
            raise SourceError(
                f"{storage.join(folder, one)} does not exist, though {root} names it."
            )
    files = []
    for path in sorted(paths):
        uri, row = storage.join(folder, path), rows[path]
        if not path.startswith(f"{layout.INTERNAL}/") and (folder != location or is_one(path, uri)):
            files.append(Found(uri, path, row["size"], row["stamp"], split or split_of(path) or ""))
    if not files:
        raise SourceError(
            f"Found no {what} in {root}. Check the path; files in a zip or a tar must be unpacked "
            "first."
        )
    unnamed = [file for file in files if not file.split]
    if unnamed and len(unnamed) < len(files):
        raise UsageError(
            f"The name of {unnamed[0].location} does not say which split it is in, though others "
            f"do. Give each split as {split_option(place='PATTERN')}."
        )
    return [file._replace(split=file.split or layout.TRAIN) for file in files]


def _expanded(pattern: str) -> list[str]:
    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_EXPANDED)
    except bracex.ExpansionLimitException:
        raise UsageError(
            f"{pattern} names more than {_MOST_EXPANDED:,} files. Check its braces."
        ) from None


def lacking_parts(files: list[Found]) -> str | None:
    """A sentence, if files such as `train-00003-of-00014` are not all there."""
    counts: dict[tuple[str, int], int] = {}
    for file in files:
        if found := re.fullmatch(r"(.*-)\d+-of-(\d+)(?:-\w+)?\.[^/]+", file.location):
            series = found[1], int(found[2])
            counts[series] = counts.get(series, 0) + 1
    for (start, count), present in counts.items():
        if present < count:
            return (
                f"Only {present:,} of the {count:,} files {posixpath.basename(start)}… in "
                f"{posixpath.dirname(start)} are there, as when a download has not finished."
            )
    return None
