"""The files under a source's root, whether they lie in folders, zips or tars."""

import os
import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardkit import storage
from shardkit.errors import SourceError
from shardkit.format import layout
from shardkit.storage.base import is_hidden, listing
from shardkit.support.threads import map_in_order
from shardkit.support.units import plural

from . import names
from .archives.index import ARCHIVE_NAME, COMPRESSED_TAR_NAME, index_archive
from .archives.members import SEPARATOR
from .archives.reading import read_member

_ARCHIVES_AT_ONCE = 8
_FILES = pa.schema(
    {
        "path": pa.string(),
        "location": pa.large_string(),
        "size": pa.int64(),
        "stamp": pa.int64(),
        "handle": pa.binary(),
    }
)


@dataclass(frozen=True)
class Tree:
    """Files by their `path` below a root, with the `Listing` columns that say how to read them.

    `prefix` and a path make an address to show to the user.
    """

    prefix: str
    files: pa.Table

    def __len__(self) -> int:
        return int(self.files.num_rows)

    def __str__(self) -> str:
        return self.prefix.removesuffix(SEPARATOR).removesuffix("/")

    @property
    def paths(self) -> pa.ChunkedArray:
        return self.files["path"]

    def folders(self) -> list[str]:
        """The folders at the top, in order."""
        return sorted(pc.unique(names.first_part(self.paths)).drop_null().to_pylist())

    def only_folder(self) -> str | None:
        """The folder at the top, if every file is in that one."""
        top, slash, _ = str(self.paths[0].as_py() if len(self) else "").partition("/")
        return top if slash and pc.all(pc.starts_with(self.paths, f"{top}/")).as_py() else None

    def unwrapped(self) -> "Tree":
        """Without the folders that hold every file."""
        only = self.only_folder()
        return self.below(only).unwrapped() if only else self

    def where(self, mask: pa.ChunkedArray) -> "Tree":
        """The files for which `mask` is true."""
        kept = []
        start = 0
        for batch in self.files.to_batches():  # a batch that loses no row is not copied
            part = mask.slice(start, len(batch)).combine_chunks()
            kept.append(batch if part.true_count == len(batch) else batch.filter(part))
            start += len(batch)
        return Tree(self.prefix, pa.Table.from_batches([*filter(len, kept)], _FILES))

    def images(self) -> "Tree":
        """Without the tables, documents and archives."""
        return self.where(names.may_be_image(self.paths))

    def below(self, folder: str) -> "Tree":
        """The tree whose root is one of this one's folders."""
        if not folder:
            return self
        inside = self.where(pc.starts_with(self.paths, f"{folder}/"))
        paths = pc.binary_replace_slice(inside.paths, 0, len(folder.encode()) + 1, "")
        return Tree(f"{self.prefix}{folder}/", inside.files.set_column(0, "path", paths))

    def named(self, pattern: str) -> list[str]:
        """The paths that a regular expression finds, those nearest the root first."""
        found = self.paths.filter(pc.match_substring_regex(self.paths, pattern)).to_pylist()
        return sorted(found, key=lambda path: (path.count("/"), path))

    def file(self, path: str) -> tuple[str, bytes | None, int]:
        """What `read_file` needs to read one of the paths."""
        row = self.files.slice(pc.index(self.paths, path).as_py(), 1).to_pylist()[0]
        return row["location"], row["handle"], row["size"]


def read_file(location: str, handle: bytes | None, size: int) -> bytes:
    """The content of one of a tree's files."""
    return read_member(location, handle, size) if handle else storage.read(location)


def split_address(root: str) -> tuple[str, str]:
    """An archive and a path within it; any other location comes back whole.

    >>> split_address("/data/pets.zip!/train"), split_address("/data/pets")
    (('/data/pets.zip', 'train'), ('/data/pets', ''))
    """
    match = re.fullmatch(r"(?is)(.*?\.(?:zip|tar))!(?:/(.*))?", root)
    return (match[1], match[2] or "") if match else (root, "")


def list_files(root: str) -> tuple[str, pa.Table]:
    """A folder and its visible files, or one file and its folder, as `storage.list_files` has them.

    Datasets that shardkit built there are left out, so the output may lie inside the source.
    """
    if info := storage.stat(root):
        stamp = storage.checksum(root) if storage.is_remote(root) else os.stat(root).st_mtime_ns
        folder, _, name = root.rpartition("/")
        return folder, listing([name], [info.size], [stamp])
    files = storage.list_files(root, skip_hidden=True)
    internal = files["path"].filter(pc.match_substring(files["path"], f"/{layout.INTERNAL}/"))
    for built in {path.split(f"/{layout.INTERNAL}/")[0] for path in internal.to_pylist()}:
        files = files.filter(pc.invert(pc.starts_with(files["path"], f"{built}/")))
    return root, files


def list_tree(
    root: str, notes: list[str], *, class_tars: bool = False, unopened: Collection[str] = ()
) -> Tree:
    """The files of a folder or an archive. Archives in a folder count as unpacked where they lie.

    Args:
        root: A folder, an archive, or `archive!/folder`.
        notes: Gets what the user should be told.
        class_tars: An archive that has no folders of its own counts as a folder of its name.
        unopened: Top folders whose archives are of no interest.
    """
    address, inner = split_address(root)
    folder, files = list_files(address)
    if folder == address:
        tree = _open_archives(Tree(f"{root}/", _placed(root, files)), notes, class_tars, unopened)
    else:
        members = _members(address, files["size"][0].as_py(), files["stamp"][0].as_py())
        tree = Tree(address + SEPARATOR, members).below(inner)
    if not len(tree):
        raise SourceError(f"Found no files in {root}. Check that it exists and has images.")
    if not any(names.may_be_image(chunk).true_count for chunk in tree.paths.chunks):
        packed = tree.named(ARCHIVE_NAME) + tree.named(COMPRESSED_TAR_NAME)
        advice = "Unpack the outer archive first" if packed else "Check the path"
        example = packed[0] if packed else tree.paths[0].as_py()
        raise SourceError(f"Found no images in {root}, only files such as {example!r}. {advice}.")
    return tree


