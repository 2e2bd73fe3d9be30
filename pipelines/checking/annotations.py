"""What a sample of the masks says of their values."""

import contextlib

import numpy as np

from shardkit.format.fields.segmentation import OUTSIDE, Segmentation
from shardkit.images.faults import BadImage
from shardkit.images.masks import decode_mask
from shardkit.settings import Settings
from shardkit.wording import option

from ..planning.rows import Rows
from ..sources.base import Source
from .sampling import contents, spaced

_LOOKED_AT = 16
_MANY_VALUES = 100  # in one mask


def mask_warnings(source: Source, rows: Rows, settings: Settings) -> list[str]:
    """Of masks that are black and white, since training leaves 255 out."""
    if Segmentation.name not in rows.fields or settings.binary_masks:
        return []
    table = spaced(rows.table.filter(rows.table["mask_location"].is_valid()), _LOOKED_AT)
    for name in ("location", "size", "handle"):
        table = table.set_column(table.column_names.index(name), name, table[f"mask_{name}"])
    found: dict[str, set[int]] = {}
    for row, data in contents(source, table):
        with contextlib.suppress(BadImage):  # it will be a reject
            found[row["location"]] = set(np.unique(decode_mask(data, is_binary=False)).tolist())
    white = [location for location, values in found.items() if OUTSIDE in values]
    is_binary = all(values <= {0, OUTSIDE} for values in found.values())
    if not (white and (is_binary or len(found[white[0]]) > _MANY_VALUES)):
        return []
    return [
        f"Masks such as {white[0]} are black and white, and 255 means a pixel with no class. To "
        f"store white as 1, give {option('binary_masks', True)}."
    ]
