"""`python -m benchmarks`, which is what `make bench` runs."""

import sys
import time
from pathlib import Path

import click

from benchmarks import chart, report, results
from benchmarks.cache import CACHE, REPOSITORY
from benchmarks.mixed import MissingPhotographs
from benchmarks.race import Plan
from benchmarks.results import Result
from benchmarks.suites import SUITES
from shardkit.errors import ShardkitError

_PAGE = REPOSITORY / "docs/benchmarks.md"
_COUNT = click.IntRange(min=1)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option(
    "--photos",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Use the JPEGs in this folder instead of collages.",
)
@click.option("--repeats", type=_COUNT, default=Plan.repeats, help="Runs of each contender.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0.1),
    default=Plan.seconds,
    help="A loader's window, after a warm-up of half as long.",
)
@click.option(
    "--load-photos", type=_COUNT, default=Plan.load_photos, help="Photos in a loader's dataset."
)
@click.option(
    "--build-photos", type=_COUNT, show_default="20,000, or 10,000 mixed", help="Photos in a build."
)
@click.option(
    "--only",
    multiple=True,
    metavar="WORD",
    help="Run the contenders with this in their name, and save nothing. Repeatable.",
)
@click.option(
    "--results",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=CACHE / "results",
    show_default=".bench/results",
    help="Where each suite's JSON, the report and the chart are kept.",
)
@click.option("--prepare", is_flag=True, help="Install peers and make data, but time nothing.")
@click.option("--saved", is_flag=True, help="Report the saved results, and run nothing.")
@click.option("--publish", is_flag=True, help="Rewrite these suites' results in docs/.")
def main(
    suites: tuple[str, ...],
    photos: Path | None,
    repeats: int,
    seconds: float,
    load_photos: int,
    build_photos: int | None,
    only: tuple[str, ...],
    folder: Path,
    prepare: bool,
    saved: bool,
    publish: bool,
) -> None:
    """Measure shardkit beside its peers, in the suites named or else in all of them.

    An absent peer is reported. The exit status is 1 if shardkit itself fails, or a suite lacks
    its photographs.
    """
    if sys.platform != "linux":
        raise click.ClickException("The benchmarks read /proc, so they need Linux.")
    if publish and (only or prepare):
        raise click.UsageError("--only and --prepare save no results, so leave out --publish.")
    plan = Plan(
        own_photos=photos,
        only=only,
        repeats=0 if prepare else repeats,
        seconds=seconds,
        load_photos=load_photos,
        build_photos=build_photos,
    )
    names = [name for name in SUITES if name in suites or not suites]
    try:
        if saved:
            chosen = results.load(folder, names)
        else:
            chosen = {name: _run(name, plan, None if only or prepare else folder) for name in names}
        if not chosen:
            raise click.ClickException(f"{folder} has no results yet; run without --saved.")
        if not prepare:
            click.echo(report.render(report.sections_of(chosen)))
        if not (only or prepare):
            _write(results.load(folder, SUITES), folder / "report.md")
        if publish:
            _publish({name: each for name, each in chosen.items() if not _we_failed(each)})
    except ShardkitError as error:
        raise click.ClickException(str(error)) from None
    sys.exit(any(map(_we_failed, chosen.values())))


def _run(name: str, plan: Plan, folder: Path | None) -> Result:
    click.echo(SUITES[name].title, err=True)
    started = time.monotonic()
    try:
        result = SUITES[name].run(name, plan)
    except MissingPhotographs as error:  # the other suites can do without them
        click.echo(f"  {error}", err=True)
        result = Result.begin(name)
        result.failure = str(error)
        return result
    click.echo(f"  Took {time.monotonic() - started:,.0f} s.", err=True)
    if folder:
        result.save(folder)
    return result


def _write(saved: dict[str, Result], page: Path) -> None:
    page.write_text(f"{_with_chart(report.sections_of(saved), page)}\n", encoding="utf-8")


def _publish(fresh: dict[str, Result]) -> None:
    """Replace these suites' results in the docs, and keep those of the other suites."""
    page = _PAGE.read_text(encoding="utf-8")
    measured, sections = report.published(page)
    sections |= report.sections_of(fresh)
    ordered = {name: sections[name] for name in SUITES if name in sections}
    _PAGE.write_text(report.splice(page, _with_chart(ordered, _PAGE, measured)), encoding="utf-8")


def _with_chart(sections: dict[str, report.Section], page: Path, measured: str = "") -> str:
    """The report for a page, whose chart is drawn beside it."""
    image = page.with_suffix(".svg")
    drawn = chart.draw(sections, image)
    return report.render(sections, chart=image.name if drawn else None, measured=measured)


def _we_failed(result: Result) -> bool:
    return bool(result.failure) or any(entry.ours and entry.failed for entry in result.entries)


if __name__ == "__main__":
    main()
