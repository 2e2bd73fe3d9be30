"""The options that every loader takes."""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from shardkit.errors import UsageError
from shardkit.images.stored import Pixels
from shardkit.settings import Crop
from shardkit.support.newer_typing import Required, Self, TypedDict
from shardkit.support.units import parse_bytes

Transform = Callable[[Pixels, np.random.Generator], Pixels]

MEMORY = "memory"  # the `cache` that is not a folder


class LoaderOptions(TypedDict, total=False):
    """The keywords that every loader takes. The first three are required.

    Attributes:
        global_batch_size: Rows in a step, over all replicas together.
        image_size: Of the images in a batch: a side, or (height, width).
        training: Shuffle and augment; or else give every record once, in order.
        seed: Of the order, the crops and the generators that `transform` is given.
        start_step: Begin training at this step, counted from the start of the run.
        start_epoch: Begin training at the start of this epoch instead.
        version: Of the dataset. Default: the newest, or the one that a loaded state names.
        crop: "random", "center", "letterbox" or "stretch". Default: the dataset's own, or else
            "random" for training and "center" for evaluation.
        scale: The least and most of an image's area that a random crop covers.
        ratio: The least and most width over height of a random crop, relative to `image_size`.
        center_fraction: The side of a centre crop, relative to the largest that would fit.
        flip: Mirror half of the images. Default: in training.
        transform: Takes a cropped image and a `numpy.random.Generator`, and returns an image of
            the same shape and type. It is called from several threads at once.
        columns: Kept numeric columns to add to each batch, under their own names.
        missing_int: Stands for a missing value in an integer column. In a float one, NaN does.
        folds: Use only the records of these folds.
        class_power: Draw a class in proportion to its size to this power: 1 is natural, 0 uniform.
        class_weights: A multiplier on each record's chance, by class number: a value for every
            class, or a mapping in which the others have 1.
        cache: A local folder in which to keep what is read, or "memory" to keep decoded images.
        cache_size: The cache's cap, such as "50GB". Default: a share of what is free.
        workers: Decoding threads. Default: this replica's share of the CPUs.
        processes: Divide the rows and the workers between this many processes. 0: use this one.
    """

    global_batch_size: Required[int]
    image_size: Required[int | tuple[int, int]]
    training: Required[bool]
    seed: int
    start_step: int
    start_epoch: int
    version: int | None
    crop: Crop | None
    scale: tuple[float, float]
    ratio: tuple[float, float]
    center_fraction: float
    flip: bool | None
    transform: Transform | None
    columns: Sequence[str]
    missing_int: int
    folds: Sequence[int] | None
    class_power: float
    class_weights: Sequence[float] | NDArray[Any] | Mapping[int, float] | None
    cache: str | os.PathLike[str] | None
    cache_size: int | str | None
    workers: int | None
    processes: int


@dataclass(frozen=True, kw_only=True)
class Options:
    """`LoaderOptions`, checked, with each value in one plain form."""

    global_batch_size: int
    image_size: tuple[int, int]
    training: bool
    seed: int = 0
    start_step: int = 0
    start_epoch: int = 0
    version: int | None = None
    crop: Crop | None = None
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    center_fraction: float = 0.875
    flip: bool | None = None
    transform: Transform | None = None
    columns: tuple[str, ...] = ()
    missing_int: int = -1
    folds: tuple[int, ...] | None = None
    class_power: float = 1.0
    class_weights: tuple[float, ...] | dict[int, float] | None = None
    cache: str | None = None
    cache_size: int | None = None
    workers: int | None = None
    processes: int = 0

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From a loader's keywords, with a plain error for one that is misspelt or missing."""
        fields = {field.name: field.default for field in dataclasses.fields(cls)}
        for name in keywords:
            if name not in fields:
                close = [field for field in fields if field.endswith(name)]
                close += difflib.get_close_matches(name, fields, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"They take {', '.join(fields)}."
                raise UsageError(f"Loaders have no option {name}. {hint}")
        required = [name for name, default in fields.items() if default is dataclasses.MISSING]
        if missing := [name for name in required if name not in keywords]:
            raise UsageError(f"{missing[0]} is missing; every loader needs {', '.join(required)}.")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _CHECKS[field.name](field.name, value))
        if self.start_step and self.start_epoch:
            raise UsageError("start_step and start_epoch are both set; give one of them.")
        if self.cache_size is not None and self.cache is None:
            raise UsageError(f'cache_size needs a cache: give cache="{MEMORY}" or a folder too.')
        if self.balanced and not self.training:
            raise UsageError(
                "class_power and class_weights repeat records, and evaluation scores each once. "
                "Leave them out when training=False."
            )

    @property
    def balanced(self) -> bool:
        """Whether records are drawn by class."""
        return self.class_power != 1 or self.class_weights is not None


