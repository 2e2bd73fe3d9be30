"""Whole images through the kernel, each into an array of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit.kernel.binding import (
    CROP,
    ENTRY_POINT_BYTES,
    IMAGE,
    Drawing,
    Filter,
    ImageKind,
    Rows,
    Status,
    address_of,
    read_header,
)

Pixels = NDArray[np.uint8]  # [height, width, channels]
Size = tuple[int, int]  # height, width


class Request(NamedTuple):
    """An image of `size`, to be decoded at 1/`shrink` of that and then resized to `new_size`."""

    data: bytes | Pixels
    size: Size
    new_size: Size
    shrink: int = 1


def decode_jpegs(requests: Sequence[Request], channels: int, filter: Filter) -> list[Pixels | None]:
    """None for each file that is not a plainly sound baseline JPEG."""
    return _draw(requests, ImageKind.JPEG, channels, filter)


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Resample with a Lanczos filter."""
    return resize_shrunk(pixels, (pixels.shape[0], pixels.shape[1]), size, 1)


def resize_shrunk(pixels: Pixels, size: Size, new_size: Size, shrink: int) -> Pixels:
    """The same for the pixels of an image of `size` that was decoded at 1/`shrink` of that."""
    if size == new_size:
        return pixels
    request = Request(np.ascontiguousarray(pixels, np.uint8), size, new_size, shrink)
    (resized,) = _draw([request], ImageKind.PIXELS, pixels.shape[2], Filter.LANCZOS)
    if resized is None:
        raise ValueError(f"Pixels of shape {pixels.shape} cannot be resized to {new_size}.")
    return resized


def find_entry_points(jpegs: Sequence[bytes]) -> list[bytes]:
    """Those of each sound baseline JPEG that has no restart markers."""
    requests, tables = [], []
    for data in jpegs:
        if (header := read_header(data)) is None or not header.mcu_height:
            raise ValueError("This is not a JPEG that the kernel can decode.")
        requests.append(Request(data, (header.height, header.width), (1, 1), 8))
        rows = -(-header.height // (header.mcu_height if header.components == 3 else 8))
        tables.append(np.zeros(rows * ENTRY_POINT_BYTES, np.uint8))
    if not requests:
        return []
    images, crops, _outputs = _rows(requests, ImageKind.JPEG, 3)
    images["entry_points"] = [address_of(table) for table in tables]
    crops["height"] = crops["width"] = 1  # no pixels are wanted
    if Drawing(images, crops, channels=3, strict=True).render().failed:
        raise ValueError("This is not a JPEG that the kernel can decode.")
    return [table.tobytes() for table in tables]


def _draw(
    requests: Sequence[Request], encoding: ImageKind, channels: int, filter: Filter
) -> list[Pixels | None]:
    if not requests:
        return []
    images, crops, outputs = _rows(requests, encoding, channels)
    Drawing(images, crops, channels=channels, filter=filter, strict=True).render()
    drawn = (images["status"] == Status.OK).tolist()
    return [output if is_drawn else None for output, is_drawn in zip(outputs, drawn, strict=True)]


def _rows(
    requests: Sequence[Request], encoding: ImageKind, channels: int
) -> tuple[Rows, Rows, list[Pixels]]:
    outputs = [np.empty((*request.new_size, channels), np.uint8) for request in requests]
    images, crops = np.zeros(len(requests), IMAGE), np.zeros(len(requests), CROP)
    data, sizes, new_sizes, shrinks = zip(*requests, strict=True)
    images["data"] = [address_of(one) for one in data]
    images["image_bytes"] = [memoryview(one).nbytes for one in data]
    images["encoding"], images["shrink"] = encoding, shrinks
    for axis, side in enumerate(("height", "width")):
        images[side] = crops[side] = [size[axis] for size in sizes]
        crops[f"target_{side}"] = crops[f"output_{side}"] = [size[axis] for size in new_sizes]
    crops["output"] = [address_of(output) for output in outputs]
    return images, crops, outputs
