import json
import shutil
import subprocess
import sys
from pathlib import Path

import pycocoevalcap.spice.spice
import pytest

from captionplan.experiments.evaluate import evaluate
from captionplan.experiments.score import score_files
from captionplan.metrics import java
from captionplan.runtime.errors import InputError

TRUTHS = {
    1: ["A dog runs on the grass.", "a brown dog outside"],
    2: ["Two cats sleep on a sofa."],
    3: ["A man rides a red bike.", "A cyclist on a road", "someone is cycling"],
}
CLEAN = {1: "a dog on the grass", 2: "two cats on a bed", 3: "a man on a red bike"}


def files(folder, results=CLEAN, truths=TRUTHS):
    annotations = [{"image_id": i, "caption": text} for i, texts in truths.items() for text in texts]
    (folder / "refs.json").write_text(json.dumps({"annotations": annotations}))
    pairs = results.items() if isinstance(results, dict) else results
    (folder / "results.json").write_text(json.dumps([{"image_id": i, "caption": c} for i, c in pairs]))
    return folder / "refs.json", folder / "results.json"


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    def install(job, version="echo 'openjdk version \"1.8.0\"' >&2"):
        (tmp_path / "bin").mkdir(exist_ok=True)
        (tmp_path / "bin" / "java").write_text(
            f'#!/bin/sh\nif [ "$2" = -version ]; then {version}; else {job}; fi'
        )
        (tmp_path / "bin" / "java").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    return install


@pytest.mark.parametrize(
    "results",
    [
        *({**CLEAN, 1: f"a dog{gap}on the grass"} for gap in ("\r", "\n", "\u2028", "\r\n", "\v")),
        {i: f"{caption.title()}." for i, caption in CLEAN.items()},
        {str(i): CLEAN[i] for i in (3, 1, 2)},
        {f"COCO_val2014_{i:012d}.jpg": caption for i, caption in CLEAN.items()},
    ],
)
def test_how_results_are_spelled_changes_no_score(tmp_path, results):
    assert score_files(*files(tmp_path, results)).scores == score_files(*files(tmp_path)).scores


@pytest.mark.parametrize(
    "text",
    ["image_id,caption,prediction\n1,a dog,\n2,x,two cats\n3,y,a man", "1,\n2,two cats\n3,a man"],
)
def test_results_in_a_table_are_the_systems_column_and_lose_no_row(tmp_path, text):
    references, results = files(tmp_path, {1: "", 2: "two cats", 3: "a man"})
    (tmp_path / "results.csv").write_text(text)
    assert score_files(references, tmp_path / "results.csv").scores == score_files(references, results).scores


def test_an_empty_caption_is_scored_as_no_words(tmp_path):
    scored = score_files(*files(tmp_path, {1: "", 2: TRUTHS[2][0], 3: ""}))
    assert (scored.images, scored.scores["ROUGE-L"]) == (3, pytest.approx(100 / 3))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({**CLEAN, 77: "a yak"}, "no references.*: 77"),
        ([*CLEAN.items(), ("2", "a cat")], "the id 2"),
        ({}, "no captions"),
    ],
)
def test_a_stranger_or_a_repeat_is_refused_by_name(tmp_path, results, message):
    with pytest.raises(InputError, match=message):
        score_files(*files(tmp_path, results))


def test_some_images_are_scored_as_if_there_were_no_others_and_the_count_is_said(tmp_path, cli):
    references, results = files(tmp_path, {1: CLEAN[1], 3: CLEAN[3]})
    shown = cli("score", "--references", references, "--results", results)
    assert "no stated split, 2 of 3 images" in shown.out
    assert "Scorer: captionplan" in shown.out
    some = score_files(references, results).scores
    assert (
        some == score_files(*files(tmp_path, {1: CLEAN[1], 3: CLEAN[3]}, {1: TRUTHS[1], 3: TRUTHS[3]})).scores
    )


def test_one_image_gets_a_warning_beside_clean_json(tmp_path, cli):
    references, results = files(tmp_path, {1: CLEAN[1]})
    shown = cli("score", "--references", references, "--results", results, "--json")
    assert "CIDEr-D is meaningless" in shown.err
    assert json.loads(shown.out)["images"] == 1


def test_a_dataset_folder_gives_evaluates_scores_and_says_that_its_split_is_made_up(
    scenes, finished_run, tmp_path, cli
):
    data = shutil.copytree(scenes, tmp_path / "data")
    manifest = json.loads((data / "dataset.json").read_text())
    (data / "dataset.json").write_text(json.dumps(manifest | {"made_up": ["test"]}))
    checkpoint = shutil.copy(finished_run / "scst" / "model.ckpt", tmp_path)
    assert "made-up test split, 4 images" in cli("evaluate", checkpoint, "--data", data).out
    (saved,) = tmp_path.glob("captions/*.json")
    assert "made-up test split, 4 images" in cli("score", "--references", data, "--results", saved).out
    assert score_files(data, saved).scores == evaluate([Path(checkpoint)], data).scores


