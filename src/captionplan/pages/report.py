"""`report`: records to one HTML page, and to files for each table."""

from base64 import b64encode
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from captionplan.experiments.figures import figure, training_figure
from captionplan.experiments.record import Record, at_point, gather
from captionplan.experiments.rows import COMPARED
from captionplan.experiments.tables import FORMATS, Table, tables_of
from captionplan.pages.templates import render
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.privacy import shared_ids
from captionplan.runtime.progress import say
from captionplan.runtime.storage import check_free, read_json, write_json, written_whole
from captionplan.runtime.wandb_runs import LoggingSettings, check_login, wandb_run
from captionplan.text.tokens import as_text

# One HTML page that needs no other file.

SAMPLES, LETTERS_A_ROW = 3, 90


def page(tables: Sequence[Table], figures: Mapping[str, bytes]) -> str:
    return render(
        "page.html",
        measured=[table for table in tables if not table.quoted],
        quoted=[table for table in tables if table.quoted],
        figures={name: b64encode(svg).decode() for name, svg in figures.items()},
        samples=_samples,
        finding=_finding,
        parts=_parts,
    )


def _parts(table: Table) -> list[Table]:
    """The table in pieces that each fit a window, with the rows' names in every one."""
    names = table.columns[: 1 + (table.placing.x is not None)]
    pieces, used = [list(names)], 0
    for column in table.columns[len(names) :]:
        width = 3 + max(map(len, [*column.heading.split(), *column.shown]))
        if used and used + width > LETTERS_A_ROW:
            pieces.append(list(names))
            used = 0
        pieces[-1].append(column)
        used += width
    return [replace(table, columns=own) for own in pieces]


def _finding(table: Table) -> str:
    """Which row is best by CIDEr-D, and how it, or else the next best, differs from the reference."""
    means = [
        (row, row.spread([r.scores.get(COMPARED) for r in row.records])) for row in table.rows if row.competes
    ]
    scored = sorted(((row, spread.mean) for row, spread in means if spread), key=lambda pair: -pair[1])
    if not scored:
        return ""
    best, score = scored[0]
    label = at_point(best.label, best.x)
    if len(scored) == 1:
        return f"{label} scores {COMPARED} {score:.1f}."
    sentence = f"{label} is highest in {COMPARED}, with {score:.1f}."
    other = next((row for row, _ in scored if row.difference), None)
    if other is None or (found := other.difference) is None:
        return sentence
    if other is best:
        references = [row for row in table.rows if row.reference]
        other = next((row for row in references if row.x == best.x), references[0])
        lead, low, high = found.mean, found.low, found.high
    elif best.reference:
        lead, low, high = -found.mean, -found.high, -found.low
    else:
        return sentence
    verdict = "resolved" if found.resolved else "not resolved"
    return (
        f"{sentence} Its lead of {lead:z.1f} over {at_point(other.label, other.x)} is {verdict} "
        f"(95% interval {low:+z.1f} to {high:+z.1f})."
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


# `report`: records to a page, and to files for each table.

PAGE, LISTING = "report.html", ".files.json"


def report(
    paths: Sequence[Path],
    out: Path,
    reference: str | None = None,
    project: str | None = None,
    entity: str | None = None,
    read: Callable[[Sequence[Path]], list[Record]] = gather,
) -> Path:
    """With a `project` the tables also go to W&B, and with an `entity` that is online."""
    check_free(out, [], overwrite=True)
    logging = LoggingSettings("online" if entity else "offline", project) if project else None
    if logging:
        check_login(logging)
    tables = tables_of(read(paths), reference)
    names = list(dict.fromkeys(row.name for table in tables for row in table.rows))
    if reference and reference.casefold() not in map(str.casefold, names):
        raise InputError(f"No table has a row {reference}. The rows are {some(names, 20)}.")

    figures = {table.name: svg for table in tables if (svg := figure(table))}
    figures |= {f"{table.name}-training": svg for table in tables if (svg := training_figure(table))}
    files = {
        f"tables/{t.name}.{suffix}": write(t).encode() for t in tables for suffix, write in FORMATS.items()
    }
    files |= {f"figures/{name}.svg": svg for name, svg in figures.items()}
    _remove_last_report(out, files)
    for name, content in (files | {PAGE: page(tables, figures).encode()}).items():
        with written_whole(out / name) as temporary:
            temporary.write_bytes(content)
    if logging:
        _to_wandb(tables, out, logging, entity)
    return out / PAGE


def _remove_last_report(out: Path, files: Collection[str]) -> None:
    """Or a paper would go on including a table that is no longer made."""
    listed = set(read_json(out / LISTING)) if (out / LISTING).is_file() else set()
    for path in [*out.glob("tables/*"), *out.glob("figures/*")]:
        if path.relative_to(out).as_posix() in listed.difference(files):
            path.unlink()
    write_json(out / LISTING, list(files))


def _to_wandb(tables: Sequence[Table], out: Path, settings: LoggingSettings, entity: str | None) -> None:
    with wandb_run(settings, out, job_type="report", name="report", entity=entity) as run:
        from captionplan.experiments import dashboard  # W&B is slow to import

        run.log(dashboard.logged(tables))
        if entity:
            say(f"The dashboard is at {dashboard.save_view(entity, settings.project, tables, out)}")
        else:
            say(f"The tables are logged offline. To upload them: wandb sync {Path(run.dir).parent}")
