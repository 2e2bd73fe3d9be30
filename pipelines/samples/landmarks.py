"""A sample in the Kaggle Landmarks layout: long-tailed, with a few odd and broken files."""

import io
import random
from collections.abc import Callable
from pathlib import Path

from PIL import ExifTags, Image

from shardkit.support.cpus import usable_cpus
from shardkit.support.threads import for_each

from .scenes import CLASSES, draw_scene

_LARGEST_CLASS = 520
_TEST_IMAGES = 100


def _saved(image: Image.Image, kind: str = "JPEG", **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def _sideways(image: Image.Image) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return _saved(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


# What a scraped dataset has under the name .jpg. The last four are rejects.
_ODDITIES: tuple[Callable[[Image.Image], bytes | None], ...] = (
    _sideways,
    lambda image: _saved(image, progressive=True),
    lambda image: _saved(image.convert("L")),
    lambda image: _saved(image.convert("CMYK")),
    lambda image: _saved(image.convert("RGBA"), "PNG"),
    lambda image: _saved(image, "WEBP"),
    lambda image: _saved(image)[:2000],
    lambda _: b"<html>404 Not Found</html>",
    lambda _: b"",
    lambda _: None,
)


def draw(folder: Path) -> None:
    """Write the sample. It is the same every time."""
    rng = random.Random(0)
    labels = rng.sample(range(203_093), CLASSES)
    train = [n for n in range(CLASSES) for _ in range(_class_size(n))]
    landmarks = train + [rng.randrange(CLASSES) for _ in range(_TEST_IMAGES)]
    ids = [f"{rng.getrandbits(64):016x}" for _ in landmarks]
    ids[-_TEST_IMAGES - 2 : -_TEST_IMAGES] = ["0012345678901234", "1234e56789012345"]  # not numbers

    def write(number: int) -> None:
        image = draw_scene(landmarks[number], random.Random(number))
        data = _ODDITIES[number](image) if number < len(_ODDITIES) else _saved(image, quality=88)
        if data is not None:
            split = "train" if number < len(train) else "test"
            path = folder.joinpath(split, *ids[number][:3], f"{ids[number]}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

    for_each(write, range(len(ids)), workers=usable_cpus())
    rows = sorted((labels[landmark], name) for landmark, name in zip(train, ids, strict=False))
    lines = "".join(f"{name},{label}\n" for label, name in rows)
    (folder / "train.csv").write_text(f"id,landmark_id\n{lines}")


def _class_size(rank: int) -> int:
    return max(2, round(_LARGEST_CLASS / (rank + 1) - rank * 0.3))
