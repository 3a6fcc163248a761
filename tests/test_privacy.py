"""What is made to be passed on says nothing of where it was made, and shows captions as text."""

import json
import re
import shutil
import socket
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from captionplan import load
from captionplan.experiments.record import Record
from captionplan.inference.subjects import Stored
from captionplan.pages.gallery import gallery
from captionplan.pages.judging import judge
from captionplan.runtime.privacy import run_names, shared_ids, short_names, without_paths
from captionplan.runtime.wandb_runs import LoggingSettings, wandb_run
from tests.experiments.test_wandb import entries
from tests.samples import picture

TELLTALE = "telltale"


@pytest.fixture
def private(tmp_path):
    (folder := tmp_path / f"a {TELLTALE} name" / "work").mkdir(parents=True)
    return folder


def leaks(*paths):
    """The files that hold it, in their own bytes or in those of a photo inside them."""
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    assert len(files) >= len(paths)
    found = []
    for file in files:
        content = file.read_bytes()
        inner = map(b64decode, re.findall(rb"base64,([\w+/=]+)", content))
        found += [file.name for part in (content, *inner) if TELLTALE.encode() in part or b"Exif" in part]
    return found


def test_pages_hold_no_path_and_no_tag_of_a_photo(cli, painter, private):
    tags = Image.Exif()
    tags[ExifTags.Base.Artist] = TELLTALE
    tags.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = TELLTALE.encode()
    photos = [private / "photos" / folder / "a.jpg" for folder in ("spring", "winter")]
    for photo in photos:
        photo.parent.mkdir(parents=True)
        picture().save(photo, exif=tags, comment=TELLTALE, xmp=TELLTALE.encode())
    run, results = shutil.copytree(painter / "run", private / "mine"), private / "theirs.json"
    results.write_text(json.dumps([{"image_id": str(photo), "caption": "A dog."} for photo in photos]))
    page, judging = private / "gallery.html", private / "judging"
    assert cli("gallery", private / "photos", "--run", run, "--run", results, "--out", page).status == 0
    assert cli("judge", run, results, "--photos", private / "photos", "--out", judging).status == 0
    assert leaks(page, judging) == []
    assert TELLTALE not in load(run).caption(photos[0])._repr_html_()
    assert re.findall("<h[12]>(.*)</h", page.read_text()) == [
        "Captions by mine and theirs.json",
        "spring/a.jpg",
        "winter/a.jpg",
    ]


def test_records_results_and_reports_hold_no_path(cli, finished_run, dataset, private):
    data, run = shutil.copytree(dataset.folder, private / "data"), private / "run"
    images = [replace(image, id=f"{private}/{image.id}.jpg") for image in dataset.images]
    replace(dataset, folder=data, images=images).save()
    shutil.copytree(finished_run, run, ignore=shutil.ignore_patterns("records", "captions"))
    results = [private / folder / "results.json" for folder in ("ours", "theirs")]
    options = ["--data", data, "--split", "val", "--metrics", "cider", "--out", results[0]]
    assert cli("evaluate", run, *options).status == 0
    shutil.copytree(results[0].parent, results[1].parent)

    (path,) = (run / "records").iterdir()
    record = Record.load(path)
    model = record.models[0] | {"recipe": record.models[0]["recipe"] | {"words": f"{private}/words.txt"}}
    replace(record, models=[model], unavailable={"SPICE": f"There is no {private}/spice.jar."}).save(path)
    made = cli(
        "report", run, *results, "--references", data, "--metrics", "cider", "--out", private / "report"
    )
    assert made.status == 0, made.err
    assert "theirs/results.json" in (private / "report" / "report.html").read_text()
    assert leaks(path, run / "captions", *results, private / "report") == []


def test_wandb_gets_no_path_host_or_command_line(private, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: TELLTALE)
    monkeypatch.setattr("sys.argv", ["captionplan", "train", str(private)])
    monkeypatch.chdir(private)
    with wandb_run(LoggingSettings(), private, config={"callbacks": [{"folder": str(private / "a")}]}):
        pass
    (log,) = private.glob("wandb/offline-*/*.wandb")
    assert any("callbacks" in str(entry) for entry in entries(log))
    assert [str(entry) for entry in entries(log) if TELLTALE in str(entry)] == []
    assert leaks(log, *log.parent.glob("files/*")) == []


def test_people_are_shown_text_and_not_the_scorers_tokens(finished_run, dataset, tmp_path):
    tokens, image = "a dog -lrb- red -rrb- ca n't swim", dataset.images[0]
    subjects = Stored(replace(dataset, images=[replace(image, references=[tokens])]), [0])
    (results := tmp_path / "r.json").write_text(json.dumps([{"image_id": image.id, "caption": tokens}]))
    gallery([results], subjects, tmp_path / "gallery.html", 1)
    judge((results, finished_run), subjects, tmp_path, 1, 0, False)
    for name in ("gallery.html", "judge.html"):
        assert (tmp_path / name).read_text().count("a dog (red) can&#39;t swim") == 2


@pytest.mark.parametrize(
    "path",
    ["/home/ann lee/x/w.txt", "~/ann/w.txt", "C:\\Users\\ann\\w.txt", "../ann/w.txt", "file:///ann/w.txt"],
)
def test_a_path_loses_its_folders_wherever_it_stands(path):
    cleaned = without_paths({path: [path, f"No file {path}, or it is bad."]})
    (short,) = cleaned
    assert re.fullmatch(r"<\w{4}>/w\.txt", short)
    assert cleaned[short] == [short, f"No file {short}, or it is bad."]
    assert without_paths(cleaned) == cleaned


def test_other_values_stay_and_namesakes_stay_apart():
    plain = ["val/CIDEr-D", "google/siglip2", "this / that", "https://example.org/a/b", "/", 3, None]
    assert without_paths(plain) == plain
    assert without_paths("/a/w.txt") != without_paths("/b/w.txt")
    paths = ["/x/a/1.jpg", "/x/b/1.JPG", "/x/b/2.jpg", f"{Path.home()}/3.jpg", "/y/3.jpg"]
    assert list(short_names(paths).values()) == ["a/1.jpg", "b/1.JPG", "2.jpg", "~/3.jpg", "y/3.jpg"]
    assert list(shared_ids([7, "val/1.jpg", "/x/a/1.jpg"]).values()) == [7, "val/1.jpg", "a/1.jpg"]
    assert run_names([Path("/x/a/scst/model.ckpt"), Path("/x/b/scst")]) == ["a/scst", "b/scst"]
