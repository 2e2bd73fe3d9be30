"""Telling shardkit's files in an output from everyone else's, and deleting only ours."""

import contextlib
import os
import re
from collections.abc import Sequence

from shardkit import storage
from shardkit.dataset import open_dataset
from shardkit.errors import ConflictError, CorruptDatasetError, NotFoundError
from shardkit.export import exported_files
from shardkit.format import layout
from shardkit.support.threads import map_in_order

from .stored_plan import PLAN, read_generation

_INTERNAL_FILE = re.compile(rf"{layout.INTERNAL}/v(\d+)/(.+)")


def own_files(output: str, *, from_version: int = 1) -> dict[str, int]:
    """The sizes of the files that shardkit wrote for these versions, in a safe order to delete.

    Manifests go first, so that no reader finds a dataset with holes; plans go after the shards that
    they name, so that a deletion which is killed can be finished.
    """
    files = storage.list_files(output)
    sizes = dict(zip(files["path"].to_pylist(), files["size"].to_pylist(), strict=True))
    internal = [
        (int(match[1]), match[2], path)
        for path in sorted(sizes, reverse=True)
        if (match := _INTERNAL_FILE.fullmatch(path)) and int(match[1]) >= from_version
    ]
    named: list[str] = []
    for version in {version for version, _, _ in internal}:
        with contextlib.suppress(CorruptDatasetError):
            generation = read_generation(output, version)
            named += [task.shard for task in generation.tasks] if generation else []
    top_level: Sequence[str] = ()
    if from_version == 1:
        with contextlib.suppress(CorruptDatasetError, NotFoundError):
            splits = open_dataset(output).manifest.splits.values()
            named += [shard.path for split in splits for shard in split.shards]
        top_level = (*exported_files(output), *layout.TOP_LEVEL) if named else ()
    ordered = [
        *top_level,
        *(path for _, name, path in internal if name == layout.MANIFEST),
        *named,
        *(path for _, name, path in internal if name == PLAN),
        *(path for _, _, path in internal),
    ]
    ours = {path: sizes[path] for path in ordered if path in sizes}
    if from_version == 1:
        _refuse_foreign(output, [path for path in sizes if path not in ours])
    return ours


def delete_files(output: str, paths: Sequence[str]) -> None:
    """Delete `own_files`, each kind only once the kind before it has gone."""
    batch: list[str] = []
    for path in [*paths, None]:
        if path is None or path.endswith(".json"):
            list(map_in_order(storage.delete, batch, workers=storage.workers_for(output)))
            batch = []
            if path:
                storage.delete(storage.join(output, path))
        else:
            batch.append(storage.join(output, path))
    if paths and not storage.is_remote(output):
        for folder, _, _ in os.walk(storage.join(output, layout.INTERNAL), topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def _refuse_foreign(output: str, paths: Sequence[str]) -> None:
    for path in sorted(paths):
        if path in layout.TOP_LEVEL or ("/" not in path and path.endswith(".tfrecord")):
            raise ConflictError(
                f"{storage.join(output, path)} was not written by shardkit, and would be replaced "
                "or be taken for part of the dataset. Move it, or choose another output."
            )
