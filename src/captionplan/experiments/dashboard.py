"""W&B: a report's tables and charts, and the saved view that shows them beside the training runs."""

from collections.abc import Sequence
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from captionplan.experiments.rows import COMPARED
from captionplan.experiments.tables import DIVERSITY, Table

CURVES = {
    "Captions": ["val/CIDEr-D", "train/loss", "val/caption_loss", "train/reward", "val/bad_endings"],
    "Plans": ["val/plan_loss", "val/plan_pairs", "val/plan_first"],
    "Phrases": ["val/recall_at_7", "val/connector_accuracy", "val/whole_accuracy"],
}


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
        name="captionplan",
        sections=sections,
        runset_settings=workspaces.RunsetSettings(groupby=groups),
    )
