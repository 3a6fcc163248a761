"""One HTML page that needs no other file."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

from captionplan.data.record import at_point
from captionplan.data.tokenizer import as_text
from captionplan.reports.rows import COMPARED
from captionplan.reports.tables import Table
from captionplan.reports.templates import render
from captionplan.runtime.privacy import shared_ids

SAMPLES = 3


def page(tables: Sequence[Table], figures: Mapping[str, bytes]) -> str:
    return render(
        "page.html",
        measured=[table for table in tables if not table.quoted],
        quoted=[table for table in tables if table.quoted],
        figures={name: b64encode(svg).decode() for name, svg in figures.items()},
        samples=_samples,
        finding=_finding,
    )


def _finding(table: Table) -> str:
    """Which row is best by CIDEr-D, and whether its lead over the reference is resolved."""
    means = [
        (row, row.spread([r.scores.get(COMPARED) for r in row.records])) for row in table.rows if row.competes
    ]
    scored = [(row, spread.mean) for row, spread in means if spread]
    if not scored:
        return ""
    best, score = max(scored, key=lambda pair: pair[1])
    label = at_point(best.label, best.x)
    if len(scored) == 1:
        return f"{label} scores {COMPARED} {score:.1f}."
    sentence = f"{label} is highest in {COMPARED}, with {score:.1f}."
    if (lead := best.difference) is None:
        return sentence
    references = [row for row in table.rows if row.reference]
    reference = next((row for row in references if row.x == best.x), references[0])
    verdict = "resolved" if lead.resolved else "not resolved"
    return (
        f"{sentence} Its lead of {lead.mean:z.1f} over {at_point(reference.label, reference.x)} is {verdict}."
    )


def _samples(table: Table) -> dict[str, list[tuple[str, str]]]:
    """The first images, each with every row's caption."""
    found: dict[str, list[tuple[str, str]]] = {}
    for row in table.rows:
        for entry in row.records[0].captions[:SAMPLES]:
            label = at_point(row.label, row.x)
            found.setdefault(str(entry.get("image_id")), []).append(
                (label, as_text(entry.get("caption", "")))
            )
    return dict(zip(map(str, shared_ids(found).values()), found.values(), strict=True))
