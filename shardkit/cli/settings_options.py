"""The flags that become `Settings`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_args

import click

from shardkit import storage
from shardkit.cli.flags import Flags, group
from shardkit.errors import NotFoundError, UsageError
from shardkit.settings import Crop, Encoding, Settings, settings_over
from shardkit.support.units import parse_bytes

settings_options = group(
    click.option("--short-side", type=int, metavar="N", help="Shrink to this shorter side."),
    click.option("--long-side", type=int, metavar="N", help="Shrink to this longer side."),
    click.option("--encoding", type=click.Choice(get_args(Encoding)), help="[default: jpeg]"),
    click.option("--quality", type=int, metavar="Q", help="Of new JPEGs.  [default: 90]"),
    click.option(
        "--channels",
        type=click.Choice(["1", "3"]),
        callback=lambda _, __, text: text and int(text),
        help="Grey or RGB.  [default: 3]",
    ),
    click.option("--source-bits", type=int, metavar="N", help="Of 16-bit files.  [default: found]"),
    click.option(
        "--crop-foreground/--no-crop-foreground",
        default=None,
        help="Cut away a dark background first.",
    ),
    click.option(
        "--default-crop", type=click.Choice(get_args(Crop)), help="The crop that loaders use."
    ),
    click.option("--shards", type=int, metavar="N", help="Shards in the train split."),
    click.option("--shard-size", metavar="SIZE", help="Size to aim for.  [default: 128MB]"),
    click.option("--validation", type=float, metavar="FRACTION", help="Hold out, by class."),
    click.option("--folds", type=int, metavar="K", help="Number K folds instead."),
    click.option("--group-by", metavar="COLUMN", help="Keep equal values on one side of both."),
    click.option("--keep", metavar="C,C", help="Columns to carry into the records."),
    click.option("--min-class-size", type=int, metavar="N", help="Leave out smaller classes."),
    click.option(
        "--classes", metavar="FILE", help="Labels, one per line, to number in that order."
    ),
    click.option(
        "--match-classes/--no-match-classes",
        default=None,
        help="Take 'cats' in another split for train's 'Cat'.",
    ),
    click.option(
        "--binary-masks/--no-binary-masks", default=None, help="1 wherever a mask is not black."
    ),
    click.option(
        "--upright-annotations/--no-upright-annotations",
        default=None,
        help="Masks and boxes were drawn after EXIF rotation.",
    ),
    click.option("--seed", type=int, metavar="N", help="Of the shuffle and splits.  [default: 0]"),
    click.option(
        "--max-rejects", type=float, metavar="FRACTION", help="Fail above this.  [default: 0.01]"
    ),
)


def make_settings(flags: Flags, usual: Mapping[str, Any]) -> Settings:
    """The flags that were given, over the `usual` settings."""
    given: Flags = {field.name: flags.get(field.name) for field in dataclasses.fields(Settings)}
    if flags["shard_size"] is not None:
        if flags["shards"] is not None:
            raise UsageError("--shards and --shard-size are both given; give one of them.")
        given["shard_size_bytes"] = parse_bytes(flags["shard_size"])
    if flags["keep"] is not None:
        given["keep"] = [name.strip() for name in flags["keep"].split(",") if name.strip()]
    if flags["classes"] is not None:
        given["classes"] = _read_classes(flags["classes"])
    given = {name: value for name, value in given.items() if value is not None}
    return settings_over(usual, given)


def _read_classes(location: str) -> list[str]:
    try:
        data = storage.read(storage.normalize(location))
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except NotFoundError as error:
        raise UsageError(f"--classes: {error}") from None
    except UnicodeDecodeError:
        raise UsageError(f"--classes: {location} is not UTF-8. Save it as that.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]
