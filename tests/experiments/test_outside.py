"""A results file goes wherever a run does."""

import csv
import json

import pytest

from captionplan.experiments.evaluate import evaluate
from tests.samples import SMALL, picture


@pytest.fixture
def folder(finished_run, dataset, tmp_path, monkeypatch):
    """`same.json` has a record's captions in reverse order, and `theirs.csv` each image's first reference."""
    monkeypatch.chdir(tmp_path)
    record = evaluate([finished_run], dataset.folder, "test")
    record.save(tmp_path / "record.json")
    (tmp_path / "same.json").write_text(json.dumps(record.captions[::-1]))
    rows = [f"{own.id},Look: {own.references[0]}!" for own in dataset.images if own.split == "test"]
    (tmp_path / "theirs.csv").write_text("\n".join(["image,caption", *rows]))
    (tmp_path / "truth.json").write_text(json.dumps({own.id: own.references for own in dataset.images}))
    return tmp_path


def table(path):
    with path.open() as file:
        return {row["model"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize("as_file", [False, True])
def test_in_a_report_it_is_paired_with_the_records_and_has_no_cost(folder, scenes, cli, as_file):
    references = "truth.json" if as_file else scenes
    assert (
        cli(
            "report", "record.json", "same.json", "theirs.csv", "--references", references, "--out", "r"
        ).status
        == 0
    )
    ours, same, theirs = table(folder / "r/tables/records.csv").values()
    assert (same["model"], same["CIDEr-D"], theirs["model"]) == ("same", ours["CIDEr-D"], "theirs")
    assert [float(same[f"difference {end}"]) for end in ("low", "high")] == [0, 0]
    assert float(theirs["difference"]) > 0
    assert [bool(row["parameters (M)"] or row["training (min)"]) for row in (ours, theirs)] == [True, False]


def test_against_other_references_it_stands_apart(folder, dataset, cli):
    (folder / "few.json").write_text(json.dumps({own.id: own.references[1:2] for own in dataset.images}))
    result = cli("report", "record.json", "same.json", "--references", "few.json", "--out", "r")
    assert (result.status, len(list(folder.glob("r/tables/*.csv")))) == (0, 2)
    refusal = cli("report", "same.json", "--out", "r")
    assert (refusal.status, "add --references" in refusal.err) == (2, True)


def test_as_a_studys_row_it_is_scored_again_when_it_changes(folder, scenes, cli):
    rows = "[{name: NIC, recipe: nic-tiny, through: captioner}, {name: X, results: theirs.csv}]"
    (folder / "s.yaml").write_text(f"seeds: [0, 1]\nrows: {rows}")
    command, scores = (
        ["study", "s.yaml", "--data", scenes, "--run", "run", *SMALL, "captioner.epochs=1"],
        [],
    )
    for _ in range(2):
        assert cli(*command).status == cli("report", "run", "--out", "r").status == 0
        scores.append(float(table(folder / "r/tables/s.csv")["X"]["CIDEr-D"]))
        (folder / "theirs.csv").write_text((folder / "same.json").read_text())
    assert scores[0] > scores[1]
    refusal = cli(*command, "--split", "val")
    assert (refusal.status, "no caption for 4 of the val images" in refusal.err) == (2, True)


def test_in_a_gallery_and_on_a_judging_page(folder, finished_run, scenes, cli):
    runs = ["--run", "theirs.csv", "--run", finished_run, "--data", scenes]
    assert cli("gallery", *runs, "--split", "test").status == 0
    assert (folder / "gallery.html").read_text().count("Look: ") == 4
    assert "Check --split" in cli("gallery", *runs).err
    assert cli("judge", finished_run, "theirs.csv", "--data", scenes, "--out", "j").status == 0
    pairs = json.loads((folder / "j/key.json").read_text())["pairs"]
    assert [own["captions"][own["first_is"] == "a"][:5] for own in pairs] == ["look "] * 4


def test_two_files_about_photos_need_no_model(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for name in "123":
        picture().save(tmp_path / "photos" / f"{name}.jpg")
    (tmp_path / "a.json").write_text('{"1": "a <b>cat", "2": "a cat"}')
    (tmp_path / "b.json").write_text('{"1.jpg": "a dog", "2.jpg": "a dog", "3.jpg": "a dog"}')
    result = cli("gallery", "photos", "--run", "a.json", "--run", "b.json")
    page = (tmp_path / "gallery.html").read_text()
    assert (result.status, page.count("a dog"), "<b>cat" in page) == (0, 2, False)
    assert cli("judge", "a.json", "b.json", "--photos", "photos", "--out", "j").status == 0


def test_each_command_takes_the_field_that_it_asks_for(folder, scenes, dataset, cli):
    rows = [f"{own.id},{own.references[0]},a red thing" for own in dataset.images if own.split == "test"]
    (folder / "two.csv").write_text("\n".join(["image,caption,model_output", *rows]))
    for command in (
        ["report", "two.csv", "--references", scenes, "--out", "r"],
        ["gallery", "--run", "two.csv", "--data", scenes, "--split", "test"],
        ["judge", "two.csv", "two.csv", "--data", scenes, "--out", "j"],
    ):
        assert "--caption-field" in cli(*command).err
        assert cli(*command, "--caption-field", "model_output").status == 0
    for key, status in (("table", 2), ("caption_field", 0)):
        (folder / "s.yaml").write_text(f"rows: [{{name: X, results: two.csv, {key}: model_output}}]")
        result = cli("study", "s.yaml", "--data", scenes, "--run", "run")
        assert (result.status, "`caption_field`" in result.err) == (status, status == 2)
