"""`shardkit verify`."""

import click

from shardkit.cli.flags import echo, json_option, print_json, version_option
from shardkit.cli.runner_options import billing_option
from shardkit.errors import CorruptDatasetError
from shardkit.support.units import plural


@click.command()
@click.argument("output", metavar="OUT")
@version_option
@json_option
@billing_option
def verify(output: str, version: int | None, as_json: bool) -> None:
    """Check every CRC, count, index entry and checksum."""
    from shardkit.dataset import open_dataset
    from shardkit.support.progress import Reporter
    from shardkit.verify import verify

    dataset = open_dataset(output, version=version)
    records = dataset.manifest.accounting.records
    checked: list[int] = []
    with Reporter(True).watch(records, lambda: sum(checked)):
        damaged = verify(dataset, checked.append)
    if as_json:
        files = [damage._asdict() for damage in damaged]
        print_json({"records": records, "shards": len(checked), "damaged": files})
    else:
        for damage in damaged:
            echo(f"{damage.path}: {damage.problem}")
        if not damaged:
            echo(f"Whole: {plural(records, 'record')} in {plural(len(checked), 'shard')}.")
    if damaged:
        raise CorruptDatasetError(
            f"{dataset.uri} has {plural(len(damaged), 'damaged file')}. Run the same build command "
            "again: it rewrites only what is damaged."
        )
