"""The results as bars: a panel for each suite, with related suites side by side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import Rate, Section, rates
from benchmarks.suites import SUITES

_OURS, _PEER, _INK, _FAINT = "#1a66d2", "#b9c0c9", "#1f2328", "#656d76"
_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "shardkit",  # the same results give the same file
    "text.color": _INK,
}


def draw(sections: Mapping[str, Section], path: Path) -> bool:
    """Write the chart, in the format of the path's suffix. False if no contender has run."""
    panels = {name: ran for name, section in sections.items() if (ran := rates(section))}
    if not panels:
        return False
    pairs: dict[str, list[str]] = {}
    for name in panels:
        pairs.setdefault(SUITES[name].beside or name, []).append(name)
    grid = list(pairs.values())
    columns = max(map(len, grid))
    heights = [max(len(panels[name]) for name in row) for row in grid]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 0.24 * sum(heights) + 0.65 * len(grid) + 0.4))
        figure.set_layout_engine("constrained", hspace=0.08, wspace=0.06, h_pad=0.1, w_pad=0.1)
        cells = figure.add_gridspec(len(grid), columns, height_ratios=heights)
        for number, (row, height) in enumerate(zip(grid, heights, strict=True)):
            for name in row:
                place = figure.add_subplot(cells[number, columns - 1 if SUITES[name].beside else 0])
                _panel(place, SUITES[name].title, panels[name], height)
        machines = "; ".join(sorted({_machine(sections[name]) for name in panels}))
        note = (
            f"Images per second: median, and slowest to fastest run. shardkit in blue. {machines}."
        )
        figure.supxlabel(note, fontsize=8, color=_FAINT)
        figure.savefig(path, metadata={"Date": None})
    return True


def _machine(section: Section) -> str:
    return section.measured.partition(", with ")[2].removesuffix(".").replace("\\", "")


def _panel(axes: Axes, title: str, entries: list[Rate], slots: int) -> None:
    longest = max(entry.spread[1] for entry in entries)
    for row, entry in enumerate(entries):
        axes.barh(row, entry.median, height=0.72, color=_OURS if entry.ours else _PEER)
        axes.plot(entry.spread, (row, row), color=_INK, linewidth=0.8)
        weight = "bold" if entry.ours else "normal"
        end = entry.spread[1] + 0.015 * longest
        axes.text(end, row, f"{entry.median:,}", va="center", weight=weight)
    # On one line, a title with a colon would run off the page.
    axes.set_title(title.replace(": ", ":\n"), loc="left", fontsize=10.5, weight="bold")
    axes.set_yticks(range(len(entries)), [entry.name for entry in entries], color=_INK)
    axes.set(xticks=[], xlim=(0, 1.18 * longest), ylim=(slots - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.set_frame_on(False)
