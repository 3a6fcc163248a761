import json

import pytest

from captionplan.runtime.errors import InputError
from captionplan.vision.backbone import read_features
from captionplan.vision.extract import extract
from captionplan.vision.features import FeatureFile
from captionplan.vision.siglip2 import WindowSettings
from tests.samples import QUICK, picture
from tests.vision.quadrants import NAME


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for i in range(10):
        picture(i).save(tmp_path / "photos" / f"{i}.png")
    return tmp_path / "photos"


def test_an_interrupted_extraction_resumes_and_redoes_only_what_changed(
    photos, tiny_detector, tmp_path, monkeypatch
):
    seen = []

    def read_six(*arguments):
        for count, image in enumerate(read_features(*arguments)):
            if count == 6:
                raise KeyboardInterrupt
            seen.append(image.id)
            yield image

    with monkeypatch.context() as patch:
        patch.setattr("captionplan.vision.extract.read_features", read_six)
        with pytest.raises(KeyboardInterrupt):
            extract(photos, tmp_path / "resumed.h5", tiny_detector)
        assert not (tmp_path / "resumed.h5").exists()
        picture(99, (20, 30)).save(photos / "1.png")
        extract(photos, tmp_path / "resumed.h5", tiny_detector)
    assert seen[6:] == ["1.png", "6.png", "7.png", "8.png", "9.png"]

    extract(photos, tmp_path / "whole.h5", tiny_detector)
    resumed, whole = FeatureFile(tmp_path / "resumed.h5"), FeatureFile(tmp_path / "whole.h5")
    assert resumed.ids == whole.ids
    assert resumed.column("features")[:] == pytest.approx(whole.column("features")[:], abs=1e-2)
    assert resumed[1].size.tolist() == [20, 30]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["photos", "resumed.h5", "whole.h5"]


def test_unreadable_photos_are_named_before_any_work(photos, tiny_detector, tmp_path, capsys):
    (photos / "page.jpg").write_text("<html>")
    (photos / "link.jpg").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"(?s)link\.jpg.*page\.jpg.*--skip-bad"):
        extract(photos, tmp_path / "f.h5", tiny_detector)
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
    extract(photos, tmp_path / "f.h5", tiny_detector, skip_bad=True)
    assert "page.jpg" in capsys.readouterr().err
    assert len(FeatureFile(tmp_path / "f.h5")) == 10


def test_a_photo_that_is_cut_short_is_named_and_the_others_work_is_kept(photos, tmp_path, cli):
    for name in ("2.png", "7.png"):
        (photos / name).write_bytes((photos / name).read_bytes()[:60])
    command = ["extract", photos, "--out", tmp_path / "f.h5", "--backbone", NAME]
    refused = cli(*command)
    assert (refused.status, "2.png" in refused.err, "7.png" in refused.err) == (2, True, True)
    assert not (tmp_path / "f.h5").exists()
    assert "8 of 10 photos are done" in cli(*command, "--skip-bad").err
    assert len(FeatureFile(tmp_path / "f.h5")) == 8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backbone clip", "Use one of owlvit, siglip2"),
        ("--backbone SigLIP2 --size 384", "--size is for `--backbone owlvit`"),
        (f"--backbone {NAME} --regions 3", "--regions is for `--backbone owlvit`"),
        (f"--backbone {NAME} --labels labels.txt", "--labels is for owlvit and siglip2"),
        ("--backbone nowhere:Backbone", "PYTHONPATH"),
        ("--backbone pathlib:Path", "not a class with a `read` method"),
        ("--gpus 99", "--gpus asks for 99"),
    ],
)
def test_flags_that_do_not_fit_are_refused(photos, tmp_path, cli, flags, message):
    refused = cli("extract", photos, "--out", tmp_path / "f.h5", *flags.split())
    assert (refused.status, message in refused.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]


@pytest.mark.parametrize("backbone", ["owlvit", "siglip2", NAME])
def test_from_photos_to_captions(
    backbone, photos, tiny_detector, tiny_siglip, finished_run, tmp_path, cli, monkeypatch
):
    monkeypatch.setattr("captionplan.vision.siglip2.resolved", lambda *_: "fp32")
    monkeypatch.chdir(tmp_path)
    files = {
        "labels": "dog\ncat\nball",
        "a": "".join(f"{i}.png#0\tA dog and a ball.\n" for i in range(5)),
        "b": "".join(f"{i}.png#0\tA cat.\n" for i in range(5, 10)),
        "train": "\n".join("012567"),
        "val": "3\n8",
        "test": "4\n9",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    if backbone == NAME:
        assert cli("extract", photos, "--out", "f.h5", "--backbone", NAME).status == 0
    else:
        settings = tiny_detector if backbone == "owlvit" else WindowSettings(tiny_siglip)
        extract(photos, tmp_path / "f.h5", settings, tmp_path / "labels")
    prepare = (
        "prepare --captions a b --features f.h5 --train train --val val --test test --out data --min-count 1"
    )
    assert cli(*prepare.split()).status == 0
    assert (
        cli("train", "hsplan-tiny", "--data", "data", "--run", "run", *QUICK, "model.plan=full").status == 0
    )

    (stored,) = json.loads(cli("caption", "--run", "run", "--data", "data", "--image", "4", "--json").out)
    (fresh,) = json.loads(cli("caption", "photos/4.png", "--run", "run", "--json", "--trust-code").out)
    assert fresh == stored | {"image": "photos/4.png"}
    assert {step["label"] for step in fresh["plan"]} <= {"dog", "cat", "ball"}

    monkeypatch.setattr("captionplan.inference.model.PRESENT", 0)
    if backbone != NAME:  # which has no `look_for`
        (asked,) = json.loads(cli("caption", "photos/4.png", "--run", "run", "--plan", "owl", "--json").out)
        assert [step["label"] for step in asked["plan"]] == ["owl"]
        assert "owl" in asked["caption"].lower()
        monkeypatch.setattr("captionplan.inference.model.PRESENT", 1.1)
    absent = cli("caption", "photos/4.png", "--run", "run", "--plan", "owl", "--trust-code")
    assert (absent.status, absent.out) == (2, "")
    assert "No 'owl' was found in photos/4.png." in absent.err
    assert all(f"{step['label']} #{step['region']}" in absent.err for step in fresh["plan"])

    refused = cli("evaluate", finished_run, "--data", "data")
    assert refused.status == 2
    assert "from synth (width 64" in refused.err
    assert f"from {backbone} (width {3 if backbone == NAME else 16}" in refused.err
