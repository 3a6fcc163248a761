"""What releases stored still opens: the tiny files in 3ba77fd/, and larger ones beside the public data."""

import csv
import json
import shutil
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import pytest
import torch

import captionplan
from captionplan.pages.live.album import Album
from tests.released.compare import TINY, changes, read_json
from tests.samples import see_in_fp32


@dataclass(frozen=True)
class Run:
    source: str  # "tiny" or "full"
    folder: str
    recipe: str
    data: str = "scenes"
    split: str = "test"  # which its record is of

    @property
    def record(self):
        (path,) = Path(self.folder, "records").glob(f"*-{self.split}.json")
        return path

    @property
    def captions(self):
        return Path(self.folder, "captions", self.record.name)


FINISHED = [
    Run("tiny", "studies/small/hsplan/seed-0", "hsplan.yaml", split="train"),
    Run("tiny", "studies/small/compcap/seed-0", "compcap.yaml", split="train"),
    Run("tiny", "studies/small/lstm-a5/seed-0", "lstm-a5.yaml", split="train"),
    Run("tiny", "tagged-run", "tagged.yaml", data="tagged", split="train"),
    Run("full", "hsplan-run", "hsplan-tiny"),
    Run("full", "compcap-run", "compcap-tiny"),
]
PRINTED = read_json(TINY / "printed.json")
STUDY = ["study", "small.yaml", "--data", "scenes", "--run", "studies"]
PHOTOS = ["000000012280.jpg", "000000020247.jpg", "000000057597.jpg"]


def case(source, *values, name=""):
    marks = [pytest.mark.real_data] if source != "tiny" else []
    return pytest.param(source, *values, marks=marks, id=f"{source} {name}".strip())


each_run = pytest.mark.parametrize(
    ("copy", "run"), [case(run.source, run, name=run.recipe) for run in FINISHED], indirect=["copy"]
)


@pytest.fixture
def full(real_data):
    folder = real_data.parent / "released" / "3ba77fd"
    if not folder.is_dir():
        pytest.skip("there is no released/ beside the public data")
    return folder


@pytest.fixture
def copy(request, tmp_path, monkeypatch):
    """Work inside a copy of the tiny files, or of a release's full ones."""
    monkeypatch.chdir(tmp_path)
    if getattr(request, "param", "tiny") == "tiny":
        shutil.unpack_archive(TINY / "files.tar.xz", filter="data")
        for recipe in TINY.glob("*.yaml"):
            shutil.copyfile(recipe, recipe.name)
        return
    source = request.getfixturevalue("full")
    source = source if request.param == "full" else source.with_name(request.param)
    for path in filter(Path.is_file, source.rglob("*")):  # copytree would keep the folders read-only
        target = path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


@pytest.fixture
def succeed(cli):
    def run(*arguments):
        result = cli(*arguments)
        assert result.status == 0, result.err
        return result.out

    return run


def contents(folder, pattern="*"):
    """A digest of each file, locks aside."""
    files = filter(Path.is_file, Path(folder).rglob(pattern))
    return {path: sha256(path.read_bytes()).hexdigest() for path in files if not path.name.startswith(".")}


def result_in(record):
    """A record without what depends on the machine, the commit or the version."""
    return {
        key: value for key, value in read_json(record).items() if key not in ("cost", "commit", "version")
    }


def logged(run, column):
    logs = sorted(Path(run).glob("captioner/log/*/metrics.csv"))
    rows = [row for log in logs for row in csv.DictReader(log.read_text().splitlines())]
    return [float(row[column]) for row in rows if row.get(column)]


def table(path):
    """A report's CSV file, by row and column."""
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines(), quoting=csv.QUOTE_NONNUMERIC)
    return {row["model"]: row for row in rows}


@each_run
def test_the_same_command_finds_a_run_finished(copy, run, succeed):
    before = contents(run.folder)
    succeed("train", run.recipe, "--data", run.data, "--run", run.folder)
    assert contents(run.folder) == before


@each_run
def test_evaluating_again_gives_the_same_captions_and_record(copy, run, succeed):
    record, captions = run.record, run.captions
    result, written = result_in(record), read_json(captions)
    record.unlink()
    captions.unlink()
    succeed("evaluate", run.folder, "--data", run.data, "--split", run.split, "--out", "results.json")
    results = [{key: entry[key] for key in ("image_id", "caption")} for entry in read_json("results.json")]
    assert results == read_json(captions) == written
    assert changes(result, read_json(record)) == []


