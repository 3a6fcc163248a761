"""W&B: a report's tables and charts, and the saved view that shows them beside the training runs."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from captionplan.experiments.figures import CURVES
from captionplan.experiments.rows import COMPARED
from captionplan.experiments.tables import DIVERSITY, Table
from captionplan.runtime.storage import read_json, write_json

VIEWS = ".wandb-views.json"
INTERVAL = f"difference in {COMPARED}, with its 95% interval"


def logged(tables: Sequence[Table]) -> dict[str, Any]:
    """What a report's run logs."""
    found: dict[str, Any] = {}
    for table in tables:
        values = table.values
        found[_key(table)] = wandb.Table(
            list(values), [list(row) for row in zip(*values.values(), strict=True)]
        )
        found |= {key: _chart(table, measure) for key, measure in _charted(table).items()}
    return found


def _charted(table: Table) -> dict[str, str]:
    """The measures that get a chart, by the chart's key."""
    measures = [COMPARED, "difference" if table.placing.x is None else "SPICE"]
    measures = list(DIVERSITY) if table.placing.show == "diversity" else measures
    return {
        f"charts/{table.name}/{name}": name for name in measures if name in table.values and not table.quoted
    }


def _key(table: Table) -> str:
    return f"tables/{table.name}"


def _chart(table: Table, measure: str) -> Any:
    title = f"{table.title}: {table.setting}"
    if (
        measure == "difference"
    ):  # each row is a line from the low end of its interval, through it, to the high
        ends = [
            [f"{row.label} ({found.mean:+z.1f})", end, -place]
            for place, row in enumerate(table.rows)
            if (found := row.difference)
            for end in (found.low, found.mean, found.high)
        ]
        data = wandb.Table(["model", INTERVAL, "row"], ends)
        return wandb.plot.line(data, INTERVAL, "row", stroke="model", title=title)
    pairs = zip(table.rows, table.values[measure], strict=True)
    data = wandb.Table(["model", "x", measure], [[row.label, row.x, y] for row, y in pairs if y is not None])
    if table.placing.x is None:
        return wandb.plot.bar(data, "model", measure, title=title)
    return wandb.plot.line(data, "x", measure, stroke="model", title=title)


def _chart_panel(key: str, chart: Any) -> Any:
    """W&B keeps a logged chart's data under its key and `_table`."""
    spec = chart.spec
    return panels.CustomChart(
        query={"summaryTable": {"tableKey": f"{key}_table"}},
        chart_name=spec.spec_name,
        chart_fields=spec.fields,
        chart_strings=spec.string_fields,
    )


def save_view(entity: str, project: str, tables: Sequence[Table], out: Path) -> str:
    """Its address. The view that an earlier report in `out` saved for these studies is brought up to date."""
    view, path = workspace(entity, project, tables), out / VIEWS
    saved, key = read_json(path) if path.is_file() else {}, f"{entity}/{project}/{view.name}"
    if key in saved:
        with suppress(ValueError, LookupError):  # it has been deleted
            sections, view = view.sections, workspaces.Workspace.from_url(saved[key])
            view.sections = sections
    saved[key] = view.save().url
    write_json(path, saved)
    return saved[key]


def workspace(entity: str, project: str, tables: Sequence[Table]) -> Any:
    def section(name: str, shown: list[Any]) -> Any:
        return workspaces.Section(name=name, panels=shown, is_open=True)

    charts = [
        _chart_panel(key, _chart(table, name)) for table in tables for key, name in _charted(table).items()
    ]
    sections = [
        section("Charts", charts),
        section("Tables", [panels.WeavePanelSummaryTable(table_name=_key(table)) for table in tables]),
        *(
            section(name, [panels.LinePlot(title=y, x="epoch", y=[y]) for y in ys])
            for name, ys in CURVES.items()
        ),
        section("Sample captions", [panels.WeavePanelSummaryTable(table_name="samples")]),
    ]
    groups = [*map(workspaces.Config, ("study", "row")), workspaces.Metric("JobType")]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=", ".join(dict.fromkeys(table.placing.study for table in tables if not table.quoted)),
        sections=sections,
        runset_settings=workspaces.RunsetSettings(groupby=groups),
    )
