"""A table's figures: each row's difference from the reference or a sweep's curves, and its training."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, groupby
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from captionplan.experiments.record import at_point
from captionplan.experiments.rows import COMPARED, Row
from captionplan.experiments.tables import FAVOURED, Table

STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "captionplan",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
WIDTH = 5.2  # inches
CURVES = {
    "Captions": ["val/CIDEr-D", "train/loss", "val/caption_loss", "train/reward", "val/bad_endings"],
    "Plans": ["val/plan_loss", "val/plan_pairs", "val/plan_first"],
    "Phrases": ["val/recall_at_7", "val/connector_accuracy", "val/whole_accuracy"],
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
    if table.placing.show != "scores" or not scores or points < 1 + curves:
        return None
    with _styled():
        # One above another, so that a phone can show them whole.
        height = 2.6 if curves else 0.8 + 0.36 * len(compared)
        drawn = Figure(figsize=(WIDTH, 0.8 + height * len(scores)), layout="constrained")
        lines: dict[str, Any] = {}
        for axes, score in zip(drawn.subplots(len(scores), squeeze=False)[:, 0], scores, strict=True):
            if curves:
                lines |= _curves(axes, table, score)
            else:
                _differences(axes, compared, score)
                axes.set_xlabel(_label(table, score))
        if curves:
            drawn.legend(
                list(lines.values()), list(lines), frameon=False, loc="outside lower center", ncols=2
            )
        else:
            reference = _short(next(row for row in table.rows if row.reference).label)
            drawn.supxlabel(f"Each minus that of {reference}\n{HOLLOW}", fontsize="medium")
        if caveats := " ".join(table.placing.caveats):
            printable = "".join(filter(str.isprintable, " ".join(caveats.split())))
            drawn.suptitle(textwrap.fill(printable, round(14 * WIDTH)), fontsize="small", x=0.01, ha="left")
        return _as_svg(drawn)


def training_figure(table: Table) -> bytes | None:
    """The dashboard's curves, for each row's first seed. A row's stages follow one another."""
    curves: dict[str, dict[str, list[float]]] = {}
    models = {row.records[0].models[0]["id"]: row for row in reversed(table.rows)}
    for name in (name for names in CURVES.values() for name in names):
        for row in reversed(models.values()):
            stages = [cost.get("curves", {}).get(name, []) for cost in row.records[0].models[0]["cost"]]
            if values := [math.nan if value is None else value for own in stages for value in own]:
                curves.setdefault(name, {})[_short(at_point(row.label, row.x))] = values
    if not curves:
        return None
    labels = list(dict.fromkeys(label for own in curves.values() for label in own))
    with _styled():
        drawn = Figure(figsize=(WIDTH, 0.3 + 0.22 * len(labels) + 1.9 * len(curves)), layout="constrained")
        lines: dict[str, Any] = {}
        for axes, (name, own) in zip(
            drawn.subplots(len(curves), squeeze=False)[:, 0], curves.items(), strict=True
        ):
            for label, values in own.items():
                at = labels.index(label)
                (lines[label],) = axes.plot(
                    range(1, len(values) + 1), values, f"C{at % 10}{'os^'[at // 10 % 3]}-", markersize=3
                )
            axes.set(xlabel="epoch", ylabel=name)
            axes.locator_params(axis="x", integer=True)
        drawn.legend(list(lines.values()), list(lines), frameon=False, loc="outside upper left")
        return _as_svg(drawn)


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        yield


def _as_svg(drawn: Figure) -> bytes:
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
    axes.set_yticks(range(len(rows)), [textwrap.fill(_short(row.label), 26) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
