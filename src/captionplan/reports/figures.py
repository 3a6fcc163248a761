"""A table's figure: its curves, or each row's difference from the reference."""

import io
import warnings
from itertools import cycle, groupby
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from captionplan.reports.rows import COMPARED, Row
from captionplan.reports.tables import Table

STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "captionplan",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
INK = "#1f5f8b"


def figure(table: Table) -> bytes | None:
    """As SVG."""
    curves = table.placing.x is not None and COMPARED in table.header
    compared = [row for row in table.rows if row.difference and not row.records[0].oracle]
    if table.placing.show != "scores" or not (curves or compared):
        return None
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        drawn = Figure(figsize=(6.4, 3.2 if curves else 0.9 + 0.26 * len(compared)), layout="constrained")
        if curves:
            measures = [name for name in (COMPARED, "SPICE") if name in table.header]
            for axes, measure in zip(
                drawn.subplots(1, len(measures), squeeze=False)[0], measures, strict=True
            ):
                lines = _curves(axes, table, measure)
            drawn.legend(lines.values(), lines, frameon=False, loc="outside right center")
        else:
            _differences(drawn.subplots(), compared, next(row for row in table.rows if row.reference))
        drawn.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _short(label: str) -> str:
    text = " ".join("".join(filter(str.isprintable, word)) for word in label.split())
    return text if len(text) <= 45 else f"{text[:22]}…{text[-22:]}"


def _curves(axes: Axes, table: Table, measure: str) -> dict[str, Any]:
    lines = {}
    for (label, rows), marker in zip(groupby(table.rows, lambda row: row.label), cycle("os^Dvx")):
        points = sorted(
            (row.x or 0, spread.mean, spread.deviation or 0)
            for row in rows
            if (spread := row.spread([record.scores.get(measure) for record in row.records]))
        )
        if points:
            x, mean, deviation = zip(*points, strict=True)
            lines[_short(label)] = axes.errorbar(
                x, mean, deviation, marker=marker, markersize=4, linewidth=1.2
            )
    xs = sorted({row.x or 0 for row in table.rows})
    if xs[0] > 0 and xs[-1] >= 50 * xs[0]:
        axes.set_xscale("log")
    axes.set_xticks(xs, [f"{x:g}" for x in xs])
    axes.minorticks_off()
    axes.set(xlabel=_short(table.placing.x_label), ylabel=measure)
    return lines


def _differences(axes: Axes, rows: list[Row], reference: Row) -> None:
    axes.axvline(0, color="0.5", linewidth=0.8)
    for place, row in enumerate(rows):
        if found := row.difference:
            axes.plot([found.low, found.high], [place, place], color=INK, linewidth=1.2)
            axes.plot(found.mean, place, "o", color=INK, markerfacecolor=INK if found.resolved else "white")
    axes.set_yticks(range(len(rows)), [_short(row.label) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(f"{COMPARED} minus that of {_short(reference.label)}\n(hollow where not resolved)")