@each_run
def test_python_gives_the_same_caption_with_its_plan_or_phrases(copy, run):
    first = read_json(run.record)["captions"][0]
    result = captionplan.load(run.folder).caption(first["image_id"], data=run.data, cased=False)
    assert (result.image, result.caption) == (first["image_id"], first["caption"])
    assert [step.label for step in result.plan] == first.get("plan", [])
    assert [phrase.text for phrase in result.phrases] == first.get("phrases", [])


@each_run
def test_every_stages_checkpoint_opens(copy, run, succeed):
    found = {
        path.parent.name: json.loads(succeed("inspect", path, "--json"))
        for path in Path(run.folder).glob("*/model.ckpt")
    }
    (model,) = read_json(run.record)["models"]
    assert set(found) == {cost["stage"] for cost in model["cost"]}
    kept = {key: model[key] for key in ("id", "parent", "dataset", "recipe", "validation")}
    assert changes(kept, found[model["stage"]]) == []


@each_run
def test_a_report_shows_a_records_score(copy, run, succeed):
    succeed("report", run.record, "--out", "report")
    (path,) = Path("report/tables").glob("*.csv")
    (row,) = table(path).values()
    assert row["CIDEr-D"] == pytest.approx(read_json(run.record)["scores"]["CIDEr-D"], abs=1e-3)


second_release = pytest.mark.parametrize("copy", [case("35dbbfa")], indirect=True)


@second_release
def test_a_word_plan_run_is_finished_and_it_and_its_export_caption_as_they_did(copy, succeed):
    before = contents("wordplan-run")
    succeed("train", "wordplan-tiny", "--data", "base", "--run", "wordplan-run")
    assert contents("wordplan-run") == before
    succeed("report", "wordplan-run", "--out", "report")
    then = [entry["caption"] for entry in read_json("wordplan.results.json")]
    for run in ("wordplan-run", "wordplan-export"):
        succeed("evaluate", run, "--data", "base", "--out", f"{run}.json")
        assert [entry["caption"] for entry in read_json(f"{run}.json")] == then


@second_release
@pytest.mark.parametrize("data", ["base", "shapes"])
def test_a_dataset_trains_and_evaluates(copy, data, succeed):
    short = [f"{stage}.{key}=1" for stage in ("text", "planner", "captioner") for key in ("epochs", "passes")]
    options = ["--through", "captioner", "model.width=16", "logging.wandb=disabled", *short]
    succeed("train", "wordplan-tiny", "--data", data, "--run", "new", *options)
    assert json.loads(succeed("evaluate", "new", "--data", data, "--json"))["images"] > 0


@second_release
def test_a_fine_tuned_run_names_its_shapes_and_can_be_tuned_again(copy, succeed, monkeypatch):
    see_in_fp32(monkeypatch)
    options = ["--run", "finetuned", "--set", "precision=fp32", "--plain", "--json"]
    now = json.loads(succeed("caption", "photos", *options))
    then = read_json("finetuned.captions.json")
    assert [entry["caption"] for entry in now] == [entry["caption"] for entry in then]
    short = [f"{stage}.{key}=1" for stage in ("planner", "captioner") for key in ("epochs", "passes")]
    succeed(
        "finetune", "photos", "--captions", "captions.csv", "--from", "finetuned", "--out", "again", *short
    )
    assert captionplan.load("again").caption(then[0]["image"]).caption


@second_release
def test_a_correction_is_still_there_after_another_is_saved(copy):
    then, album = (
        read_json("corrections/corrections.json")["captions"],
        Album({"a": Path("a.jpg")}, Path("corrections")),
    )
    album.correct(album.listed()[0], "Another.")
    assert album.corrections() == then | {str(Path("a.jpg").absolute()): "Another."}


@pytest.mark.parametrize("copy", [case("full")], indirect=True)
@pytest.mark.parametrize("name", ["hsplan", "compcap"])
def test_a_results_file_gets_its_records_scores(copy, name, succeed):
    (record,) = Path(f"{name}-run/records").glob("*.json")
    found = succeed("score", "--references", "scenes", "--results", f"{name}.results.json", "--json")
    assert changes(read_json(record)["scores"], json.loads(found)["scores"]) == []


