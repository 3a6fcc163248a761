import json
import subprocess
import sys

import pytest

from captionplan.data.synthetic import synth
from tests.samples import picture


def test_inspect_reads_every_stored_thing(cli, scenes, finished_run):
    features = json.loads(cli("inspect", scenes / "features.h5", "--json").out)
    assert (features["images"], features["width"], features["labelled"]) == (40, 64, True)
    assert max(features["top_labels"].values()) < sum(features["top_labels"].values()) <= features["regions"]
    dataset = json.loads(cli("inspect", scenes, "--json").out)
    assert features.items() <= dataset.items()
    assert (dataset["captions"], dataset["splits"]) == (200, {"train": 32, "val": 4, "test": 4})
    assert json.loads(cli("inspect", finished_run, "--json").out)["stages"]["scst"]["finished"]
    checkpoint = json.loads(cli("inspect", finished_run / "joint" / "model.ckpt", "--json").out)
    assert (checkpoint["stage"], checkpoint["vocabulary"]) == ("joint", dataset["vocabulary"])
    assert cli("inspect", scenes, "--plans", 3).out.count("plan:") == 3
    assert "stage: joint" in cli("inspect", finished_run / "joint").out


def test_evaluate_and_caption_print_json_alone(cli, scenes, finished_run):
    scored = json.loads(cli("evaluate", finished_run, "--data", scenes, "--json").out)
    assert scored["images"] == 4
    assert list(scored["scores"]) == ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr-D"]
    asked = cli("caption", "--run", finished_run, "--data", scenes, "--image", "scene00003.jpg", "--json")
    (result,) = json.loads(asked.out)
    assert (list(result), result["image"]) == (["image", "caption", "plan", "unsure"], "scene00003")


def test_an_oracle_score_says_so(cli, scenes, finished_run):
    assert "upper bound" in cli("evaluate", finished_run, "--data", scenes, "--oracle", "plans").out
    assert "upper bound" not in cli("evaluate", finished_run, "--data", scenes).out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train hsplan-tiny --data {data} --run new scst.lrr=1", "Did you mean scst.lr?"),
        ("train hsplan-tiny --data {data} --run new scst.freeze=[pointr]", "parts are reconstruction"),
        ("train hsplan-tiny --data {data} --run new --through jiont", "pointer, captioner, joint, scst"),
        ("train hsplan-tiny --data {data} --run new stages=[captioner,scst]", "would train the pointer"),
        ("train hsplan-tiny --data {data} --run new stages=[pointer,scst]", "can already write"),
        (
            "train hsplan-tiny --data {data} --run new scst.freeze=[reconstruction,encoder,writer]",
            "nothing to",
        ),
        ("train hsplan-tiny --data {data} --run new logging.project=a/b", "WANDB_ENTITY"),
        ("evaluate {run} --data {data} --out other/dataset.json", "not a results file"),
        ("evaluate {run} --data {data} --out a.png/results.json", "inside a file"),
        ("train hsplan-tinny --data {data} --run new", "hsplan-coco, hsplan-coco-large"),
        ("train hsplan-tiny --data nowhere --run new", "`captionplan prepare`"),
        ("train hsplan-tiny --data {data} --run new --init a.png", "not a whole checkpoint"),
        ("evaluate nowhere --data {data}", "`captionplan train`"),
        ("evaluate {data} --data {data}", "no finished stage"),
        ("evaluate {run} --data {data} --split dev", "train, val, test"),
        ("evaluate {run} --data {data} --stage pointer --out new", "cannot write captions yet"),
        ("caption a.png --run {run}", "cannot read photos"),
        ("caption b.png --run {run}", "no photo or folder at b.png"),
        ("caption --run {run} --data {data} --image 7", "look like scene00000"),
        ("caption --run {run} --data {data} --image scene00001 --phrase dog", "cannot take --phrase"),
        ("caption --run {run}", "either photos"),
        ("caption --run {run} --data {data} --image scene00001 --plan owl", "No 'owl' is among the labels"),
        ("caption --run {run} --data {data} --image scene00001 --plan 0,40", "no region 40. It has "),
        ("caption --run {run} --data {data} --image scene00001 --unconstrained", "for typed plans"),
        ("caption a.png --plan dog --phrase dog", "cannot take --phrase"),
        ("caption a.png --plan dog, grass", "commas and no spaces"),
        ("caption a.png --run hsplan --run compcap", "one --run"),
        ("gallery a.png --run compcap --plan dog", "does not plan"),
        ("gallery --run {run} --data {data} --out a.png", "not a gallery"),
        ("gallery --run {run} --run {run} --run {run} --data {data}", "not 3"),
        ("gallery --run {run} --data {data} --photos .", "no photo for scene"),
        ("gallery a.png --data {data}", "after --photos"),
        ("judge {run} {run} --out new", "--photos, or --data"),
        ("tally other/dataset.json other", "not a captionplan key"),
        ("extract nowhere --out new", "not a folder"),
        ("extract . --out new --labels nothing.txt", "nothing.txt"),
        (
            "prepare --captions c --features f.h5 --train t --val v --test t --out new",
            "`extract` or `import`",
        ),
        (
            "prepare --captions c --features {data}/features.h5 --train t --val v --test t --out new",
            "c: No such",
        ),
        ("synth --out other", "--overwrite"),
        ("synth --out a.png/new", "a.png"),
        ("inspect nowhere", "nothing at nowhere"),
    ],
)
def test_a_mistake_exits_2_with_the_remedy_and_writes_nothing(
    cli, scenes, finished_run, tmp_path, monkeypatch, command, message
):
    monkeypatch.chdir(tmp_path)
    synth(tmp_path / "other", 10, seed=9)
    picture().save("a.png")
    result = cli(*command.format(data=scenes, run=finished_run).split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "other"]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("cli.app", {"torch", "numpy", "h5py"}),
        ("data.prepare", {"torch"}),
        ("api", {"lightning", "torchmetrics", "transformers"}),
        (
            "experiments.study.running",
            {"stanza", "spacy", "transformers.modeling_utils"},
        ),
    ],
)
def test_heavy_imports_wait_until_they_are_needed(module, unwanted):
    code = f"import sys, captionplan.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not unwanted & set(loaded)
