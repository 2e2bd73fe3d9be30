"""Boxes around objects, each with a class. A record with boxes has no other label."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from shardkit.format.example import Value, floats_of, integers_of
from shardkit.format.fields.base import Features, Field, Key, Row, one_string
from shardkit.format.fields.image import size_of

EDGES = tuple(f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
LABEL = "image/object/class/label"
LABEL_TEXT = "image/object/class/text"
IS_CROWD = "image/object/is_crowd"
SOURCE_ID = "image/source_id"

# A listing has these and `box_labels`. Its boxes are fractions of the size that the annotation file
# gives, or pixels if that is null. Converting cuts them to the image, and settles that size.
LISTED = {
    "boxes": pa.list_(pa.float32()),  # x0, y0, x1 and y1 of each in turn
    "box_is_crowd": pa.list_(pa.bool_()),
    "source_id": pa.string(),
    "source_id_is_text": pa.bool_(),  # and not a number, in the annotation file
    "source_height": pa.int32(),
    "source_width": pa.int32(),
}
ORIENTATION = "source_orientation"  # EXIF's, by which the boxes were turned upright
# The columns of the index whose values come from converting, and not from the listing.
CONVERTED = ("boxes", "box_labels", "box_is_crowd", "source_height", "source_width", ORIENTATION)


class Boxes(Field):
    """The index holds the boxes too, so that a loader transforms a whole batch's at once."""

    name = "boxes"
    format_version = 2
    class_column = "box_labels"
    is_drawn_on_image = True

    def keys(self) -> dict[str, Key]:
        return dict.fromkeys(EDGES, Key("float32", -1)) | {
            LABEL: Key("int64", -1, is_class=True),
            LABEL_TEXT: Key("string", -1),
            IS_CROWD: Key("int64", -1),
            SOURCE_ID: Key("string"),
        }

    def index_columns(self) -> dict[str, pa.DataType]:
        return {"box_labels": pa.list_(pa.int32()), **LISTED, ORIENTATION: pa.int8()}

    def write(self, row: Row) -> dict[str, Value]:
        edges = np.array(row["boxes"], np.float32).reshape(-1, 4).T
        return {
            **dict(zip(EDGES, edges, strict=True)),
            LABEL: np.array(row["box_labels"], np.int64),
            LABEL_TEXT: row["class_names"],
            IS_CROWD: np.array(row["box_is_crowd"], np.int64),
            SOURCE_ID: row["source_id"],
        }

    def read(self, features: Features, where: str) -> dict[str, Any]:
        height, width = size_of(features)
        return {
            "boxes": _fractions(features) * np.array([width, height] * 2, np.float32),
            "box_labels": integers_of(features[LABEL]).astype(np.int32),
            "box_is_crowd": integers_of(features[IS_CROWD]) != 0,
        }

    def index_entry(self, features: Features) -> dict[str, Any]:
        return {
            "boxes": _fractions(features).ravel().tolist(),
            "box_labels": integers_of(features[LABEL]).tolist(),
            "box_is_crowd": (integers_of(features[IS_CROWD]) != 0).tolist(),
            "source_id": one_string(features, SOURCE_ID).decode(),
        }


def fitted(
    boxes: NDArray[np.float32], listed_size: ArrayLike, drawn_size: ArrayLike
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Clip a listing's boxes to the picture that they were drawn on, and tell which lie on it.

    The result is in fractions. Sizes are (width, height), for all the boxes or for each.

    >>> boxes, is_on_it = fitted(np.float32([[0, 1, 1, 1.5], [0.5, 0, 1, 1]]), (40, 20), (20, 40))
    >>> boxes[is_on_it].tolist()
    [[0.0, 0.5, 1.0, 0.75]]
    """
    factors = np.tile(np.divide(listed_size, drawn_size), 2)
    cut = np.clip(boxes * factors, 0, 1).astype(np.float32)
    return cut, np.asarray((cut[:, 2:] > cut[:, :2]).all(axis=1))


def turned(boxes: NDArray[Any], orientation: Any, *, back: bool = False) -> NDArray[Any]:
    """Apply an EXIF orientation to boxes of […, 4] fractions; with `back`, undo it.

    >>> turned(np.array([0, 0, 0.5, 0.25]), 6).tolist()
    [0.75, 0.0, 1.0, 0.5]
    """
    orientation = np.asarray(orientation)[..., None]
    if back:  # all but the two quarter turns undo themselves
        orientation = np.where(orientation == 6, 8, np.where(orientation == 8, 6, orientation))
    boxes = np.where(orientation >= 5, boxes[..., [1, 0, 3, 2]], boxes)
    across, down = np.isin(orientation, (2, 3, 6, 7)), np.isin(orientation, (3, 4, 7, 8))
    is_mirrored = np.concatenate([across, down] * 2, axis=-1)
    return np.where(is_mirrored, 1 - boxes[..., [2, 3, 0, 1]], boxes)


def _fractions(features: Features) -> NDArray[np.float32]:
    return np.stack([floats_of(features[key]) for key in EDGES], axis=1)
