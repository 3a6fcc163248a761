"""`report`: records to a page, and to files for each table."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from captionplan.data.record import Record
from captionplan.data.storage import read_json, write_json, written_whole
from captionplan.errors import InputError, some
from captionplan.progress import say
from captionplan.reports.figures import figure
from captionplan.reports.formats import FORMATS
from captionplan.reports.gather import gather
from captionplan.reports.page import page
from captionplan.reports.tables import Table, tables_of
from captionplan.runtime.outputs import check_free
from captionplan.runtime.wandb_runs import LoggingSettings, check_login, wandb_run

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
        from captionplan.reports import dashboard  # W&B is slow to import

        run.log(dashboard.logged(tables))
        if entity:
            say(f"The dashboard is at {dashboard.workspace(entity, settings.project, tables).save().url}")
        else:
            say(f"The tables are logged offline. To upload them: wandb sync {Path(run.dir).parent}")
