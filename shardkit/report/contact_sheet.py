"""A few real records, small enough to go inside the page."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardkit.images.encode import encode
from shardkit.images.geometry import resize_nearest, target_size
from shardkit.kernel.whole_images import resize
from shardkit.report.overlays import label_of, overlaid
from shardkit.split import Split
from shardkit.support.arrays import evenly_spaced
from shardkit.support.threads import map_in_order

THUMBNAILS = 24
_SIDE = 200
_QUALITY = 80
_PIXELS_IN_ALL = 300_000_000  # so that huge images make a shorter sheet, and not a slow build
_PIXELS_AT_ONCE = 50_000_000


class Thumbnail(NamedTuple):
    """`label` is None if the record has none. `height` and `width` are the stored image's."""

    data_uri: str
    id: str
    label: str | None
    height: int
    width: int


def contact_sheet(split: Split, classes: Sequence[str]) -> list[Thumbnail]:
    """Records of classes from the largest to the smallest, so that a rare class is seen too."""
    positions = _choose(split)
    pixels = split.array("height")[positions].astype(np.int64) * split.array("width")[positions]
    affordable = max(1, int(np.count_nonzero(np.cumsum(pixels) <= _PIXELS_IN_ALL)))

    def thumbnail(slot: int) -> Thumbnail:
        record = split[positions[slot]]
        height, width, _ = record.image.shape
        small = resize(record.image, target_size(height, width, short_side=None, long_side=_SIDE))
        fields = dict(vars(record))
        if record.segmentation is not None:
            fields["segmentation"] = resize_nearest(record.segmentation, small.shape[:2])
        if record.boxes is not None:
            fields["boxes"] = record.boxes * ([small.shape[1] / width, small.shape[0] / height] * 2)
        data = base64.b64encode(encode(overlaid(small, fields, classes), "jpeg", _QUALITY)).decode()
        label = label_of(fields, classes)
        return Thumbnail(f"data:image/jpeg;base64,{data}", record.id, label, height, width)

    return list(
        map_in_order(
            thumbnail,
            range(affordable),
            workers=THUMBNAILS,
            weigh=lambda slot: int(pixels[slot]),
            budget=_PIXELS_AT_ONCE,
        )
    )


def _choose(split: Split) -> list[int]:
    """Classes take turns. A class's first records are a fair sample, since shards are shuffled."""
    counts = np.roll(np.bincount(split._strata + 1, minlength=len(split.class_counts) + 1), -1)
    labels = np.append(np.arange(len(counts) - 1), -1)
    ranked = labels[np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]]
    chosen = ranked[evenly_spaced(len(ranked), THUMBNAILS)]
    turns = sorted(
        (turn, rank, position)
        for rank, label in enumerate(chosen.tolist())
        for turn, position in enumerate(
            np.flatnonzero(split._strata == label)[:THUMBNAILS].tolist()
        )
    )
    return [position for *_, position in turns[:THUMBNAILS]]
