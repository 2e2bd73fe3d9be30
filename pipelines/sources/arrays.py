"""Images in NumPy arrays: in memory, or in an `.npz` file such as MedMNIST's."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from shardkit import storage
from shardkit.errors import UsageError
from shardkit.format.naming import TRAIN
from shardkit.wording import either, option

from ..inputs import names
from ..inputs.containers.arrays import ArrayInMemory
from ..inputs.containers.npz import ID, LABEL, NpzFile, Part, check_images
from ..inputs.containers.samples import NAME, PLACE, ContainedSamples, Contents
from ..inputs.context import Context
from ..inputs.indexing.container import Container
from ..inputs.labels.samples import Samples
from ..inputs.labels.splits.meanings import telling_columns
from ..inputs.listing import BuiltInListing, check_count, masks_beside
from ..inputs.options import Location, SplitNames, by_split
from ..inputs.tables.cells import as_text
from .built_in import BuiltInSource

BySplit = ArrayLike | Mapping[str, ArrayLike]


class Arrays(BuiltInSource):
    """uint8 images, [N, H, W] or [N, H, W, C]. By default they are stored as raw pixels.

    Args:
        images: An array, or `{split: array}`; or an `.npz` file, or `{split: file}`. A file's
            arrays go to the split that their names mention, as in `train_images` and `y_test`.
        labels: A class for each image, [N] or [N, 1]; [N, K] of 0 and 1; or a list of lists. For a
            file, the name of that array without its split, or "" for none. Default there: `labels`
            or `y`.
        ids: Default: each image's position.
        masks: Segmentation masks, [N, H, W] of 0 to 255; for a file, the name of their array.
        meta: By name, arrays for `keep` and `group_by`. A file's other arrays serve as they are.
        multi_label: Take [N, K] for several labels, even if each row has just one.
        image_key: For a file, the name of the images' array. Default: the one that can be.
        split_column, split_names, label_encoding: As for `Table`.
    """

    def __init__(
        self,
        images: BySplit | Location | Mapping[str, Location],
        labels: BySplit | None = None,
        *,
        ids: BySplit | None = None,
        masks: BySplit | None = None,
        meta: Mapping[str, BySplit] | None = None,
        multi_label: bool = False,
        image_key: str | None = None,
        split_column: str | None = None,
        split_names: SplitNames | None = None,
        label_encoding: str | None = None,
    ) -> None:
        given = by_split(images)
        are_files = all(isinstance(value, str | os.PathLike) for value in given.values())
        super().__init__(
            split_column=split_column, split_names=split_names, label_encoding=label_encoding
        )
        self._options |= {
            "multi_label": bool(multi_label) or None,
            "masks": masks if are_files else None,
        }
        self._files: list[NpzFile] = []
        self._parts: list[Part] | None = []
        if not given:
            raise UsageError("images names no split. Give an array, or {split: array}.")
        if are_files:
            keys = {"labels": labels, "ids": ids, "masks": masks}
            if meta or not all(value is None or isinstance(value, str) for value in keys.values()):
                raise UsageError(
                    "With an .npz file, give labels, ids and masks as the names of its arrays."
                )
            self._files = [
                NpzFile(storage.normalize(file), split, image_key, labels, ids)
                for split, file in given.items()
            ]
            return
        columns = {LABEL: labels, ID: ids, **(meta or {})}
        for name, array in given.items():
            split = name or TRAIN
            split_columns = {
                key: _of_split(values, split, given) for key, values in columns.items()
            }
            present = {key: values for key, values in split_columns.items() if values is not None}
            split_masks = _of_split(masks, split, given)
            pixels = _in_memory(array, f"the {split} images")
            if split_masks is not None:
                split_masks = _in_memory(split_masks, f"the {split} masks", are_masks=True)
            self._parts.append(Part(split, pixels, split_masks, present, pixels.images.shape))

    def __getstate__(self) -> dict[str, Any]:
        """Workers read the scratch copy, and need no array."""
        return vars(self) | {"_parts": None if self._parts else self._parts}

    def __repr__(self) -> str:
        return f"Arrays({', '.join(repr(file.uri) for file in self._files) or '…'})"

    def defaults(self) -> Mapping[str, Any]:
        shapes = self._shapes(Context().with_options(self._options))
        return {"encoding": "raw", "channels": 3 if any(s[3:] > (1,) for s in shapes) else 1}

    def locations(self) -> Sequence[str]:
        return [file.uri for file in self._files]

    def _list(self, context: Context, kept: Sequence[str]) -> BuiltInListing:
        samples = Samples(context, kept)
        check_count(sum(shape[0] for shape in self._shapes(context)))
        parts = self._all_parts(kept, context, read=True)
        containers = [
            container for part in parts for container in (part.images, part.masks) if container
        ]
        listed = {containers[n].key: table for n, table in context.indexer.listings(containers)}
        are_one_hot = not context.options.multi_label and all(
            _is_one_hot(part.columns[LABEL]) for part in parts if LABEL in part.columns
        )
        has_masks, contents = any(part.masks for part in parts), []
        for part in parts:
            files = _files(part.images, listed)
            if files is None:
                continue
            if has_masks:
                masks = _files(part.masks, listed) if part.masks else None
                if masks is None:
                    masks = files.take(pa.nulls(len(files), pa.int64()))
                count = min(len(files), len(masks))  # a dry run lists only the start of each
                files = masks_beside(files[:count], masks[:count])
            telling = telling_columns(part.columns, context.options.split_column)
            wanted = {LABEL, ID, *kept, *telling}
            columns = {
                name: _column(name, values, part, samples, are_one_hot=are_one_hot)[: len(files)]
                for name, values in part.columns.items()
                if name in wanted
            }
            contents.append(Contents(part.split, files, pa.table(columns)))
        has_ids = any(ID in part.columns for part in parts)
        if context.options.id_column == ID and not has_ids:
            raise UsageError(
                "The dataset's images were given ids, so these need theirs too. Give "
                f"{either(flags=option('id_column'), arguments='ids=')} again."
            )
        name = ", ".join(file.uri for file in self._files) or repr(self)
        found = ContainedSamples(contents, samples, name, [LABEL])
        return found.listing(found.choose_ids(ID if has_ids else context.options.id_column or ""))

    def _shapes(self, context: Context) -> list[tuple[int, ...]]:
        """The shape of each split's images, from the headers alone: no array is read or copied."""
        trial = context.for_trial(masks=context.options.masks)
        return [part.shape for part in self._all_parts((), trial, read=False)]

    def _all_parts(self, columns: Sequence[str], context: Context, *, read: bool) -> list[Part]:
        if self._parts is None:
            raise UsageError("A copy of Arrays leaves its arrays behind. Make the source anew.")
        return [
            *self._parts,
            *(part for file in self._files for part in file.parts(columns, context, read=read)),
        ]


