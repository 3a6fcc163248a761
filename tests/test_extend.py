"""Every example of a part of one's own runs as the manual prints it."""

import csv
import json
import re
import shlex
import subprocess
import sys

import pytest
import torch

import captionplan
from captionplan import extend
from captionplan.data.batch import Plans
from captionplan.data.synthetic import WIDTH
from captionplan.models.captioner import Sizes
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.hsplan.planner import OwnPlanner
from captionplan.vision.features import FeatureFile
from tests.samples import QUICK, picture, regions
from tests.test_manual import ROOT, blocks

PAGE = ROOT / "docs" / "extending.md"
MODULES = dict(zip(("mine", "bag", "once"), blocks(PAGE, "python"), strict=True)) | {
    name: blocks(ROOT / "docs" / page, "python")[-1]
    for name, page in (("gru", "models.md"), ("repeats", "scoring.md"), ("colours", "backbones.md"))
}
MODULES["odd"] = """
def flat(regions): return regions.mask[0]
class Wide:
    def __call__(self, stepper, max_words, count): return [1]
"""


@pytest.fixture
def printed(tmp_path, monkeypatch, scenes, finished_run, cli):
    """Runs the page's command that has some text, in a folder with the page's files."""
    for name, code in MODULES.items():
        (tmp_path / f"{name}.py").write_text(code)
        monkeypatch.delitem(sys.modules, name, raising=False)
    (tmp_path / "mine.yaml").write_text(blocks(PAGE, "yaml")[0])
    (tmp_path / "gru.yaml").write_text(blocks(ROOT / "docs" / "models.md", "yaml")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    places = {"data/synth": scenes, "runs/hsplan": finished_run}

    def run(text, *more):
        (line,) = [
            line for line in re.findall(r"(?m)captionplan (.*)", "".join(blocks(PAGE, "sh"))) if text in line
        ]
        result = cli(*(places.get(word, word) for word in shlex.split(line)), *more)
        assert result.status == 0, result.err
        return result

    yield run
    for name in MODULES:
        sys.modules.pop(name, None)


def test_a_planner_and_a_reward_in_one_short_file_train_and_appear_in_a_report(printed, tmp_path):
    assert len(MODULES["mine"].splitlines()) < 60
    assert f"{tmp_path / 'mine.py'} will be imported" in " ".join(printed("study", *QUICK).err.split())
    printed("report")
    with (tmp_path / "runs/mine/report/tables/mine.csv").open() as table:
        rows = {row["model"]: row for row in csv.DictReader(table)}
    assert list(rows) == ["pointer", "salience", "largest first"]
    assert all(0 < float(row["Fresh"]) <= 100 for row in rows.values())
    record = json.loads((tmp_path / "runs/mine/records/mine/salience.seed-0.json").read_text())
    recipe = record["models"][0]["recipe"]
    assert (recipe["model"]["planner"], "mine:Fresh" in recipe["scst"]["reward"]) == ("mine:Salience", True)
    run = tmp_path / "runs/mine/mine"
    before, after = (
        Checkpoint.load(run / f"salience/seed-0/{s}/model.ckpt").weights for s in ("pointer", "joint")
    )
    assert not torch.equal(*(own["pointer.planner.score.0.weight"] for own in (before, after)))
    assert not (run / "largest-first/seed-0/pointer").exists()


def test_a_rules_plan_is_its_regions_above_0_in_order(printed):
    seen = regions()
    plans = OwnPlanner("mine:largest_first", Sizes(WIDTH, WIDTH, 0, 9), stops=True)(seen).regions
    for plan, areas in zip(plans.tolist(), seen.areas.tolist(), strict=True):
        large = sorted((i for i, area in enumerate(areas) if area > 0.05), key=lambda i: -areas[i])
        assert plan == large + [-1] * (len(plan) - len(large))


def test_a_learning_planners_plans_have_probabilities_that_add_up_to_1(printed):
    seen = regions()
    seen = seen._replace(mask=seen.mask & (torch.arange(seen.mask.shape[1]) < 2))
    every = Plans(
        torch.tensor([[-1, -1], [0, -1], [1, -1], [0, 1], [1, 0]]), torch.zeros(5, dtype=torch.long)
    )
    planner = OwnPlanner("mine:Salience", Sizes(WIDTH, WIDTH, 0, 9), stops=True)
    assert planner.log_likelihood(None, seen, every).exp().sum().item() == pytest.approx(1)


def test_the_method_trains_its_own_stage_first(printed, tmp_path):
    printed("bag:BagFirst", "captioner.epochs=1", "logging.wandb=disabled")
    costs = Checkpoint.load(tmp_path / "runs/bag/scst/model.ckpt").cost
    assert [(cost["stage"], cost["epochs"]) for cost in costs] == [("bag", 2), ("captioner", 1), ("scst", 1)]


def test_the_search_writes_no_word_twice_and_is_in_the_record(printed, tmp_path):
    record = json.loads(printed("once:Once", "--json", "--out", "once.json").out)
    assert record["search"]["decoding"]["search"] == "once:Once"
    captions = [entry["caption"].split() for entry in json.loads((tmp_path / "once.json").read_text())]
    assert all(0 < len(words) == len(set(words)) for words in captions)


def test_a_models_own_plans_give_its_own_captions_again(printed, tmp_path):
    printed("--out own.json")
    printed("--plans own.json", "--out", "again.json")
    own, again = (json.loads((tmp_path / name).read_text()) for name in ("own.json", "again.json"))
    assert any(entry["plan"] for entry in own)
    assert again == own


def test_the_metric_and_the_backbone(printed, tmp_path, cli):
    assert captionplan.score(["a dog a dog"], metrics=["repeats:Repeats"]) == {"Repeats": 50}
    (tmp_path / "photos").mkdir()
    picture().save(tmp_path / "photos" / "a.png")
    assert cli("extract", "photos", "--out", "f.h5", "--backbone", "colours:MeanColour").status == 0
    assert FeatureFile(tmp_path / "f.h5")[0].features.shape == (1, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.planner=mine", "your.module:name"),
        ("model.planner=mine:Fresh", "is not a planner"),
        ("model.planner=odd:flat", "a score for each"),
        ("decoding.search=odd:flat", "is not a search"),
        ("decoding.search=nucleas", "beam, diverse, nucleus, top-k"),
    ],
)
def test_what_is_not_such_a_part_is_refused(printed, cli, scenes, change, message):
    refusal = cli("train", "hsplan-tiny", "--data", scenes, "--run", "run", *QUICK, change)
    assert (refusal.status, message in refusal.err) == (2, True), refusal.err


def test_a_search_that_gives_no_word_ids_is_refused(printed, cli, scenes, finished_run):
    refusal = cli("evaluate", finished_run, "--data", scenes, "--set", "decoding.search=odd:Wide")
    assert (refusal.status, "has to give word ids" in refusal.err) == (2, True)


def test_every_published_name_is_there_and_a_metric_needs_no_torch():
    assert {"Method", "Network", "Planner", "Backbone", "Metric", "Decoding"} <= set(extend.__all__)
    assert all(getattr(extend, name) is not None for name in extend.__all__)
    code = "import sys; from captionplan.extend import Score; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("asked", [False, True])
def test_the_current_folder_counts_only_when_asked_for(tmp_path, monkeypatch, asked):
    (tmp_path / "trap.py").write_text("open('ran', 'w').close()")
    (tmp_path / "r.json").write_text('{"1": "a dog"}')
    monkeypatch.setenv("PYTHONPATH", "." if asked else "")
    options = ["--references", "r.json", "--results", "r.json", "--metrics", "trap:Metric"]
    command = [sys.executable, "-m", "captionplan", "score", *options]
    err = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert ((tmp_path / "ran").exists(), "will be imported" in " ".join(err.split())) == (asked, asked)
