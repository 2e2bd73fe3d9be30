"""Declaring flags, the flags that several commands share, and printing."""

import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from shardkit.storage.gcs.settings import BILLING_PROJECT
from shardkit.wording import printable

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]
Flags = dict[str, Any]

POSITIVE = click.IntRange(1)
_TYPES = {"N": int, "K": int, "Q": int, "FRACTION": float}  # by metavar


def flag(usage: str, help: str, *names: str, **options: Any) -> Decorator:
    """A `click.option`, given as `--help` shows it: "--seed N", "--append" or "--a/--no-a".

    A flag with no metavar and no `type` is a switch. A pair of switches is None unless given.
    """
    name, _, metavar = usage.partition(" ")
    if metavar:
        options = {"metavar": metavar, "type": _TYPES.get(metavar)} | options
    elif "type" not in options:
        options = {"is_flag": True, "default": None if "/" in name else False} | options
    return click.option(name, *names, help=help, **options)


def group(*options: Decorator) -> Callable[[Command], Command]:
    """One decorator that adds these options, in this order."""

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def echo(*lines: str, err: bool = False) -> None:
    """Print lines, with any control characters in their names and labels escaped."""
    click.echo("\n".join(map(printable, lines)), err=err)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def _parse_augmentations(_: object, __: object, texts: tuple[str, ...]) -> tuple[object, ...]:
    if not texts:
        return ()
    from shardkit.loaders.augment import parse

    return tuple(augmentation for text in texts for augmentation in parse(text))


def _set_billing_project(_: object, __: object, project: str | None) -> None:
    if project:
        os.environ[BILLING_PROJECT] = project  # where child processes find it too


json_option = flag("--json", "Print the result as JSON.", "as_json")
version_option = flag(
    "--version N",
    "Use this version of a dataset that has been appended to.  [default: the newest]",
    type=POSITIVE,
)
augment_option = flag(
    "--augment TEXT",
    "Augmentation to apply, such as 'RandAugment, RandomErasing(p=0.25)'.",
    multiple=True,
    callback=_parse_augmentations,
)
billing_option = flag(
    "--billing-project ID",
    f"Pays for requests to requester-pays buckets.  [default: ${BILLING_PROJECT}]",
    expose_value=False,
    callback=_set_billing_project,
)
