"""The real client, offline. What it wrote is read back."""

import json
import struct
from types import SimpleNamespace

import pytest
from wandb.proto.wandb_internal_pb2 import Record as Entry

from captionplan.cli import experiment_commands
from captionplan.experiments.dashboard import workspace
from captionplan.experiments.record import gather
from captionplan.experiments.tables import tables_of
from captionplan.pages.report import report

BLOCK, HEADER = 32768, 7
PLANNER, COMPOSER = ["pointer", "captioner", "joint", "scst"], ["phrases", "connector", "completeness"]
STUDY = """
seeds: [3]
set: {model.width: 16}
rows:
  - {name: planner, recipe: hsplan-tiny}
  - {name: composer, recipe: compcap-tiny}
"""


def entries(path):
    """A .wandb file is a LevelDB log of protocol buffers."""
    data, at, parts = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        length, kind = struct.unpack_from("<HB", data, at + 4)
        parts, at = parts + data[at + HEADER : at + HEADER + length], at + HEADER + length
        if kind in (1, 4):  # a whole entry, or the last part of one
            yield Entry.FromString(parts)
            parts = b""


def read_run(path):
    found = list(entries(path))
    run = next(entry.run for entry in found if entry.HasField("run"))
    logged = {}
    for item in (item for entry in found for item in entry.history.item):
        key, *inner = item.nested_key or [item.key]
        if inner in ([], ["path"]):
            logged[key] = json.loads(item.value_json)
        logged.setdefault(key, None)
    config = {item.key: json.loads(item.value_json) for item in run.config.update}

    def table(key):
        return json.loads((path.parent / "files" / logged[key]).read_text())

    return SimpleNamespace(
        group=run.run_group, job_type=run.job_type, config=config, logged=logged, table=table
    )


@pytest.fixture(scope="module")
def folder(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wandb")
    (folder / "both.yaml").write_text(STUDY)
    quick = [f"{stage}.epochs=1" for stage in PLANNER + COMPOSER]
    experiment_commands.study(str(folder / "both.yaml"), scenes, folder, quick)
    report([folder], folder / "report", project="captionplan")
    return folder


@pytest.fixture(scope="module")
def runs(folder):
    return {run.job_type: run for run in map(read_run, folder.glob("**/offline-run-*/*.wandb"))}


def test_runs_are_grouped_by_study_row_and_seed(runs):
    assert {job: run.group for job, run in runs.items() if job != "report"} == {
        **dict.fromkeys(PLANNER, "both/planner/seed-3"),
        **dict.fromkeys(COMPOSER, "both/composer/seed-3"),
    }
    config = runs["scst"].config
    assert (config["study"], config["row"], config["seed"], config["model"]["width"]) == (
        "both",
        "planner",
        3,
        16,
    )
    assert config["scst"]["samples"] == 5  # which no file states


def test_the_csv_log_has_the_same_metrics(runs, folder):
    header = (folder / "both/planner/seed-3/scst/log/version_0/metrics.csv").read_text().split()[0]
    assert {"train/reward", "val/CIDEr-D"} < set(header.split(",")) & set(runs["scst"].logged)


def test_samples_come_with_their_plans(runs, dataset):
    for stage in ("joint", "completeness"):
        samples = runs[stage].table("samples")
        assert samples["columns"] == ["image", "plan", "caption", "reference"]
        assert [row[0] for row in samples["data"]] == [
            str(dataset.images[i].id) for i in dataset.split("val")
        ]
        assert all(row[2] for row in samples["data"])
    assert all(row[1].startswith("[") for row in runs["completeness"].table("samples")["data"])


def test_the_report_logs_its_tables_with_charts(runs, folder):
    table = runs["report"].table("tables/both")
    scores = [row[table["columns"].index("CIDEr-D")] for row in table["data"]]
    by_row = {record.placing.row: record.scores["CIDEr-D"] for record in gather([folder])}
    assert scores == pytest.approx([by_row["planner"], by_row["composer"]])
    assert [row[-1] for row in runs["report"].table("charts/both/CIDEr-D_table")["data"]] == scores


def named_by(panel):
    if hasattr(panel, "query"):
        return [panel.query["summaryTable"]["tableKey"]]
    return [panel.table_name] if hasattr(panel, "table_name") else [panel.x, *panel.y]


def test_every_panel_names_what_is_really_logged(runs, folder):
    built = workspace("someone", "captionplan", tables_of(gather([folder])))
    built._to_model()  # what saving sends
    panels = [panel for section in built.sections for panel in section.panels]
    named = [name for p in panels for name in (named_by(p))]
    assert len(panels) > 10
    assert set(named) <= {key for run in runs.values() for key in run.logged}
    assert all(group.name in runs["joint"].config for group in built.runset_settings.groupby[:2])
