"""Which part of an image goes where in its row of the batch. Pure, and for many images at once."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardkit.settings import Crop
from shardkit.support import hashing

from ..options import Options
from ..order.schedule import Integers

_TRIES = 10  # at a random crop that fits, as in Inception's and torchvision's


class Boxes(NamedTuple):
    """A rectangle of pixels for each image."""

    top: Integers
    left: Integers
    height: Integers
    width: Integers

    def edges(self, shrink: Integers | int = 1) -> list[Integers]:
        """Top, left, and just beyond the bottom and right, in images shrunk by this factor."""
        edges = self.top, self.left, self.top + self.height, self.left + self.width
        return [np.floor_divide(edge + shrink // 2, shrink) for edge in edges]


class Placement(NamedTuple):
    """`source` of each stored image is resized to `target` of its row, and mirrored if `flip`."""

    source: Boxes
    target: Boxes
    flip: NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Cropping:
    """The crop options with their defaults settled. `LoaderOptions` describes them."""

    kind: Crop
    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    center_fraction: float
    flip: bool
    seed: int

    @classmethod
    def of(cls, options: Options, dataset_default: Crop | None) -> Self:
        usual: Crop = "random" if options.training else "center"
        default = usual if dataset_default in (None, "random") else dataset_default
        return cls(
            kind=options.crop or default or usual,
            size=options.image_size,
            scale=options.scale,
            ratio=options.ratio,
            center_fraction=options.center_fraction,
            flip=options.training if options.flip is None else options.flip,
            seed=options.seed,
        )

    def place(
        self, height: NDArray[Any], width: NDArray[Any], *, epoch: int, positions: Integers
    ) -> Placement:
        """The crops of images of these sizes, at these positions of an epoch."""
        height, width = height.astype(np.int64), width.astype(np.int64)
        rows, columns = (np.full_like(height, side) for side in self.size)
        source = _centered(height, width, height, width)
        target = _centered(rows, columns, rows, columns)
        if self.kind == "random":
            source = self._random(height, width, epoch, positions)
        elif self.kind == "center":
            zoom = np.minimum(height / rows, width / columns) * self.center_fraction
            source = _centered(rows * zoom, columns * zoom, height, width)
        elif self.kind == "letterbox":
            zoom = np.minimum(rows / height, columns / width)
            target = _centered(height * zoom, width * zoom, rows, columns)
        return Placement(
            source, target, self.flip & (self._uniform("flip", epoch, positions) < 0.5)
        )

    def _random(self, height: Integers, width: Integers, epoch: int, positions: Integers) -> Boxes:
        tries = positions * _TRIES + np.arange(_TRIES)[:, None]
        least, most = self.scale
        area = height * width * (least + (most - least) * self._uniform("area", epoch, tries))
        narrowest, widest = (ratio * self.size[1] / self.size[0] for ratio in self.ratio)
        aspect = narrowest * (widest / narrowest) ** self._uniform("aspect", epoch, tries)
        tall, wide = _pixels(np.sqrt(area / aspect)), _pixels(np.sqrt(area * aspect))
        fits = (tall <= height) & (wide <= width)
        first = fits.argmax(axis=0), np.arange(len(positions))
        # Where no try fits, as in a panorama: the largest box of the nearest allowed shape.
        nearest = np.clip(width / height, narrowest, widest)
        tall = np.where(fits[first], tall[first], np.minimum(height, _pixels(width / nearest)))
        wide = np.where(fits[first], wide[first], np.minimum(width, _pixels(height * nearest)))
        top = self._uniform("top", epoch, positions) * (height - tall + 1)
        left = self._uniform("left", epoch, positions) * (width - wide + 1)
        return Boxes(top.astype(np.int64), left.astype(np.int64), tall, wide)

    def _uniform(self, use: str, epoch: int, counters: Integers) -> NDArray[np.float64]:
        bits = hashing.mix(hashing.stream(self.seed, use, epoch), counters)
        return (bits >> 32).astype(np.float64) / 2**32


def _centered(tall: NDArray[Any], wide: NDArray[Any], height: Integers, width: Integers) -> Boxes:
    tall, wide = _pixels(tall), _pixels(wide)
    return Boxes((height - tall) // 2, (width - wide) // 2, tall, wide)


def _pixels(length: NDArray[Any]) -> Integers:
    pixels: Integers = np.maximum(1, np.rint(length)).astype(np.int64)
    return pixels
