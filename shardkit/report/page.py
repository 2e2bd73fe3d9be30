"""Filling in the template."""

from collections.abc import Sequence
from functools import cache

import jinja2

from shardkit import storage
from shardkit.dataset import Dataset
from shardkit.report import sections
from shardkit.report.contact_sheet import contact_sheet
from shardkit.split import Split
from shardkit.support.threads import for_each
from shardkit.support.units import format_bytes, plural

_LONGEST_TEXT = 200
_COLUMNS = ("height", "width", "image_bytes")


def render_report(dataset: Dataset) -> bytes:
    """The page, as UTF-8. It has no script, and makes no request.

    It holds no time and no location, so a dataset gives the same bytes wherever it is stored. Its
    size does not grow with the number of records, classes or shards.
    """
    filled = [split for split in dataset.splits.values() if len(split)]
    _fetch_index(filled)
    page = _template().render(
        manifest=dataset.manifest,
        has_class_lists=bool(dataset.manifest.schema().classes.class_column),
        total_bytes=sum(split.bytes for split in dataset.manifest.splits.values()),
        sheet=contact_sheet(filled[0], dataset.classes),
        main_split=filled[0].name,
        splits=sections.splits(dataset),
        tail=sections.class_tail(filled, dataset.classes),
        sizes=sections.image_sizes(filled),
        rejects=sections.rejects(dataset),
        duplicates=sections.duplicates(dataset),
    )
    return page.encode()


def _fetch_index(filled: Sequence[Split]) -> None:
    """All at once: from a bucket, one column after another would cost a build seconds."""
    wanted = [(split, column) for split in filled for column in _COLUMNS]
    wanted += [(split, "label") for split in filled if not split._schema.classes.class_column]
    wanted += [(filled[0], column) for column in ("shard", "offset", "length")]
    workers = storage.workers_for(filled[0].shard_uris[0])
    for_each(lambda pair: pair[0].array(pair[1]), wanted, workers=workers)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardkit.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        bytes=format_bytes,
        plural=plural,
        number="{:,.0f}".format,
        percent="{:.1%}".format,
        clip=_clip,
    )
    return environment.get_template("report.jinja")


def _clip(text: object) -> str:
    """A name from the data, of bounded length, with anything invisible spelt out."""
    full = str(text)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in full[:_LONGEST_TEXT])
    return shown + ("…" if len(full) > _LONGEST_TEXT else "")
