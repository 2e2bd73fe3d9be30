"""A sample in COCO's layout, with gaps in its category ids, crowds, and pictures with no box."""

import json
from pathlib import Path
from typing import Any

from .shapes import SHAPES, draw_pictures

_CATEGORY_IDS = (1, 2, 5, 13, 90)
_BOXES_PER_CROWD = 50


def draw(folder: Path) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for id, picture in enumerate(draw_pictures(folder), start=1):
        width, height = picture.objects.size
        images.append(
            {"id": id, "file_name": f"{picture.name}.jpg", "width": width, "height": height}
        )
        for kind, (left, top, right, bottom) in picture.seen():
            number = len(annotations) + 1
            annotations.append(
                {
                    "id": number,
                    "image_id": id,
                    "category_id": _CATEGORY_IDS[kind],
                    "bbox": [left, top, right - left, bottom - top],
                    "area": (right - left) * (bottom - top),
                    "iscrowd": int(number % _BOXES_PER_CROWD == 0),
                }
            )
    categories = [{"id": id, "name": name} for id, name in zip(_CATEGORY_IDS, SHAPES, strict=True)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))
