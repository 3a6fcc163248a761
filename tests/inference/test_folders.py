"""Captioning many photos: files, sidecars, carrying on, and the Python interface."""

import csv
import json
import pickle
from pathlib import Path

import pytest
from rich.console import Console

import captionplan
from captionplan.inference import model as predictor
from captionplan.runtime import progress
from tests.samples import picture

SAID = "ein hund läuft über die wiese"
NAMES = ["photos/a.png", "photos/b.png", "photos/trip/c.png"]


@pytest.fixture
def caption(cli, photo_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos" / "trip").mkdir(parents=True)
    for i, name in enumerate(NAMES):
        picture(i).save(name)
    return lambda *options: cli("caption", "--run", photo_run, "--trust-code", "--plain", *options)


def rows(name, separator=","):
    text = Path(name).read_text(encoding="utf-8-sig")
    if name.endswith(".csv"):
        return list(csv.DictReader(text.splitlines(), delimiter=separator))
    return json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))


def cut_short(name):
    Path(name).write_bytes(Path(name).read_bytes()[:60])


@pytest.mark.parametrize("out", ["c.csv", "c.json", "c.jsonl"])
def test_a_file_is_written_and_then_added_to(caption, out):
    assert caption(NAMES[1], "--out", out).out == f"Captioned 1 image, into {out}\n"
    assert "--skip-existing" in caption("photos", "--out", out).err
    assert "1 of the 3 photos" in caption("photos", "--out", out, "--skip-existing").err
    assert [(row["image"], row["caption"]) for row in rows(out)] == [(NAMES[i], SAID) for i in (1, 0, 2)]
    before = Path(out).read_bytes()
    assert caption(Path("photos").absolute(), "--out", out, "--skip-existing").status == 0
    assert Path(out).read_bytes() == before
    assert caption(NAMES[0], "--out", out, "--overwrite").status == 0
    assert (len(rows(out)), sorted(path.name for path in Path().iterdir())) == (1, [out, "photos"])


def test_a_table_that_a_person_edited_and_saved_again_is_kept(caption):
    Path("c.csv").write_bytes("\ufeffNote;Caption;Image\r\n\r\nok;Mine, é;photos/b.png\r\n".encode())
    assert caption("photos", "--out", "c.csv", "--skip-existing").status == 0
    assert [list(row.values()) for row in rows("c.csv", ";")] == [
        ["ok", "Mine, é", NAMES[1]],
        ["", SAID, NAMES[0]],
        ["", SAID, NAMES[2]],
    ]


@pytest.mark.parametrize(
    ("out", "content"), [("c.csv", "a,b\n1,2\n"), ("c.json", '{"a": 1}'), ("c.jsonl", "x")]
)
def test_a_file_of_another_kind_is_left_alone(caption, out, content):
    Path(out).write_text(content)
    result = caption("photos", "--out", out, "--skip-existing")
    assert (result.status, "Choose another --out" in result.err, Path(out).read_text()) == (2, True, content)


@pytest.mark.parametrize("earlier", [None, f"image,caption\n{NAMES[0]},an old one\n"])
def test_a_stopped_job_goes_on_from_what_it_had(caption, earlier):
    if earlier:
        Path("c.csv").write_text(earlier)
    cut_short(NAMES[1])
    stopped = caption("photos", "--out", "c.csv", *["--overwrite"] * bool(earlier))
    assert (stopped.status, "--skip-bad" in stopped.err, Path("c.csv").exists()) == (2, True, bool(earlier))
    with Path("c.csv.partial").open("a") as journal:
        journal.write('[{"image": "photos/b')
    assert "--skip-existing" in caption("photos", "--out", "c.csv", "--skip-bad").err
    again = caption("photos", "--out", "c.csv", "--skip-existing", "--skip-bad")
    assert "2 of the 3 photos" in again.err
    assert f"Skipped: {NAMES[1]}" in again.err
    assert [(row["image"], row["caption"]) for row in rows("c.csv")] == [(name, SAID) for name in NAMES[::2]]


def test_a_row_with_no_caption_is_filled_where_it_stands(caption):
    Path("c.csv").write_text(f"image,caption,note\n{NAMES[2]}, ,redo\n{NAMES[0]},Mine,\n{NAMES[1]}\n")
    assert caption("photos", "--out", "c.csv", "--skip-existing").status == 0
    expected = [[NAMES[2], SAID, "redo"], [NAMES[0], "Mine", ""], [NAMES[1], SAID, ""]]
    assert [list(row.values()) for row in rows("c.csv")] == expected


def test_captions_reach_a_pipe_while_a_terminal_shows_the_bar(caption, monkeypatch):
    monkeypatch.setattr(predictor, "EVALUATION_BATCH", 1)
    monkeypatch.setattr(progress, "console", Console(stderr=True, force_terminal=True))
    assert caption("photos").out.count(SAID) == len(NAMES)


def test_no_readable_photo_is_a_fault_that_leaves_nothing(caption):
    cut_short(NAMES[0])
    result = caption(NAMES[0], "--skip-bad", "--out", "c.json")
    assert (result.status, [path.name for path in Path().iterdir()]) == (2, ["photos"])


def test_a_name_is_never_a_formula_and_is_still_the_photos_path(caption):
    picture().save("=1+1.png")
    assert caption("=1+1.png", "--out", "c.csv").status == 0
    assert rows("c.csv")[0]["image"] == "./=1+1.png"
    assert "1 of the 1 photos" in caption("=1+1.png", "--out", "c.csv", "--skip-existing").err


def test_no_sidecar_is_replaced_unasked(caption):
    (mine := Path("photos/a.TXT")).write_text("mine")
    assert (caption("photos", "--sidecar").status, Path("photos/b.txt").exists()) == (2, False)
    assert caption("photos", "--sidecar", "--skip-existing", "--cased").status == 0
    assert mine.read_text() == "mine"
    assert Path("photos/trip/c.txt").read_text(encoding="utf-8") == "Ein Hund läuft über die Wiese.\n"
    assert caption("photos", "--sidecar", "--overwrite").status == 0
    assert mine.read_text(encoding="utf-8") == f"{SAID}\n"
    picture().save("photos/b.jpg")
    assert "both photos/b.jpg and photos/b.png" in caption("photos", "--sidecar", "--overwrite").err


def test_a_ban_holds_for_a_model_with_no_plan(caption):
    (entry,) = json.loads(caption(NAMES[0], "--ban", "Hund,die wiese", "--json").out)
    assert "hund" not in entry["caption"].split()
    assert "die wiese" not in entry["caption"]


def test_python_takes_lists_and_folders(caption, photo_run):
    model = captionplan.load(photo_run, trust_code=True)
    assert [result.image for result in model.caption("photos")] == NAMES
    results = model.caption([picture(), picture(1), NAMES[0], Path(NAMES[0])], cased=True)
    assert [result.image for result in results] == ["the image", "the image", NAMES[0], NAMES[0]]
    assert {result.caption for result in results} == {"Ein Hund läuft über die Wiese."}
    assert "data:image/jpeg" in results[2]._repr_html_()
    assert pickle.loads(pickle.dumps(results)) == results
    assert model.caption([]) == []
    cut_short(NAMES[1])
    assert [result.image for result in model.caption("photos", skip_bad=True)] == NAMES[::2]
