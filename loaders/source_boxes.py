"""From boxes that were predicted on a batch's images back to the source images."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardkit.errors import UsageError
from shardkit.format.fields.boxes import ORIENTATION, Boxes, turned
from shardkit.support.arrays import Integers

from .decoding.drawing import crop_rows
from .decoding.image_keys import ImageKey
from .engine.read_plan import ReadPlan
from .fields.box_geometry import uncropped
from .gather import Gathering


def to_source_boxes(
    loader: Gathering, index: ArrayLike, boxes: ArrayLike, *, key: str = "image", view: int = 0
) -> NDArray[np.float32]:
    """Boxes in pixels of the images as they were annotated: before resizing and EXIF rotation.

    Args:
        loader: One with `training=False`, of a dataset with boxes.
        index: The batch's, or that of `gather_predictions`. Rows of padding (-1) become 0.
        boxes: [row, box, 4]: x0, y0, x1 and y1, in pixels of the loader's images.
        key, view: Which of those, if the loader has `views`.
    """
    plan, boxes = loader._plan, np.asarray(boxes, np.float64)
    image, index = _image_key(plan, key, view), _checked(plan, index)
    if boxes.ndim != 3 or boxes.shape[::2] != (len(index), 4):
        raise UsageError(f"boxes has the shape {boxes.shape}; give [{len(index)}, box, 4].")
    if not len(index):
        return boxes.astype(np.float32)
    catalog, records = plan.catalog, np.maximum(index, 0)
    size = [sides[records].astype(np.int64) for sides in (catalog.height, catalog.width)]
    views = [drawn for one in plan.images for drawn in one.draw(*size, epoch=0, positions=records)]
    is_jpeg = (np.array(catalog.encodings) == "jpeg")[catalog.shard[records]]
    before = sum(one.count or 1 for one in plan.images[: plan.images.index(image)])
    crops = crop_rows(views, *size, is_jpeg=is_jpeg)[0][:, before + view, None]
    fractions = np.clip(uncropped(boxes, crops) / np.stack(size[::-1] * 2, axis=1)[:, None], 0, 1)
    turns, width, height = (
        plan.split.array(name)[records] for name in (ORIENTATION, "source_width", "source_height")
    )
    scale = np.stack([width, height] * 2, axis=1) * (index >= 0)[:, None]
    return np.asarray(turned(fractions, turns[:, None], back=True) * scale[:, None], np.float32)


def coco_results(
    loader: Gathering,
    index: ArrayLike,
    boxes: ArrayLike,
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    key: str = "image",
    view: int = 0,
) -> list[dict[str, Any]]:
    """Detections as pycocotools' `loadRes` takes them, with the annotation file's own ids.

    The arguments are those of `to_source_boxes`, with [row, box] of class numbers and of scores.
    Rows of padding, and boxes whose class is -1, are left out.
    """
    corners = to_source_boxes(loader, index, boxes, key=key, view=view).astype(np.float64)
    plan, index, labels, scores = loader._plan, *map(np.asarray, (index, labels, scores))
    categories = plan.dataset.category_ids or []
    if not (labels.shape == scores.shape == corners.shape[:2] and labels.dtype.kind in "iu"):
        raise UsageError(
            f"labels is {labels.dtype} {labels.shape} and scores {scores.shape}; give whole "
            f"numbers and scores of the shape {corners.shape[:2]}."
        )
    rows, _ = chosen = np.nonzero((labels >= 0) & (index >= 0)[:, None])
    for label in np.unique(labels[chosen]).tolist():
        if label >= len(categories) or categories[label] is None:
            raise UsageError(
                f"The class number {label} is no category of the annotations. Give numbers as "
                'batch["box_labels"] has them, from 0.'
            )
    corners[..., 2:] -= corners[..., :2]
    ids = plan.split._kept("source_id").take(index[rows]).to_pylist()
    found = zip(ids, *(array[chosen].tolist() for array in (labels, corners, scores)), strict=True)
    return [
        {
            "image_id": _as_written(id),
            "category_id": categories[label],
            "bbox": box,
            "score": float(score),
        }
        for id, label, box, score in found
    ]


def _image_key(plan: ReadPlan, name: str, view: int) -> ImageKey:
    if not plan.catalog.schema.has(Boxes):
        raise UsageError(f"{plan.dataset.uri} has no boxes to map back.")
    image = next((one for one in plan.images if one.name == name), None)
    if image is None or view not in range(image.count or 1):
        has = ", ".join(f"{one.count or 1} of {one.name!r}" for one in plan.images)
        raise UsageError(f"There is no view {view} of {name!r}; the loader has {has or 'none'}.")
    is_drawn = not image.fixed and (image.cropping.flip or image.cropping.kind == "random")
    if plan.options.training or is_drawn or image.augment:
        raise UsageError(
            "Boxes can be mapped back only from fixed crops. Use a loader with training=False, and "
            "without a random crop, flip or augment."
        )
    return image


def _checked(plan: ReadPlan, index: ArrayLike) -> Integers:
    index = np.asarray(index)
    is_whole = index.ndim == 1 and index.dtype.kind == "i"
    if not (is_whole and np.all((index >= -1) & (index < len(plan.split)))):
        raise UsageError(
            f'index is {index.dtype} {index.shape}; give this loader\'s batch["index"].'
        )
    return index.astype(np.int64)


def _as_written(id: str) -> int | str:
    return int(id) if re.fullmatch("0|-?[1-9][0-9]*", id) else id
