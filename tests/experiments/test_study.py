from pathlib import Path

import pytest

from captionplan.data.synthetic import synth
from captionplan.experiments.record import Record, gather
from captionplan.experiments.study.jobs import load_study
from captionplan.experiments.study.spec import SHIPPED
from captionplan.experiments.tables import tables_of
from captionplan.models.catalogue import STAGES
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.stages.captioner import CaptionerStage
from tests.own_metrics import WORDS
from tests.samples import objects_file, same_weights

STUDIES = sorted(path.stem for path in SHIPPED.glob("*.yaml"))
ALWAYS_RUN = ("compcap", "ensemble", "held-out-words", "steering")
PAPERS_SIZES = ["coco", "flickr8k", "coco-small-siglip2"]
SIZES = {name: ["coco-small", "flickr8k"] for name in ("wordplan", "held-out-words")}
SIZES |= {"control": ["coco-small"], "regions": ["flickr8k-regions"]}
QUICK = "set: {model.width: 16, captioner.epochs: 1, scst.epochs: 1, logging.wandb: disabled}\n"
TWO_ROWS = f"""{QUICK}recipe: nic-tiny
through: captioner
rows:
  - name: plain
  - name: slow
    set: {{captioner.lr: 0.001}}
"""


@pytest.fixture
def study(cli, scenes, tmp_path):
    def run(text, *options):
        (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("study", tmp_path / "mine.yaml", "--data", scenes, "--run", tmp_path / "run", *options)

    return run


def records(tmp_path):
    return {path.name: Record.load(path) for path in (tmp_path / "run" / "records").glob("mine/*.json")}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One folder for all the studies that ship, which reuse each other's stages."""
    synth((folder := tmp_path_factory.mktemp("studies")) / "other", 30, seed=1)
    return folder


@pytest.mark.parametrize(
    "name", [name if name in ALWAYS_RUN else pytest.param(name, marks=pytest.mark.slow) for name in STUDIES]
)
def test_every_shipped_study_runs_on_synthetic_scenes_and_is_reported(cli, scenes, dataset, shared, name):
    stages = {stage for job in load_study(name, dataset).jobs for stage in job.models[0].stages}
    quick = ["model.width=16", "logging.wandb=disabled", *(f"{s}.epochs=1" for s in STAGES if s in stages)]
    seeds = "0,1" if name == "ensemble" else "0"
    rows = [f"--row={n}" for n in range(2, 31, 5)] + ["--row=5"] if name == "less-data" else []
    rows = [f"--row={n}" for n in (1, 2, 16)] if name == "tuning" else rows
    options = ["--data", scenes, "--other-data", shared / "other", "--run", shared, "--seeds", seeds, *rows]
    result = cli("study", name, *options, *quick)
    assert result.status == 0, result.out
    found = gather([shared / "records" / name])
    jobs = load_study(name, dataset, seeds=seeds).chosen([row[6:] for row in rows])
    assert len(found) == len(jobs)
    assert sum(len(table.rows) for table in tables_of(found)) == len({job.row for job in jobs})
    assert cli("report", shared / "records" / name, "--out", shared / "report").status == 0


@pytest.mark.parametrize(
    ("name", "size"), [(name, size) for name in STUDIES for size in SIZES.get(name, PAPERS_SIZES)]
)
def test_every_shipped_study_has_its_recipes_at_each_size(dataset, name, size):
    workers = {job.models[0].recipe.data.workers for job in load_study(name, dataset, size=size).jobs}
    assert workers == {4 if size == "coco" else 0}


def test_the_ablation_has_the_papers_seven_rows(dataset):
    models = [
        job.models[0].recipe.model
        for job in load_study("ablation", dataset, ["model.plan=prefix"], seeds="0").jobs
    ]
    rows = [(m["reconstruction"], m["plan"] == "full", m["position_encoding"]) for m in models]
    assert " ".join("".join(str(int(part)) for part in row) for row in rows) == "000 001 100 011 101 110 111"


def test_a_dry_run_says_what_is_left_and_writes_nothing(study, tmp_path):
    assert study(TWO_ROWS, "--dry-run").out.splitlines()[:2] == [
        "  1  plain, seed 0  nic-tiny: train captioner; evaluate",
        "  2  slow, seed 0   nic-tiny: train captioner; evaluate",
    ]
    assert not (tmp_path / "run").exists()
    study(TWO_ROWS, "--row", "2")
    assert set(records(tmp_path)) == {"slow.seed-0.json"}
    assert study(TWO_ROWS, "--dry-run", "--row", "Slow").out == "  2  slow, seed 0  done\n"


def test_nothing_is_trained_or_scored_twice(study, tmp_path):
    study(TWO_ROWS)
    before = records(tmp_path)
    more = (
        "  - {name: same}\n  - {name: further, through: scst}\n  - {name: greedy, set: {decoding.beam: 1}}\n"
    )
    result = study(TWO_ROWS + more)
    assert [line[:10] for line in result.err.splitlines() if ": training" in line] == ["scst: trai"]
    assert result.err.count("The record is in") == 2
    after = records(tmp_path)
    assert before["plain.seed-0.json"].cost == after["plain.seed-0.json"].cost
    assert after["same.seed-0.json"].captions == after["plain.seed-0.json"].captions
    assert after["greedy.seed-0.json"].search["decoding"]["beam"] == 1  # and not the reused checkpoint's


def test_a_failed_row_does_not_stop_the_others_and_resumes(study, tmp_path, monkeypatch):
    def fail(stage, *_):
        if stage.settings.lr > 0.005 and stage.trainer.datamodule.step == 2:
            raise MemoryError("no room")

    with monkeypatch.context() as patch:
        patch.setattr(CaptionerStage, "on_train_batch_start", fail)
        result = study(TWO_ROWS, "checkpoint_seconds=0")
    assert (result.status, set(records(tmp_path))) == (1, {"slow.seed-0.json"})
    assert "plain, seed 0  FAILED: no room" in result.out
    assert "1 of 2 failed" in result.out
    again = study(TWO_ROWS)
    assert (again.status, len(records(tmp_path))) == (0, 2)
    assert "resuming after epoch 1, batch 2" in again.err


def test_changed_settings_keep_the_old_work_unless_asked(study, tmp_path):
    study(TWO_ROWS)
    before, changed = records(tmp_path), TWO_ROWS.replace("0.001", "0.002")
    refused = study(changed)
    assert (refused.status, list(records(tmp_path))) == (2, ["plain.seed-0.json"])
    assert "captioner.lr: 0.001 -> 0.002" in refused.out
    assert "The record is in" not in study(TWO_ROWS).err
    assert records(tmp_path) == before
    assert study(changed, "--overwrite").status == 0
    assert records(tmp_path)["slow.seed-0.json"].models[0]["recipe"]["captioner"]["lr"] == 0.002


@pytest.mark.slow
def test_a_study_trains_what_train_does_on_two_ranks_too(study, cli, scenes, tmp_path):
    assert study(TWO_ROWS, "--row", "plain", "--seeds", "4").status == 0
    changes = ["model.width=16", "captioner.epochs=1", "logging.wandb=disabled", "seed=4"]
    cli(
        "train", "nic-tiny", "--data", scenes, "--run", tmp_path / "alone", "--through", "captioner", *changes
    )
    assert same_weights(tmp_path / "alone/captioner", tmp_path / "run/mine/plain/seed-4/captioner")
    assert study(TWO_ROWS, "--row", "slow", "--cpus", "2").status == 0
    assert records(tmp_path)["slow.seed-0.json"].models[0]["cost"][0]["ranks"] == 2


def test_a_smaller_fraction_trains_on_part_of_a_larger_ones_images(study, scenes, tmp_path):
    sweep = "sweep: {label: share, points: [{x: 0.25}, {x: 0.5}]}\n"
    rows = "rows: [{name: a, recipe: nic-tiny, set: {captioner.fraction: $x}}]"
    study(f"{QUICK}{sweep}through: captioner\n{rows}")
    small, large = (
        Checkpoint.load(tmp_path / f"run/mine/a-at-{x}/seed-0/captioner/model.ckpt") for x in (0.25, 0.5)
    )
    small, large = (set(next(iter(own.seen.values())).tolist()) for own in (small, large))
    assert (len(small), len(large), small < large) == (8, 16, True)


def test_a_file_from_windows_is_the_same(study):
    saved = b"\xef\xbb\xbf" + ("\n" + TWO_ROWS + "seeds: 0, 1\n").replace("\n", "\r\n").encode()
    assert study(saved, "--dry-run").out == study(TWO_ROWS + "seeds: [0, 1]", "--dry-run").out != ""


@pytest.mark.parametrize(
    ("ending", "options", "message"),
    [
        ("seed: [1]", [], "there is no key seed. Did you mean seeds?"),
        ("  - {name: c, model.width: 8}", [], "rows > 3: there is no key model.width"),
        ("  - {name: c, set: {model.widht: 8}}", [], "Did you mean model.width?"),
        ("  - {name: Plain}", [], "two rows are named Plain"),
        ("  - {name: c, of: d}", [], "no row above it has that name"),
        ("  - {name: c, of: plain, set: {captioner.lr: 1}}", [], "cannot have its own `set`"),
        ("  - {name: c, through: joint}", [], "row c: This recipe has no joint stage"),
        ("  - {name: c, ensemble: true}", [], "two seeds or more"),
        ("  - {name: c, data: other}", [], "--other-data"),
        ("  - {name: c, evaluate: {oracle: plans}}", [], "row c: "),
        ("  - {name: c, evaluate: {plans: shuffled}}", [], "row c: "),
        ("  - {name: c, recipe: hsplan-tiny, evaluate: {oracle: plans, plans: shuffled}}", [], "one of them"),
        ("  - {name: c, recipe: hsplan-tiny, through: pointer}", [], "cannot write"),
        ("  - {name: c, set: {captioner.freeze: [lsmt]}}", [], "lsmt"),
        ("  - {name: c, evaluate: {phrases_from: plain}}", [], "does not join phrases"),
        ("sweep: {label: a, points: [{x: 1}]}", [], "nothing uses the sweep"),
        ("sweep: {label: a, points: [1, 2]}", [], "Write it as [{x: 0.1}"),
        ("seeds: [1, 1]", [], "a seed twice"),
        ("", ["seed=1"], "--seeds"),
        ("", ["captioner.epoch=1"], "Did you mean captioner.epochs?"),
        ("", ["--row", "3"], "no row 3"),
        ("", ["--split", "dev"], "no split"),
    ],
)
def test_a_fault_in_any_row_is_found_before_any_work(study, tmp_path, ending, options, message):
    result = study(TWO_ROWS + ending, *options)
    assert (result.status, (tmp_path / "run").exists()) == (2, False)
    assert message in result.err


def test_the_manuals_study_is_valid(study):
    manual = (Path(__file__).parents[2] / "docs" / "studies.md").read_text()
    lines = study(manual.split("```yaml")[1].split("```")[0], "--dry-run").out.splitlines()
    lines = [line for line in lines if line.endswith("evaluate")]
    assert (len(lines), lines[-1].split()[-3:]) == (10, ["reuse", "captioner;", "evaluate"])


def test_a_report_shows_the_study_as_it_now_is(study, tmp_path):
    study(TWO_ROWS)
    (tmp_path / "run" / "records" / "mine" / "notes.json").write_text("{}")
    edited = TWO_ROWS.replace("name: plain", "name: usual").replace(
        "name: slow", "name: slow\n    reference: true"
    )
    assert study(edited, "--row", "usual", "--metrics", "cider").status == 0
    (table,) = tables_of(gather([tmp_path / "run"]))
    assert [(row.name, row.reference) for row in table.rows] == [("usual", False), ("slow", True)]
    assert "BLEU-4" in table.rows[0].records[0].scores
    study(edited, "--row", "1", "captioner.batch_size=20", "--overwrite")
    (table,) = tables_of(gather([tmp_path / "run"]))
    assert "Only 1 of the study's 2 rows for this table are here." in table.notes


def test_rows_inherit_seeds_and_the_studys_search_and_a_number_is_a_place(dataset, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "recipe: nic-tiny\nevaluate: {set: {decoding.beam: 5}}\nrows:\n- {name: 2, seeds: [5, 6]}\n"
        "- {name: 4, of: 2, evaluate: {set: {decoding.length_penalty: 1}}}"
    )
    jobs = load_study(str(tmp_path / "s.yaml"), dataset).chosen(["2"])
    assert [(job.row, job.label) for job in jobs] == [("4", "seed 5"), ("4", "seed 6")]
    assert jobs[0].search[-2:] == ["decoding.beam=5", "decoding.length_penalty=1"]


def test_a_study_scores_any_metric_once_and_again_for_other_objects(study, dataset, tmp_path):
    objects = objects_file(tmp_path / "objects.csv", dataset)
    options = ["--row", "plain", "--metrics", f"Chair,{WORDS}", "--objects", objects]
    assert "Give --objects" in study(TWO_ROWS, *options[:-2]).err
    assert not (tmp_path / "run").exists()
    assert study(TWO_ROWS, *options).status == 0
    assert "done" in study(TWO_ROWS, *options, "--dry-run").out
    objects_file(objects, dataset, "cat")
    assert "done" not in study(TWO_ROWS, *options, "--dry-run").out
    assert (
        study(TWO_ROWS, "--row", "plain", "--metrics", "CIDEr", "--objects", objects, "--trust-code").status
        == 0
    )
    (record,) = records(tmp_path).values()
    assert list(record.scores) == ["CIDEr-D", "CHAIR-s", "CHAIR-i", "WordCount"]


def test_a_rows_sum_replaces_the_studys_and_a_weight_can_be_swept(dataset, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "recipe: nic-tiny\nset: {scst: {reward: {rouge: 1}}}\nsweep: {label: w, points: [{x: 0.5}]}\n"
        "rows:\n- name: a\n- name: b\n  set: {scst.reward: {cider: 1, bleu: $x}}\n"
    )
    rewards = [
        job.models[0].recipe.scst.reward for job in load_study(str(tmp_path / "mine.yaml"), dataset).jobs
    ]
    assert rewards == ["rouge-l", "{bleu-4: 0.5, cider: 1}"]
