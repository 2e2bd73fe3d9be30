"""Printing plans, results and datasets for a person to read."""

import dataclasses
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shardkit import storage
from shardkit.cli.flags import echo, print_json
from shardkit.dataset import Dataset, open_dataset
from shardkit.format import naming
from shardkit.support.units import format_bytes, plural
from shardkit.wording import printable

if TYPE_CHECKING:
    from shardkit.pipelines.output.publishing.result import BuildResult


def print_plan(plan: Mapping[str, Any]) -> None:
    """Print the summary of a plan, for `--dry-run`."""
    classes = plural(plan["classes"], "class")
    about = "about " if plan["estimated"] else ""
    sampled = "estimates from a sample, which has " if plan["estimated"] else ""
    echo(f"Plan for {_relative(plan['output'])}: {sampled}{classes}", "")
    rows = [
        (
            name,
            f"{about}{split['rows']:,}",
            f"{about}{split['shards']:,}",
            about + format_bytes(split["source_bytes"]),
            format_bytes(split["estimated_bytes"]),
        )
        for name, split in plan["splits"].items()
    ]
    print_table(("Split", "Images", "Shards", "Source", "Output, about"), rows)
    deleting = f", and then replace {plural(plan['files_to_delete'], 'file')}"
    echo(
        "",
        f"Rows in: {about}{plan['rows_in']:,}; rejected unread: {plan['rejects']:,}; left out: "
        f"{_by_reason(plan['left_out'])}.",
        f"It would write {about}{plural(plan['shards_to_write'], 'shard')} and reuse "
        f"{plan['shards_reused']:,}{deleting if plan['files_to_delete'] else ''}.",
        *plan["runner"],
    )


def print_result(result: "BuildResult", *, as_json: bool) -> None:
    """Print the dataset that a build has made, its speed, and the next command to run."""
    if as_json:
        print_json(dataclasses.asdict(result))
        return
    print_dataset(open_dataset(result.output, version=result.version))
    if result.rows_converted and result.seconds:
        echo(
            f"Speed: {plural(result.rows_converted, 'image')} in {result.seconds:,.1f} s, "
            f"{result.rows_converted / result.seconds:,.0f} per second"
        )
    elif result.shards_written == 0:
        echo("Every shard was whole already.")
    echo("", f"Next: {command('doctor', result.output)}")


def print_dataset(dataset: Dataset) -> None:
    """Print a dataset's size, balance, rejects and duplicates."""
    manifest, accounting = dataset.manifest, dataset.manifest.accounting
    version = f", version {dataset.version}" if dataset.version > 1 else ""
    echo(
        f"{_relative(dataset.uri)}{version}: {plural(accounting.records, 'record')}, "
        f"{plural(manifest.class_count, 'class')}, {manifest.encoding} with "
        f"{plural(manifest.channels, 'channel')}",
        "",
    )
    print_table(
        ("Split", "Records", "Shards", "Size", "Record spread", "Class spread", "Bytes off mean"),
        (
            (
                name,
                f"{split.records:,}",
                f"{len(split.shards):,}",
                format_bytes(split.bytes),
                str(max(balance.record_spread for balance in split.balance)),
                str(max(balance.class_spread for balance in split.balance)),
                f"{max(balance.bytes_deviation for balance in split.balance):.1%}",
            )
            for name, split in manifest.splits.items()
        ),
    )
    listed = f", listed in {_relative(storage.join(dataset.uri, naming.REJECTS))}"
    echo("", f"Rejects: {_by_reason(accounting.rejects)}{listed if accounting.rejects else ''}")
    if accounting.left_out:
        echo(f"Left out: {_by_reason(accounting.left_out)}")
    if (duplicates := manifest.duplicates).groups:
        echo(
            f"Duplicates: {plural(duplicates.groups, 'group')} ({duplicates.conflicting_labels:,} "
            f"with conflicting labels, {duplicates.leaking_between_splits:,} across splits), "
            f"listed in {_relative(storage.join(dataset.uri, naming.DUPLICATES))}"
        )
    if manifest.fields:
        echo(f"Fields: {', '.join(name.replace('_', '-') for name in manifest.fields)}")
    if manifest.columns:
        echo(f"Columns: {', '.join(f'{n} ({kind})' for n, kind in manifest.columns.items())}")


def print_settings(settings: Mapping[str, object]) -> None:
    """Print the settings that a dataset was built with, leaving out those that have no value."""
    echo("", "Settings:")
    for name, value in settings.items():
        if value is not None and value != []:
            # A manifest records only whether a class list was given.
            label = "classes given" if name == "classes" else name.replace("_", "-")
            echo(f"  {label}: {_setting(value)}")


def _setting(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(_setting, value))
    return str(value) or "''"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table, right-aligned but for its first column. Cells are never markup."""
    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(title, justify="right" if number else "left")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def command(name: str, uri: str) -> str:
    """A command on a dataset, as it can be pasted into this shell."""
    script = os.path.join(os.path.dirname(sys.executable), "shardkit")
    program = (
        "shardkit" if shutil.which("shardkit") or not os.path.exists(script) else _relative(script)
    )
    return shlex.join([program, name, _relative(uri)])


def _relative(uri: str) -> str:
    """A path relative to the working folder, unless it would then look like a flag."""
    relative = uri.removeprefix(os.getcwd() + os.sep)
    return uri if relative.startswith("-") else relative


def _by_reason(counts: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
    return f"{sum(counts.values()):,} ({reasons})" if counts else "none"