def _placed(folder: str, files: pa.Table) -> pa.Table:
    locations = names.prefixed(f"{folder}/", files["path"].cast(pa.large_string()))
    columns = [names.composed(files["path"]), locations, files["size"], files["stamp"]]
    handles = pa.chunked_array([pa.nulls(len(c), pa.binary()) for c in locations.chunks], "binary")
    return pa.table([*columns, handles], schema=_FILES)


def _members(uri: str, size: int, stamp: int) -> pa.Table:
    members = index_archive(uri, size, stamp)
    paths = members["name"]
    # Every hidden name, and every name that needs tidying, has a part that begins or ends so.
    odd = pc.match_substring_regex(paths, r"(^|/)[._/]|\.(db|ini)$|^$")
    if pc.any(odd).as_py():
        paths = pc.replace_substring_regex(paths, r"^(\.{0,2}/)+", "")
        paths = pc.replace_substring_regex(paths, r"/(\.?/)+", "/")
        parts = pc.split_pattern(paths, "/")
        hidden = pa.array(
            [part for part in pc.unique(pc.list_flatten(parts)).to_pylist() if is_hidden(part)],
            pa.string(),
        )
        unseen = pc.list_parent_indices(parts).filter(pc.is_in(pc.list_flatten(parts), hidden))
        seen = pc.invert(pc.is_in(pa.arange(0, len(paths)), unseen))
        members, paths = members.filter(seen), paths.filter(seen)
    locations = names.prefixed(uri + SEPARATOR, members["name"].cast(pa.large_string()))
    columns = [names.composed(paths), locations, *members.select(_FILES.names[2:]).columns]
    return pa.table(columns, schema=_FILES)


def _open_archives(
    tree: Tree, notes: list[str], class_tars: bool, unopened: Collection[str]
) -> Tree:
    packed = pc.match_substring_regex(tree.paths, f"{ARCHIVE_NAME}|{COMPRESSED_TAR_NAME}")
    if not pc.any(packed).as_py():
        return tree
    loose = tree.where(pc.invert(packed))
    images = loose.images()
    archives: list[dict[str, Any]] = []
    compressed: list[dict[str, Any]] = []
    for row in tree.where(packed).files.sort_by("path").to_pylist():
        if row["path"].partition("/")[0] not in unopened:
            (archives if re.search(ARCHIVE_NAME, row["path"]) else compressed).append(row)
    plain = {re.sub(ARCHIVE_NAME, "", row["path"]) for row in archives}
    compressed = [r for r in compressed if re.sub(COMPRESSED_TAR_NAME, "", r["path"]) not in plain]
    if compressed and not len(images):
        archives = compressed + archives  # to be refused, with the command that helps
    elif compressed:
        notes.append(f"Left {compressed[0]['location']} alone: a compressed tar cannot be read.")

    def unpack(archive: dict[str, Any]) -> pa.Table:
        members = _members(archive["location"], archive["size"], archive["stamp"])
        folder = _unpacked_into(archive["path"], Tree("", members), class_tars)
        return members.set_column(0, "path", names.prefixed(folder, members["path"]))

    on_disk = _fingerprints(images.files) if archives else None
    tables, twins = [loose.files], []
    for archive, members in zip(
        archives, map_in_order(unpack, archives, workers=_ARCHIVES_AT_ONCE), strict=True
    ):
        if len(images) and _mostly_among(Tree("", members).images(), on_disk):
            twins.append(archive["location"])
        else:
            tables.append(members)
    if twins:
        notes.append(f"Ignored {plural(len(twins), 'archive')} already unpacked, as {twins[0]} is.")
    return Tree(tree.prefix, pa.concat_tables(tables))


def _unpacked_into(path: str, members: Tree, class_tars: bool) -> str:
    """The prefix of an archive's members: its own folder, and below that its split or its class."""
    folder, name = posixpath.split(path)
    stem = re.sub(ARCHIVE_NAME, "", name)
    if not class_tars:
        return posixpath.join(folder, "")
    tops = members.folders()
    split = names.split_in(stem)
    if not tops:
        return posixpath.join(folder, stem, "")
    if split and not any(names.split_in(part) == split for part in (*folder.split("/"), *tops)):
        return posixpath.join(folder, split, "")
    return posixpath.join(folder, "")


def _fingerprints(files: pa.Table) -> pa.ChunkedArray:
    sizes = files["size"].cast(pa.string())
    return pc.binary_join_element_wise(names.last_parts(files["path"]), sizes, "/")


def _mostly_among(members: Tree, fingerprints: pa.ChunkedArray) -> bool:
    """Whether nearly all of an archive's images lie about unpacked, going by name and size."""
    own = _fingerprints(members.files)
    found = fingerprints.filter(pc.is_in(fingerprints, own))
    return bool(pc.count_distinct(found).as_py() > 0.9 * pc.count_distinct(own).as_py())
