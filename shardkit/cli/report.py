"""`shardkit report`."""

import click

from shardkit import storage
from shardkit.cli.flags import echo, version_option
from shardkit.cli.runner_options import billing_option
from shardkit.errors import StorageError, UsageError
from shardkit.format import layout


@click.command()
@click.argument("output", metavar="OUT")
@click.option("--to", metavar="FILE", help="Where to write it.  [default: OUT/report.html]")
@version_option
@billing_option
def report(output: str, to: str | None, version: int | None) -> None:
    """Write one web page about a dataset: records, balance, classes, sizes and rejects."""
    from shardkit.dataset import open_dataset
    from shardkit.report import render_report

    if version and not to:
        raise UsageError(f"{layout.REPORT} describes the newest version; give --to with --version.")
    if to and not to.lower().endswith((".html", ".htm")):
        raise UsageError(f"--to is {to!r}; give a file name that ends in .html.")
    dataset = open_dataset(output, version=version)
    target = storage.normalize(to) if to else storage.join(dataset.uri, layout.REPORT)
    page = render_report(dataset)
    try:
        storage.write(target, page)
    except StorageError as error:
        raise StorageError(f"{error} --to FILE writes the report elsewhere.") from error
    echo(target)
