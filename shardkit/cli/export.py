"""`shardkit export`."""

import click

from shardkit import storage
from shardkit.cli.flags import echo, json_option, print_json, version_option
from shardkit.cli.runner_options import billing_option


@click.command()
@click.argument("output", metavar="OUT")
@click.option("--to", metavar="FOLDER", help="Where to write the files.  [default: OUT]")
@version_option
@json_option
@billing_option
def export(output: str, to: str | None, version: int | None, as_json: bool) -> None:
    """Write what TensorFlow Datasets, DALI and the tfrecord package need to read the shards."""
    from shardkit.dataset import open_dataset
    from shardkit.export import export, offsets, tfds

    dataset = open_dataset(output, version=version)
    result = export(dataset, to=to)
    if not tfds.can_name(dataset.classes):
        echo(
            "A class name is blank, spans lines or has spaces at its ends, so TFDS gets class "
            "numbers only. Each record has its name in image/class/text.",
            err=True,
        )
    if as_json:
        print_json(result._asdict())
        return
    indexes = storage.join(result.folder, offsets.FOLDER)
    echo(
        f"TensorFlow Datasets: tfds.builder_from_directory({result.folder!r})",
        f"  with split={' or '.join(map(repr, result.tfds_splits.values()))}",
        f"DALI and tfrecord: NAME.tfrecord has {indexes}/NAME.idx",
    )