def _of_split(values: Any, split: str, images: Mapping[str | None, Any]) -> Any:
    if not isinstance(values, Mapping):
        if values is not None and len(images) > 1:
            raise UsageError("images is given by split, so give labels and the rest by split too.")
        return values
    if unknown := values.keys() - {name or TRAIN for name in images}:
        raise UsageError(f"There are values for the split {min(unknown)!r}, but no images.")
    return values.get(split)


def _in_memory(values: Any, name: str, *, are_masks: bool = False) -> ArrayInMemory:
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError(
            f"{name.capitalize()} differ in size. Save them as files, for Folder or Table."
        ) from None
    if are_masks and array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            small = array.astype(np.uint8, copy=False)
        array = small if (array == small).all() else array
    check_images(array.shape, array.dtype, name, are_masks=are_masks)
    return ArrayInMemory(uri=name, size=array.nbytes, stamp=0, images=array)


def _files(container: Container, listed: Mapping[bytes, pa.Table]) -> pa.Table | None:
    """The columns that say where an array's images are; None if a dry run has passed it over."""
    if (table := listed.get(container.key)) is None:
        return None
    numbers = names.numbered(len(table))
    prefix = container.prefix.removesuffix("#") + "#"
    locations = names.prefixed(prefix, numbers).cast(pa.large_string())
    table = table.replace_schema_metadata().set_column(0, NAME, numbers)
    return table.append_column(PLACE, numbers).append_column("location", locations)


def _is_one_hot(labels: Any) -> bool:
    is_table = isinstance(labels, np.ndarray) and labels.ndim == 2 and labels.dtype.kind in "biuf"
    if not (is_table and labels.shape[1] > 1):
        return False
    return bool((np.count_nonzero(labels, axis=1) == 1).all() and (labels.max(axis=1) == 1).all())


def _column(name: str, given: Any, part: Part, samples: Samples, *, are_one_hot: bool) -> pa.Array:
    what = f"The {part.split} " + {LABEL: "labels", ID: "ids"}.get(name, f"values of {name!r}")
    if not hasattr(given, "__len__") or len(given) != part.shape[0]:
        raise UsageError(f"{what} must have a value for each of {part.shape[0]:,} images.")
    if isinstance(given, list | tuple):
        plain = [
            value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for value in given
        ]
        array = _as_arrow(plain, what)
        if not pa.types.is_floating(array.type):
            return array
        given = array.to_numpy(zero_copy_only=False)
    values: NDArray[Any] = np.asarray(given)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim > 2:
        raise UsageError(
            f"{what} have the shape {values.shape}. If they are segmentation masks, give them as "
            "masks."
        )
    if name == LABEL and values.dtype.kind == "f" and np.mod(np.nan_to_num(values), 1).any():
        raise UsageError(
            f"{what} have fractions, so they are no classes. For regression, keep them as a column."
        )
    if name == LABEL and values.ndim == 2 and are_one_hot:
        samples.context.note("Each row of the labels has one 1, so it is read as one class.")
        samples.declared_classes |= dict.fromkeys(map(str, range(values.shape[1])))
        return pa.array(values.argmax(axis=1))
    if name == LABEL and values.ndim == 2 and not np.isin(values, (0, 1)).all():
        raise UsageError(
            f"{what} have the shape {values.shape}, but not only 0 and 1. Give one class for each "
            "image."
        )
    flat = _as_arrow(values.ravel().astype(values.dtype.newbyteorder("=")), what)
    return pa.FixedSizeListArray.from_arrays(flat, values.shape[1]) if values.ndim == 2 else flat


def _as_arrow(values: Any, what: str) -> pa.Array:
    try:
        return pa.array(values, from_pandas=isinstance(values, np.ndarray))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        if all(value is None or type(value) is int for value in values):  # some are beyond int64
            return pa.array(map(as_text, values), pa.string())
        raise UsageError(f"{what} are not all numbers or all texts ({error}).") from None