@pytest.mark.parametrize("copy", [case("tiny"), case("full")], indirect=True)
def test_tally_reads_the_key_and_the_answers(copy, succeed):
    key, answers = read_json("judging/key.json"), read_json("judging/answers.json")
    found = json.loads(succeed("tally", "judging/key.json", "judging/answers.json", "--json"))
    assert (found["runs"], found["judges"]) == (key["runs"], [answers["judge"]])
    for criterion in answers["choices"][0]:
        choices = [choice[criterion] for choice in answers["choices"]]
        wins = [choice == pair["first_is"] for choice, pair in zip(choices, key["pairs"], strict=True)]
        verdict = found["criteria"][criterion]
        assert verdict["win"] == sum(wins) / len(choices)
        assert verdict["tie"] == choices.count("tie") / len(choices)


@pytest.mark.parametrize("command", PRINTED)
def test_json_output_keeps_its_keys_and_values(copy, command, succeed):
    plain = ["--plain"] * command.startswith("caption")
    assert changes(PRINTED[command], json.loads(succeed(*command.split(), *plain, "--json"))) == []


def test_a_run_stopped_within_an_epoch_ends_as_one_that_was_not(copy, succeed):
    unstopped = "studies/small/updown/seed-0"
    first_log = contents("stopped-run", "metrics.csv")
    succeed("train", "updown.yaml", "--data", "scenes", "--run", "stopped-run")

    assert first_log.items() <= contents("stopped-run").items()
    assert logged("stopped-run", "val/caption_loss") == pytest.approx(
        logged(unstopped, "val/caption_loss"), rel=1e-4
    )
    then, now = (torch.load(f"{run}/captioner/model.ckpt") for run in (unstopped, "stopped-run"))
    assert now["id"] == then["id"]
    torch.testing.assert_close(now["weights"], then["weights"], atol=1e-2, rtol=0)


@pytest.mark.parametrize("copy", [case("full")], indirect=True)
@pytest.mark.slow
def test_the_stopped_transformer_carries_on_from_its_second_epoch_and_writes(copy, succeed):
    """Sixty epochs magnify a processor's rounding, so the captions are not compared with stored ones."""
    options = ["captioner.epochs=60", "logging.wandb=disabled", "--through", "captioner"]
    succeed("train", "transformer-tiny", "--data", "scenes", "--run", "stopped-run", *options)
    losses = logged("stopped-run", "val/caption_loss")
    assert len(losses) == 60  # the first epoch was not trained again
    assert min(losses) < losses[0] / 2

    succeed("evaluate", "stopped-run", "--data", "scenes", "--out", "results.json")
    assert len({result["caption"] for result in read_json("results.json")}) > 1


def test_the_same_command_finds_a_study_done(copy, succeed):
    results = {path: result_in(path) for path in Path("studies").rglob("records/**/*.json")}
    runs = contents("studies/small")
    succeed(*STUDY)
    assert contents("studies/small") == runs  # where training or evaluating would write
    assert set(Path("studies").rglob("records/**/*.json")) == set(results)  # none moved to .superseded
    for path, result in results.items():
        assert changes(result, read_json(path), path.name) == []


def test_a_study_makes_its_lost_records_again_without_training(copy, succeed):
    results = {path: result_in(path) for path in Path("studies/records").rglob("*.json")}
    checkpoints = contents("studies", "*.ckpt")
    shutil.rmtree("studies/records")
    succeed(*STUDY)
    assert contents("studies", "*.ckpt") == checkpoints
    for path, result in results.items():
        assert changes(result, read_json(path), path.name) == []


def test_a_studys_report_has_the_same_table(copy, succeed):
    succeed("report", "studies", "--out", "report")
    (then,) = Path("tables").glob("*.csv")
    assert changes(table(then), table(Path("report", then))) == []


@pytest.mark.real_data
@pytest.mark.skipif(torch.cuda.is_available(), reason="the stored captions are a CPU's")
@pytest.mark.parametrize("name", ["hsplan", "compcap"])
def test_a_shipped_model_gives_the_same_captions_from_photos(name, full, real_data, succeed):
    """In fp32, which every processor has. For these photos 3ba77fd wrote the same in fp32 and in bf16."""
    photos = [real_data / "coco" / "photos" / photo for photo in PHOTOS]
    found = json.loads(
        succeed("caption", *photos, "--run", name, "--set", "precision=fp32", "--plain", "--json")
    )
    stored = read_json(full / "shipped-captions.json")[name]
    assert [result["caption"] for result in found] == [stored[photo] for photo in PHOTOS]
