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
from shardkit.wording import source_kind, split_option

from ..findings import Sign
from ..names import ARCHIVE_NAME, IMAGE_NAME, split_in
from .listing import list_files

_MOST_EXPANDED = 1_000_000
_COUNTED = r"(.*-)(\d+)-of-(\d+)(?:-\w+)?\.[^/]+"
_NUMBERED = r"(.*[-_/])(0\d{2,})()\.[^/]+"
_OTHER_FILES: dict[str, Callable[[], str]] = {
    r"\.parquet$": lambda: f"check the pattern, or read them with {source_kind('Parquet')}",
    r"\.arrow$": lambda: "load the dataset with `datasets`, and write it with `to_parquet`",
    r"\.npz$": lambda: f"read one with {source_kind('Arrays')}",
    ARCHIVE_NAME: lambda: (
        f"check the pattern, unpack them, or read them with {source_kind('WebDataset')} or "
        f"{source_kind('Folder')}"
    ),
    IMAGE_NAME: lambda: f"read them with {source_kind('Folder')} or {source_kind('Table')}",
}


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
        elif one in rows:
            paths.add(one)
        elif inside := [path for path in rows if path.startswith(f"{one}/")]:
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
        raise SourceError(f"Found no {what} in {root}. {_what_is_there(list(rows))}")
    unnamed = [file for file in files if not file.split]
    if unnamed and len(unnamed) < len(files):
        raise UsageError(
            f"The name of {unnamed[0].location} does not say which split it is in, though others "
            f"do. Give each split as {split_option(place='PATTERN')}."
        )
    return [file._replace(split=file.split or layout.TRAIN) for file in files]


def _what_is_there(paths: list[str]) -> str:
    if not paths:
        return "Nothing is there: check the path."
    for pattern, advice in _OTHER_FILES.items():
        if path := next((path for path in paths if re.search(pattern, path)), None):
            return f"It has files such as {path}: {advice()}."
    return f"It has files such as {paths[0]}: check the path."


def _expanded(pattern: str) -> list[str]:
    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_EXPANDED)
    except bracex.ExpansionLimitException:
        raise UsageError(
            f"{pattern} names more than {_MOST_EXPANDED:,} files. Check its braces."
        ) from None


def lacking_parts(root: str, files: list[Found]) -> list[Sign]:
    """A sign if the numbered files of a root are not all there. Only a folder's can be strong."""
    if files[0].location == root or (re.search(r"\{.*}", root) and split_pattern(root)[0] != root):
        return []  # each was named
    series: dict[tuple[str, int], set[int]] = {}
    for file in files:
        if found := re.fullmatch(_COUNTED, file.location) or re.fullmatch(_NUMBERED, file.location):
            series.setdefault((found[1], int(found[3] or 0)), set()).add(int(found[2]))
    for (start, count), numbers in series.items():
        if len(numbers) < (expected := count or max(numbers) - min(numbers) + 1):
            evidence = (
                f"Only {len(numbers):,} of the {expected:,} files {posixpath.basename(start)}… in "
                f"{posixpath.dirname(start)} are there, as when a download has not finished."
            )
            is_folder = split_pattern(root)[0] == root
            return [Sign(evidence=evidence, is_strong=bool(count) and is_folder)]
    return []
