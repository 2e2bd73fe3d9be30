"""`shardkit preview`."""

from typing import Any, get_args

import click

import shardkit
from shardkit import storage
from shardkit.cli.flags import POSITIVE, augment_option, billing_option, echo, flag, version_option
from shardkit.errors import UsageError
from shardkit.settings import Crop
from shardkit.support.units import plural

_MOST_PIXELS = 2**28


@click.command(context_settings={"show_default": True})
@click.argument("output", metavar="OUT")
@flag("--to FILE", "The PNG file to write.", default="preview.png")
@flag("--split NAME", "The split to show.  [default: train, or else the first]")
@flag("--batch N", "Images to show.", type=POSITIVE, default=32)
@flag("--image-size N", "Their side, in pixels.", type=POSITIVE, default=224)
@flag(
    "--crop", "How images are cropped.  [default: the loaders']", type=click.Choice(get_args(Crop))
)
@flag("--evaluation", "Crop and order as with training=False.")
@flag("--seed N", "The seed of the order and the crops.", default=0)
@augment_option
@version_option
@billing_option
def preview(
    output: str, to: str, split: str | None, batch: int, evaluation: bool, **options: Any
) -> None:
    """Save a PNG of the first training batch, as the model sees it, with boxes and masks."""
    import numpy as np

    from shardkit.loaders import NumpyLoader
    from shardkit.report.drawing import batch_sheet, label_of, overlaid

    if not to.lower().endswith(".png"):
        raise UsageError(f"--to is {to!r}; give a file name that ends in .png.")
    target = storage.normalize(to)
    dataset = shardkit.open_dataset(output, version=options["version"])
    records = dataset.splits[split or next(iter(dataset.splits))]
    rows = max(1, min(batch, len(records)))
    if rows * options["image_size"] ** 2 > _MOST_PIXELS:
        raise UsageError("The picture would be over 256 megapixels. Lower --batch or --image-size.")
    with NumpyLoader(
        dataset.uri, records.name, global_batch_size=rows, training=not evaluation, **options
    ) as loader:
        first = next(iter(loader))
    shown = [{key: values[row] for key, values in first.items()} for row in range(rows)]
    images = np.stack([overlaid(row["image"], row, dataset.classes) for row in shown])
    for row in shown if "labels" in first else ():
        row["labels"] = np.flatnonzero(row["labels"])
    storage.write(target, batch_sheet(images, [label_of(r, dataset.classes) or "" for r in shown]))
    echo(f"{target}: {plural(rows, 'image')} of {records.name}")
