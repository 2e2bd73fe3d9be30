"""Groups of flags that several commands share."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import click

from shardkit.wording import printable

Command = TypeVar("Command", bound=Callable[..., Any])
Flags = dict[str, Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
version_option = click.option(
    "--version",
    type=click.IntRange(1),
    metavar="N",
    help="Use this version of a dataset that has been appended to.  [default: the newest]",
)


def group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that adds these options, in this order."""

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def echo(*lines: str, err: bool = False) -> None:
    """Print lines, whatever control characters the names and labels in them hold."""
    click.echo("\n".join(map(printable, lines)), err=err)


def print_json(value: object) -> None:
    """The result of a command that was given `--json`."""
    click.echo(json.dumps(value, indent=2))


def _augmentation(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> tuple[object, ...]:
    if not texts:
        return ()
    from shardkit.loaders.augment import parse

    return tuple(one for text in texts for one in parse(text))


augment_option = click.option(
    "--augment",
    multiple=True,
    callback=_augmentation,
    metavar="TEXT",
    help="Augmentation to apply, such as 'RandAugment, RandomErasing(p=0.25)'.",
)
