"""`shardkit verify`, `shardkit export` and `shardkit report`, which work on a finished dataset."""

import click

import shardkit
from shardkit import storage
from shardkit.cli.flags import billing_option, echo, flag, json_option, print_json, version_option
from shardkit.errors import CorruptDatasetError, StorageError, UsageError
from shardkit.format import naming
from shardkit.support.units import plural


@click.command()
@click.argument("output", metavar="OUT")
@version_option
@json_option
@billing_option
def verify(output: str, version: int | None, as_json: bool) -> None:
    """Check every CRC, count, index entry and checksum."""
    from shardkit.support.progress import Reporter
    from shardkit.verify import verify

    dataset = shardkit.open_dataset(output, version=version)
    records = dataset.manifest.accounting.records
    checked: list[int] = []
    with Reporter(True).watch(records, lambda: sum(checked)):
        damaged = verify(dataset, checked.append)
    if as_json:
        files = [damage._asdict() for damage in damaged]
        print_json({"records": records, "shards": len(checked), "damaged": files})
    elif damaged:
        echo(*(f"{damage.path}: {damage.problem}" for damage in damaged))
    else:
        echo(f"Whole: {plural(records, 'record')} in {plural(len(checked), 'shard')}.")
    if damaged:
        raise CorruptDatasetError(
            f"{dataset.uri} has {plural(len(damaged), 'damaged file')}. Run the same build command "
            "again: it rewrites only what is damaged."
        )


@click.command()
@click.argument("output", metavar="OUT")
@flag("--to FOLDER", "Where to write the files.  [default: OUT]")
@version_option
@json_option
@billing_option
def export(output: str, to: str | None, version: int | None, as_json: bool) -> None:
    """Write what TensorFlow Datasets, DALI and the tfrecord package need to read the shards."""
    from shardkit.export import export, offsets, tfds

    dataset = shardkit.open_dataset(output, version=version)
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


@click.command()
@click.argument("output", metavar="OUT")
@flag("--to FILE", "Where to write it.  [default: OUT/report.html]")
@version_option
@billing_option
def report(output: str, to: str | None, version: int | None) -> None:
    """Write one web page about a dataset: records, balance, classes, sizes and rejects."""
    from shardkit.report import render_report

    if version and not to:
        raise UsageError(f"{naming.REPORT} describes the newest version; give --to with --version.")
    if to and not to.lower().endswith((".html", ".htm")):
        raise UsageError(f"--to is {to!r}; give a file name that ends in .html.")
    dataset = shardkit.open_dataset(output, version=version)
    target = storage.normalize(to) if to else storage.join(dataset.uri, naming.REPORT)
    page = render_report(dataset)
    try:
        storage.write(target, page)
    except StorageError as error:
        raise StorageError(f"{error} --to FILE writes the report elsewhere.") from error
    echo(target)


@click.command()
@click.argument("output", metavar="OUT")
@version_option
@json_option
@billing_option
def inspect(output: str, version: int | None, as_json: bool) -> None:
    """Describe a dataset's splits and settings, from its manifest alone."""
    import msgspec

    from shardkit.cli.summaries import print_dataset, print_settings

    dataset = shardkit.open_dataset(output, version=version)
    if not as_json:
        print_dataset(dataset)
        print_settings(dataset.manifest.settings)
        return
    described = msgspec.to_builtins(dataset.manifest)
    for name, split in dataset.manifest.splits.items():
        described["splits"][name] |= {"records": split.records, "bytes": split.bytes}
    print_json(described)
