"""Listing a root, with its archives as if they were unpacked."""

import os
import posixpath
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardkit import storage
from shardkit.errors import SourceError
from shardkit.format import layout
from shardkit.storage.base import is_hidden, listing
from shardkit.support.threads import map_in_order
from shardkit.support.units import plural

from .. import names
from ..archives.index import ARCHIVE_NAME, COMPRESSED_TAR_NAME, index_archive
from ..archives.members import SEPARATOR
from ..findings import Findings
from . import containers, globs
from .tree import FILES, Tree, split_address
from .unpacked import merge_archives

_ARCHIVES_AT_ONCE = 8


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
    root: str, findings: Findings, *, class_tars: bool = False, unopened: Collection[str] = ()
) -> Tree:
    """The files of a folder or an archive. Archives in a folder count as unpacked where they lie.

    Args:
        root: A folder, an archive, or `archive!/folder`.
        class_tars: An archive that has no folders of its own counts as a folder of its name.
        unopened: Top folders whose archives are of no interest.
    """
    address, inner = split_address(root)
    folder, files = list_files(address)
    if folder == address:
        tree = _without_litter(Tree(f"{root}/", _placed(root, files)), findings)
        tree = _open_archives(tree, findings, class_tars, unopened)
    else:
        members = _members(address, files["size"][0].as_py(), files["stamp"][0].as_py())
        tree = _without_litter(Tree(address + SEPARATOR, members).below(inner), findings)
    if not len(tree):
        raise SourceError(f"Found no files in {root}. Check that it exists and has images.")
    if not any(names.may_be_image(chunk).true_count for chunk in tree.paths.chunks):
        if sign := containers.recognise(tree):
            raise SourceError(sign.evidence)
        packed = tree.named(ARCHIVE_NAME) + tree.named(COMPRESSED_TAR_NAME)
        advice = "Unpack the outer archive first" if packed else "Check the path"
        example = packed[0] if packed else tree.paths[0].as_py()
        raise SourceError(f"Found no images in {root}, only files such as {example!r}. {advice}.")
    return tree


def list_members(archive: str) -> Tree:
    """An archive's files, which need not be images."""
    folder, files = list_files(archive)
    if folder == archive:
        raise SourceError(f"The archive {archive} does not exist.")
    size, stamp = (files[name][0].as_py() for name in ("size", "stamp"))
    return Tree(archive + SEPARATOR, _members(archive, size, stamp))


def _placed(folder: str, files: pa.Table) -> pa.Table:
    locations = names.prefixed(f"{folder}/", files["path"].cast(pa.large_string()))
    columns = [names.composed(files["path"]), locations, files["size"], files["stamp"]]
    handles = pa.chunked_array([pa.nulls(len(c), pa.binary()) for c in locations.chunks], "binary")
    return pa.table([*columns, handles], schema=FILES)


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
        seen = pc.invert(pc.is_in(pa.array(np.arange(len(paths))), unseen))
        members, paths = members.filter(seen), paths.filter(seen)
    locations = names.prefixed(uri + SEPARATOR, members["name"].cast(pa.large_string()))
    columns = [names.composed(paths), locations, *members.select(FILES.names[2:]).columns]
    return pa.table(columns, schema=FILES)


def _open_archives(
    tree: Tree, findings: Findings, class_tars: bool, unopened: Collection[str]
) -> Tree:
    packed = pc.match_substring_regex(tree.paths, f"{ARCHIVE_NAME}|{COMPRESSED_TAR_NAME}")
    if not pc.any(packed).as_py():
        return tree
    loose = tree.where(pc.invert(packed))
    images = loose.images()
    archives: list[dict[str, Any]] = []
    compressed: list[dict[str, Any]] = []
    wanted = pc.and_not(packed, globs.matches(tree.paths, findings.rules.exclude))
    for row in tree.where(wanted).files.sort_by("path").to_pylist():
        if row["path"].partition("/")[0] not in unopened:
            (archives if re.search(ARCHIVE_NAME, row["path"]) else compressed).append(row)
    plain = {re.sub(ARCHIVE_NAME, "", row["path"]) for row in archives}
    compressed = [r for r in compressed if re.sub(COMPRESSED_TAR_NAME, "", r["path"]) not in plain]
    if compressed and not len(images):
        archives = compressed + archives  # to be refused, with the command that helps
    elif compressed:
        first = compressed[0]["location"]
        findings.notes.append(f"Left {first} alone: a compressed tar cannot be read.")

    def unpack(archive: dict[str, Any]) -> pa.Table:
        members = _members(archive["location"], archive["size"], archive["stamp"])
        members = _without_litter(Tree(archive["location"] + SEPARATOR, members), findings).files
        folder = _unpacked_into(archive["path"], Tree("", members), class_tars)
        return members.set_column(0, "path", names.prefixed(folder, members["path"]))

    listed = map_in_order(unpack, archives, workers=_ARCHIVES_AT_ONCE)
    members = {a["location"]: Tree(tree.prefix, m) for a, m in zip(archives, listed, strict=True)}
    return merge_archives(loose, members, findings)


def _without_litter(tree: Tree, findings: Findings) -> Tree:
    is_litter = pc.match_substring_regex(tree.paths, names.LITTER)
    if not len(litter := tree.paths.filter(is_litter)):
        return tree
    example = pc.min(litter).as_py()
    if not findings.corrects(f"thumbnails and deleted files such as {example} are listed"):
        return tree
    findings.notes.append(
        f"Ignored {plural(len(litter), 'file')} of a file server or a recycle bin, such as "
        f"{tree.prefix}{example}."
    )
    return tree.where(pc.invert(is_litter))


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