def test_captions_are_saved_before_they_are_scored(scenes, finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr("captionplan.metrics.overlap._corpus", None)
    with pytest.raises(TypeError):
        evaluate([Path(shutil.copy(finished_run / "scst" / "model.ckpt", tmp_path))], scenes)
    assert len(json.loads(next(tmp_path.glob("captions/*.json")).read_text())) == 4


def test_scoring_needs_neither_torch_nor_java(tmp_path):
    code = "import sys, pathlib as p, captionplan.experiments.score as s;"
    code += "s.score_files(*map(p.Path, sys.argv[1:]));"
    command = [sys.executable, "-c", f"{code} sys.exit('torch' in sys.modules)", *files(tmp_path)]
    assert subprocess.run(command, env={"PATH": ""}).returncode == 0


@pytest.mark.real_data
def test_published_systems_get_their_known_scores(real_data):
    folder = real_data / "coco" / "results"
    for name, expected in json.loads((folder / "expected-scores.json").read_text()).items():
        found = score_files(real_data / "coco" / "captions_val2017.json", folder / name).scores
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=0.001)


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
@pytest.mark.slow
def test_meteor_equals_pycocoevalcaps_whatever_is_inside_the_captions(tmp_path):
    from pycocoevalcap.meteor.meteor import Meteor

    results = {1: "A dog\non the\u2028grass.", 2: "", 3: "a man ||| on a\rred bike"}
    found = score_files(*files(tmp_path, results, TRUTHS | {2: ["Two cats ||| on a sofa"]}), "meteor")
    truths = {i: [text.lower().rstrip(".") for text in texts] for i, texts in TRUTHS.items()}
    clean = {1: [CLEAN[1]], 2: [""], 3: ["a man | | | on a red bike"]}
    expected = Meteor().compute_score(truths | {2: ["two cats | | | on a sofa"]}, clean)[0]
    assert found.scores == {"METEOR": pytest.approx(100 * expected)}
    assert expected > 0.1


@pytest.mark.parametrize(
    ("java_script", "reason"),
    [
        (
            {"job": ":", "version": "echo 'Could not reserve enough space'; exit 1"},
            "Could not reserve enough",
        ),
        ({"job": ":", "version": "sleep 100"}, "without an answer"),
        ({"job": "echo OutOfMemoryError >&2; exit 1"}, "OutOfMemoryError"),
        ({"job": "sleep 100"}, "without an answer"),
    ],
)
def test_a_java_that_fails_or_hangs_costs_only_meteor(tmp_path, fake_java, monkeypatch, java_script, reason):
    fake_java(**java_script)
    if "answer" in reason:
        monkeypatch.setattr(java, "PROBE_SECONDS", 1)
        monkeypatch.setitem(java.SECONDS, "METEOR", (1, 0))
    found = score_files(*files(tmp_path), "meteor,cider")
    assert reason in found.unavailable["METEOR"]
    assert list(found.scores) == ["CIDEr-D"]


def test_without_java_evaluate_says_so_and_keeps_the_rest(scenes, finished_run, monkeypatch, cli):
    monkeypatch.setenv("PATH", "")
    shown = cli("evaluate", finished_run, "--data", scenes, "--metrics", "BLEU,METEOR,SPICE", "--json")
    record = json.loads(shown.out)
    assert (shown.status, list(record["unavailable"]), len(record["scores"])) == (1, ["METEOR", "SPICE"], 4)
    assert "no `java` on PATH" in shown.err


@pytest.mark.skipif(sys.platform != "linux", reason="the cache is moved with XDG_CACHE_HOME")
def test_spice_is_called_through_pycocoevalcap_and_writes_nothing_in_its_package(
    tmp_path, fake_java, monkeypatch
):
    """Java and CoreNLP are stand-ins here, so this shows the call and not the score."""
    package = Path(pycocoevalcap.spice.spice.__file__).parent
    before = {path for path in package.rglob("*") if "__pycache__" not in path.parts}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "captionplan/spice/lib").mkdir(parents=True)
    (tmp_path / "captionplan/spice/lib/stanford-corenlp-3.6.0.jar").touch()
    (tmp_path / "jar.py").write_text(
        "import json, os, sys\nassert os.path.isfile(sys.argv[3])\n"
        "job = json.load(open(sys.argv[4]))\n"
        "scores = [e | {'scores': {'All': {'f': len(e['refs']) / 10}}} for e in job]\n"
        "json.dump(scores, open(sys.argv[sys.argv.index('-out') + 1], 'w'))"
    )
    fake_java(f'{sys.executable} {tmp_path / "jar.py"} "$@"')
    assert score_files(*files(tmp_path), "spice").scores == {"SPICE": pytest.approx(20)}
    assert {path for path in package.rglob("*") if "__pycache__" not in path.parts} == before
    fake_java(":", "echo 'openjdk version \"17.0.15\"'")
    assert "needs Java 8" in score_files(*files(tmp_path), "spice").unavailable["SPICE"]


def test_unsplit_text_draws_a_warning_and_can_be_scored_by_character(tmp_path, cli):
    truths = {1: ["一只 白 猫 在 沙发 上 睡觉"], 2: ["两个 孩子 在 草地 上 踢球"], 3: ["แมวดำ นอน อยู่ บน โต๊ะ"]}
    references, results = files(tmp_path, {i: own[0].replace(" ", "") for i, own in truths.items()}, truths)
    command = ["score", "--references", references, "--results", results, "--json"]
    assert "the results are not split into words" in cli(*command).err
    shown = cli(*command, "--split-characters")
    assert json.loads(shown.out)["scores"]["CIDEr-D"] == pytest.approx(1000)
    assert "split by character" in json.loads(shown.out)["scorer"]
    assert shown.err == ""
