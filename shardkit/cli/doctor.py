"""`shardkit doctor`."""

import sys
import textwrap
from typing import TYPE_CHECKING, Any

import click

from shardkit.cli.flags import echo, json_option, print_json, version_option
from shardkit.cli.runner_options import billing_option

if TYPE_CHECKING:
    from shardkit.loaders.doctor.verdict import Diagnosis

_WIDTH = 100


@click.command(context_settings={"show_default": True})
@click.argument("output", metavar="OUT")
@click.option("--tpu", metavar="NAME", help="The slice to feed, such as v3-8 or v5e-64.")
@click.option(
    "--target-rate",
    type=float,
    metavar="N",
    help="Images per second that the model takes, over all hosts.  [default: estimated for --tpu]",
)
@click.option("--image-size", type=click.IntRange(1), default=224, metavar="N", help="In pixels.")
@click.option(
    "--batch", type=click.IntRange(1), metavar="N", help="Global.  [default: 128 a device]"
)
@click.option("--workers", type=int, metavar="N", help="As the loaders' option.")
@click.option("--price-per-hour", type=float, metavar="X", help="Of the slice, in any currency.")
@click.option(
    "--seconds", type=click.IntRange(1, 600), default=20, metavar="N", help="To measure, at most."
)
@click.option("--split", metavar="NAME", help="[default: train, or else the first]")
@version_option
@json_option
@billing_option
def doctor(
    output: str,
    tpu: str | None,
    seconds: int,
    split: str | None,
    version: int | None,
    as_json: bool,
    **wishes: Any,
) -> None:
    """Measure how fast this host loads a dataset, and say what would make it faster.

    Exits with 1 if the target of --tpu or --target-rate is missed.
    """
    from shardkit.dataset import open_dataset
    from shardkit.loaders.doctor.examination import examine
    from shardkit.loaders.doctor.findings import Workload
    from shardkit.loaders.doctor.tpus import find_tpu
    from shardkit.loaders.doctor.verdict import judge

    workload = Workload(tpu=None if tpu is None else find_tpu(tpu), **wishes)
    dataset = open_dataset(output, version=version)
    findings = examine(
        dataset,
        split or next(iter(dataset.splits)),
        workload,
        seconds=seconds,
        say=lambda line: echo(line, err=True),
    )
    diagnosis = judge(findings, workload)
    if as_json:
        print_json(diagnosis.as_json())
    else:
        _print_diagnosis(diagnosis)
    if diagnosis.verdict == "missed":
        sys.exit(1)


def _print_diagnosis(diagnosis: "Diagnosis") -> None:
    from shardkit.cli.summaries import print_table
    from shardkit.loaders.doctor.figures import rate

    rows = []
    for heading, group in diagnosis.figures.items():
        rows += [("", "", ""), (heading, "", "")]
        rows += [(f"  {figure.label}", figure.text, figure.basis) for figure in group]
    print_table(rows[1], rows[2:])
    echo()
    _paragraph("", f"Image kernel: {diagnosis.kernel}.")
    _paragraph("", f"Verdict: {diagnosis.verdict}. {diagnosis.summary}")
    for number, remedy in enumerate(diagnosis.remedies, start=1):
        predicted = rate(remedy.predicted_images_per_second)
        _paragraph(f"  {number}. ", f"{remedy.advice} Then, estimated: {predicted}.")
    for note in diagnosis.notes:
        _paragraph("Note: ", note)


def _paragraph(lead: str, text: str) -> None:
    indent = " " * len(lead)
    echo(*textwrap.wrap(lead + text, _WIDTH, subsequent_indent=indent, break_on_hyphens=False))
