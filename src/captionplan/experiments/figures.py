"""A table's figure: its curves, or each row's difference from the reference."""

import io
import textwrap
import warnings
from itertools import cycle, groupby
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from captionplan.experiments.rows import COMPARED, Row
from captionplan.experiments.tables import FAVOURED, Table

STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "captionplan",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
INK = "#1f5f8b"
HOLLOW = "(hollow where not resolved)"
NOT_DRAWN = ("BLEU-1", "BLEU-4", "METEOR", "ROUGE-L")  # which go up and down with CIDEr-D


def figure(table: Table) -> bytes | None:
    """As SVG."""
    scores = [name for name in table.scores if name not in NOT_DRAWN]
    curves = table.placing.x is not None
    compared = [row for row in table.rows if row.differences and not row.records[0].oracle]
    if not curves:
        scores = [
            name
            for name in dict.fromkeys([COMPARED, *scores])
            if any(name in row.differences for row in compared)
        ]
    points = len({row.x for row in table.rows}) if curves else len(compared)
    if table.placing.show != "scores" or not scores or points < 2:
        return None
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        width = max(6.4, 1.6 + 2.4 * len(scores))
        drawn = Figure(figsize=(width, 3.2 if curves else 0.9 + 0.26 * len(compared)), layout="constrained")
        panels = drawn.subplots(1, len(scores), sharey=not curves, squeeze=False)[0]
        lines: dict[str, Any] = {}
        for axes, score in zip(panels, scores, strict=True):
            if curves:
                lines |= _curves(axes, table, score)
            else:
                _differences(axes, compared, score)
        reference = _short(next(row for row in table.rows if row.reference).label)
        if curves:
            drawn.legend(list(lines.values()), list(lines), frameon=False, loc="outside right center")
        elif len(scores) == 1:
            panels[0].set_xlabel(f"{_label(table, scores[0])} minus that of {reference}\n{HOLLOW}")
        else:
            for axes, score in zip(panels, scores, strict=True):
                axes.set_xlabel(_label(table, score))
            drawn.supxlabel(f"Each minus that of {reference} {HOLLOW}", fontsize="medium")
        if caveats := " ".join(table.placing.caveats):
            printable = "".join(filter(str.isprintable, " ".join(caveats.split())))
            drawn.suptitle(textwrap.fill(printable, round(16 * width)), fontsize="small", x=0.01, ha="left")
        drawn.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _short(label: str) -> str:
    text = " ".join("".join(filter(str.isprintable, word)) for word in label.split())
    return text if len(text) <= 45 else f"{text[:22]}…{text[-22:]}"


def _label(table: Table, score: str) -> str:
    label = _short(score)
    if score in table.lower_is_better:
        label += " (lower is better)"
    return f"{label} {FAVOURED}" if any(row.caveat(score) for row in table.rows) else label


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
    axes.set(xlabel=_short(table.placing.x_label), ylabel=_label(table, measure))
    return lines


def _differences(axes: Axes, rows: list[Row], score: str) -> None:
    axes.axvline(0, color="0.5", linewidth=0.8)
    for place, row in enumerate(rows):
        if found := row.differences.get(score):
            axes.plot([found.low, found.high], [place, place], color=INK, linewidth=1.2)
            axes.plot(found.mean, place, "o", color=INK, markerfacecolor=INK if found.resolved else "white")
    axes.set_yticks(range(len(rows)), [_short(row.label) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
