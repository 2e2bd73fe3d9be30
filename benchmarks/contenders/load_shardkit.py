"""shardkit's loaders, with their default settings."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.contenders import work
from benchmarks.contenders.work import BATCH, RATIO, SCALE, SIDE
from shardkit import loaders
from shardkit.loaders import augment
from shardkit.loaders.options.declaration import LoaderOptions

_EPOCHS_TO_FILL_A_CACHE = 3  # each leaves out a few records


def batches(
    folder: str,
    *,
    adapter: str = "numpy",
    cache: str | None = None,
    native: bool = False,
    recipe: str | None = None,
) -> Iterator[Any]:
    options = LoaderOptions(
        global_batch_size=BATCH, image_size=SIDE, training=True, scale=SCALE, ratio=RATIO
    )
    options["cache"] = cache
    if recipe == "letterbox":
        options["crop"] = "letterbox"
    elif recipe == "randaugment":
        options["augment"] = [augment.RandAugment(), augment.RandomErasing(work.ERASING)]
    elif recipe == "simclr":
        options["views"] = 2
        options["augment"] = [
            augment.ColorJitter(*work.JITTER, p=work.JITTER_CHANCE),
            augment.Grayscale(work.GREY_CHANCE),
            augment.Blur(work.BLUR_SIDE, p=work.BLUR_CHANCE),
        ]
    epoch: Iterable[Any]
    if adapter == "tf":
        epoch = loaders.TFLoader(folder, "train", native=native, **options).dataset()
    elif adapter == "xla":
        epoch = loaders.XLALoader(folder, "train", **options)
    else:
        epoch = loaders.NumpyLoader(folder, "train", **options)
    for number in itertools.count(-_EPOCHS_TO_FILL_A_CACHE if cache else 0):
        for batch in epoch:
            if number >= 0:
                yield (
                    (batch["image"], batch["segmentation"]) if recipe == "masks" else batch["image"]
                )
