"""One HTML page that needs no other file."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

from captionplan.data.record import at_point
from captionplan.reports.tables import Table
from captionplan.reports.templates import render

SAMPLES = 3


def page(tables: Sequence[Table], figures: Mapping[str, bytes]) -> str:
    return render(
        "page.html",
        measured=[table for table in tables if not table.quoted],
        quoted=[table for table in tables if table.quoted],
        figures={name: b64encode(svg).decode() for name, svg in figures.items()},
        samples=_samples,
    )


def _samples(table: Table) -> dict[str, list[tuple[str, str]]]:
    """The first images, each with every row's caption."""
    found: dict[str, list[tuple[str, str]]] = {}
    for row in table.rows:
        for entry in row.records[0].captions[:SAMPLES]:
            label = at_point(row.label, row.x)
            found.setdefault(str(entry.get("image_id")), []).append((label, entry.get("caption", "")))
    return found
