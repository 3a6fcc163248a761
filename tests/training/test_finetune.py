import json

import pytest

import captionplan
from captionplan.models.checkpoint import Checkpoint
from captionplan.training.run_folder import find_checkpoint
from tests.samples import paint

KNOWN = {"red": "a dog on the grass", "blue": "a boat near the beach"}
SHORT = ["planner.epochs=1", "planner.passes=5", "captioner.epochs=1"]
LEARNS = [*SHORT, "captioner.passes=40", "captioner.lr=0.01"]


@pytest.fixture
def finetune(cli, painter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *options: cli("finetune", "mine", "--out", "out", "--from", painter / "run", *options)


def test_it_learns_new_words_and_keeps_what_it_knew(finetune, painter, tmp_path):
    paint(tmp_path / "mine", {"green": "A frog on the grass.", "yellow": "A duck near a boat."}, each=6)
    result = json.loads(finetune("--json", *LEARNS).out)
    assert (result["trained_on"], result["held_out"], result["kept_starting_weights"]) == (12, [], False)
    assert (result["before"], result["after"]) == (None, None)
    assert list(Checkpoint.load(tmp_path / "out" / "model.ckpt").validation) == ["epoch"]
    old, new = (
        Checkpoint.load(find_checkpoint(run)).vocabulary.words for run in (painter / "run", tmp_path / "out")
    )
    assert (new[: len(old)], set(new[len(old) :])) == (old, {"frog", "duck"})
    model = captionplan.load("out")
    assert "frog" in model.caption("mine/green0.png").caption
    assert "dog" in model.caption(painter / "photos" / "red0.png").caption
    assert "--overwrite" in finetune().err


def test_it_learns_another_language_from_a_spreadsheet_with_other_photos_in_it(finetune, tmp_path):
    said = {"red": "Ein Hund läuft auf der Wiese.", "blue": "Ein Boot fährt vor dem Strand."}
    paint(tmp_path / "mine" / "trip", said, each=6)
    rows = [f"mine/trip/{colour}{n}.png;{text}" for colour, text in said.items() for n in range(8)]
    (tmp_path / "de.csv").write_text("\r\n".join(["Image;Caption", *rows]), encoding="utf-8-sig")
    result = finetune("--captions", "de.csv", *LEARNS)
    assert "Left out the captions of 4 photos" in result.err
    assert ("no score" in result.out, "CIDEr-D" in result.out + result.err) == (True, False)
    written = captionplan.load("out").caption("mine/trip/red0.png", cased=True)
    assert (written.caption, written.plan[0].label) == (said["red"], "hund")


@pytest.fixture
def small_trial(monkeypatch):
    monkeypatch.setattr("captionplan.training.finetune.FEWEST_FOR_A_TRIAL", 12)
    monkeypatch.setattr("captionplan.training.finetune.FEWEST_HELD_OUT", 8)


def test_after_a_trial_it_learns_every_caption_and_never_holds_those_photos_out_again(
    finetune, small_trial, tmp_path
):
    paint(tmp_path / "mine", {"green": "a frog", "yellow": "a duck"}, each=6)
    names = {f"rex{path.stem}": path for path in tmp_path.glob("mine/*.txt")}
    for name, path in names.items():
        path.write_text(f"{path.read_text()} called {name}")
    result = json.loads(finetune("--json", *SHORT, "captioner.passes=2").out)
    assert (result["trained_on"], len(result["held_out"]), result["learnt_held_out"]) == (12, 8, True)
    model = Checkpoint.load(tmp_path / "out" / "model.ckpt")
    assert set(names) <= set(model.vocabulary.words)
    assert list(model.validation) == ["epoch"]

    paint(tmp_path / "mine" / "more", {"red": "a dog"}, each=1)
    again = finetune("--json", "--from", "out", "--out", "again", *SHORT, "captioner.passes=1")
    assert (json.loads(again.out)["trained_on"], json.loads(again.out)["held_out"]) == (13, [])


def test_two_photos_that_are_marked_val_cannot_undo_the_training(finetune, painter, tmp_path):
    paint(tmp_path / "mine", KNOWN, each=4)
    splits = ["val", "train", "", ""]
    rows = [
        f"{colour}{n}.png,{split},{text}\n"
        for colour, text in KNOWN.items()
        for n, split in enumerate(splits)
    ]
    (tmp_path / "c.csv").write_text("image,split,caption\n" + "".join(rows))
    result = json.loads(finetune("--captions", "c.csv", "--json", *SHORT, "captioner.lr=3").out)
    assert result["after"] < result["before"]
    assert (result["trained_on"], result["interval"], result["kept_starting_weights"]) == (6, None, False)


def test_it_keeps_the_starting_weights_if_enough_photos_find_them_better(
    finetune, painter, tmp_path, monkeypatch
):
    monkeypatch.setattr("captionplan.training.finetune.FEWEST_FOR_A_TRIAL", 40)
    paint(tmp_path / "mine", KNOWN, each=25)
    result = finetune(*SHORT, "captioner.lr=3")
    assert "keeps the starting weights" in result.out
    assert (tmp_path / "out" / "model.ckpt").read_bytes() == find_checkpoint(painter / "run").read_bytes()


@pytest.mark.parametrize(
    ("each", "options", "message"),
    [
        (5, [], "needs 6 or more"),
        (6, ["captioner.rate=1"], "no recipe key captioner.rate"),
        (6, ["--from", "compcap"], "parse trees"),
        (6, ["--captions", "other.csv"], "No caption names a photo in mine"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(finetune, tmp_path, each, options, message):
    paint(tmp_path / "mine", {"red": "a dog"}, each)
    (tmp_path / "other.csv").write_text("image,caption\ncat.jpg,a cat\n")
    result = finetune(*options)
    assert (result.status, message in result.err, (tmp_path / "out").exists()) == (2, True, False)


def test_a_training_run_is_not_written_into(finetune, finished_run, tmp_path):
    paint(tmp_path / "mine", {"red": "a dog"}, 6)
    assert "did not make" in finetune("--out", finished_run, "--overwrite").err


def test_nor_is_a_dataset_of_the_users_own(finetune, tmp_path):
    paint(tmp_path / "mine", {"red": "a dog"}, 6)
    (tmp_path / "out" / "data").mkdir(parents=True)
    (tmp_path / "out" / "data" / "features-siglip2.h5").touch()
    assert "did not make" in finetune().err


@pytest.mark.parametrize(
    ("elsewhere", "said", "count"),
    [("other", "Also took 1 photos outside mine", 5), ("test", "1 photos in val or test folders", 4)],
)
def test_a_caption_of_a_photo_elsewhere_does_not_go_to_its_namesake(
    finetune, tmp_path, elsewhere, said, count
):
    for folder in ("mine", elsewhere):
        paint(tmp_path / folder, {"red": "a dog"}, 6)
    names = [*(f"mine/red{n}.png" for n in range(4)), f"{elsewhere}/red5.png"]
    (tmp_path / "c.csv").write_text("image,caption\n" + "".join(f"{name},a dog\n" for name in names))
    result = finetune("--captions", "c.csv")
    assert said in result.err
    assert "2 photos with no caption: red4.png, red5.png" in result.err
    assert f"has {count} readable photos with captions" in result.err
