"""`shardkit wait`, and what `--detach` prints to lead there."""

import dataclasses
from typing import TYPE_CHECKING

import click

from shardkit.cli.flags import echo, json_option, print_json
from shardkit.cli.runner_options import billing_option

if TYPE_CHECKING:
    from shardkit.pipelines import DataflowJob


@click.command()
@click.argument("output", metavar="OUT")
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Give up after this long. The build goes on.",
)
@click.option(
    "--dataflow-endpoint",
    metavar="URL",
    help="The Dataflow API's address, if the job was sent to another than the usual one.",
)
@json_option
@billing_option
def wait(output: str, timeout: float | None, dataflow_endpoint: str | None, as_json: bool) -> None:
    """Follow a build until its dataset is published, or its Dataflow job fails."""
    from shardkit import pipelines
    from shardkit.cli import summaries

    result = pipelines.wait(
        output, timeout_seconds=timeout, progress=True, dataflow_endpoint=dataflow_endpoint
    )
    if as_json:
        print_json(dataclasses.asdict(result))
    else:
        summaries.print_result(result)


def print_detached(
    job: "DataflowJob | None", output: str, understood: object, *, as_json: bool
) -> None:
    """The result of a build that was given `--detach`."""
    from shardkit.cli import summaries

    if as_json:
        print_json(
            {
                "output": output,
                "job": job and {"id": job.id, "url": job.url},
                "understood": understood,
            }
        )
    elif job:
        echo(f"Job {job.id} will publish {output} by itself.")
        echo("", f"Next: {summaries.command('wait', output)}")
    else:
        echo(f"No shard was left to write, so no job was needed: {output} is published.")