def require_int(name: str, value: object, low: int = 0, high: int = 2**63 - 1) -> int:
    """`value` as an int. NumPy's integers pass; True and 3.0 do not."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise UsageError(f"{name} is {value!r}; it must be a whole number.")
    if not low <= value <= high:
        bound = f"at least {low:,}" if value < low else f"at most {high:,}"
        raise UsageError(f"{name} is {value}; it must be {bound}.")
    return int(value)


def _real(name: str, value: object, high: float = math.inf, *, zero: bool = False) -> float:
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (math.isfinite(number) and 0 <= number <= high and (zero or number > 0)):
        limits = ("at least 0" if zero else "above 0") + f" and at most {high}" * (high < math.inf)
        raise UsageError(f"{name} is {value!r}; it must be a number, {limits}.")
    return number


def _items(name: str, value: object, example: str, count: int | None = None) -> tuple[Any, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        items = tuple(value)
        if count in (None, len(items)):
            return items
    raise UsageError(f"{name} is {value!r}; write it like {example}.")


def _image_size(name: str, value: object) -> tuple[int, ...]:
    sides = (value, value) if isinstance(value, numbers.Real) else value
    return tuple(require_int(name, side, 1, 2**15) for side in _items(name, sides, "(224, 320)", 2))


def _interval(name: str, value: object, most: float = math.inf) -> tuple[float, float]:
    low, high = (_real(name, end, most) for end in _items(name, value, "(0.5, 1.0)", 2))
    if low > high:
        raise UsageError(f"{name} is {value!r}; give the smaller number first.")
    return low, high


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise UsageError(f"{name} is {value!r}; it must be True or False.")
    return bool(value)


def _crop(name: str, value: object) -> object:
    if value not in get_args(Crop):
        raise UsageError(f"{name} is {value!r}; choose one of {', '.join(get_args(Crop))}.")
    return value


def _function(name: str, value: object) -> object:
    if not callable(value):
        raise UsageError(f"{name} is {value!r}; give a function of (image, generator).")
    return value


def _columns(name: str, value: object) -> tuple[str, ...]:
    return () if value is None else tuple(dict.fromkeys(map(str, _items(name, value, '["age"]'))))


def _folds(name: str, value: object) -> tuple[int, ...]:
    if not (folds := {require_int("A fold", fold) for fold in _items(name, value, "[0, 1]")}):
        raise UsageError(f"{name} is empty; name a fold, or leave it out to use every record.")
    return tuple(sorted(folds))


def _weights(name: str, value: object) -> tuple[float, ...] | dict[int, float]:
    def weight(given: object) -> float:
        return _real(f"A value of {name}", given, zero=True)

    if isinstance(value, Mapping):
        return {require_int(f"A key of {name}", key): weight(given) for key, given in value.items()}
    return tuple(map(weight, _items(name, value, "[1, 10] or {1: 10}")))


def _cache(name: str, value: object) -> str:
    if isinstance(value, str) and value == MEMORY:
        return value
    if not isinstance(value, str | os.PathLike) or not value or "://" in os.fspath(value):
        raise UsageError(f'{name} is {value!r}; give a local folder, or "{MEMORY}".')
    return os.path.abspath(os.path.expanduser(value))


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "global_batch_size": lambda name, value: require_int(name, value, 1, 2**24),
    "image_size": _image_size,
    "training": _flag,
    "seed": require_int,
    "start_step": require_int,
    "start_epoch": require_int,
    "version": lambda name, value: require_int(name, value, 1),
    "crop": _crop,
    "scale": lambda name, value: _interval(name, value, 1),
    "ratio": _interval,
    "center_fraction": lambda name, value: _real(name, value, 1),
    "flip": _flag,
    "transform": _function,
    "columns": _columns,
    "missing_int": lambda name, value: require_int(name, value, -(2**31), 2**31 - 1),
    "folds": _folds,
    "class_power": lambda name, value: _real(name, value, 1, zero=True),
    "class_weights": _weights,
    "cache": _cache,
    "cache_size": lambda name, value: require_int(name, parse_bytes(value), 1),
    "workers": lambda name, value: require_int(name, value, 1, 1024),
    "processes": lambda name, value: require_int(name, value, 0, 256),
}
