"""Results as Markdown, and their place in the docs."""

from collections.abc import Iterator, Mapping

from benchmarks import ratios
from benchmarks.markdown import escape, table
from benchmarks.results import Entry, Result, fastest
from benchmarks.suites import SUITES
from shardkit.errors import UsageError
from shardkit.support.units import format_bytes

BEGIN = "<!-- results: written by `python -m benchmarks --publish` -->"
END = "<!-- end of results -->"

_COLUMNS = (
    "Contender",
    "Images per second",
    "Slowest to fastest",
    "Runs",
    "To fastest peer",
    "CPU per image",
    "Peak memory",
    "Version and best settings",
)


def render(results: Mapping[str, Result], *, chart: str | None = None) -> str:
    """Where and when, a summary, and a section for each suite."""
    parts = list(_conditions(results))
    if rows := list(ratios.summary(results)):
        parts.append(table(("Images per second", "shardkit", "Fastest peer", "Ratio"), rows))
    if chart:
        parts.append(f"![Images per second, for shardkit and each peer]({chart})")
    for name, result in results.items():
        parts += [f"## {SUITES[name].title}", *_section(result)]
    return "\n\n".join(part for part in parts if part)


def splice(page: str, results: str) -> str:
    """`page` with `results` in place of what stood between its markers."""
    before, _, rest = page.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise UsageError(f"The page has no place for results; add the lines {BEGIN} and {END}.")
    return f"{before}{BEGIN}\n\n{results}\n\n{END}{after}"


def _conditions(results: Mapping[str, Result]) -> Iterator[str]:
    runs: dict[tuple[str, str], list[str]] = {}
    for name, result in results.items():
        runs.setdefault((result.when, result.machine), []).append(f"`{name}`")
    for (when, machine), names in runs.items():
        which = f" {', '.join(names)}" if len(runs) > 1 else ""
        yield f"Measured{which} on {when}, with {escape(machine)}."


def _section(result: Result) -> Iterator[str]:
    yield result.text or result.work
    if result.failure:
        yield f"It failed: {escape(result.failure)}"
    if ran := sorted((entry for entry in result.entries if entry.runs), key=lambda e: -e.rate):
        best = fastest(entry for entry in ran if not entry.ours)
        yield table(_COLUMNS, [_row(entry, best) for entry in ran])
    absent = [entry for entry in result.entries if entry.absent]
    yield "\n".join(f"- {entry.name} is absent. {escape(entry.absent)}" for entry in absent)
    if result.checks:
        yield "Stored JPEGs as Pillow decodes them, against a whole decode and a Lanczos filter:"
        scores = result.checks.psnr.items()
        rows = [(name, f"{median:.1f} dB", f"{worst:.1f} dB") for name, (median, worst) in scores]
        yield table(("Contender", "Median PSNR", "Worst photo"), rows)


def _row(entry: Entry, best: Entry | None) -> tuple[object, ...]:
    slowest, quickest = entry.spread
    return (
        f"**{entry.name}**" if entry.ours else entry.name,
        f"{entry.rate:,.0f}",
        f"{slowest:,.0f} to {quickest:,.0f}" if len(entry.runs) > 1 else "",
        len(entry.runs),
        ratios.times(entry.rate / best.rate) if best else "",
        f"{entry.cpu_seconds_per_image * 1e6:,.0f} µs",
        format_bytes(entry.peak_bytes),
        escape(f"{entry.version}, {entry.settings or 'defaults'}"),
    )
