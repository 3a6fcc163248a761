"""Nothing that a person wrote is lost to `caption --out` or `--sidecar`."""

import os
from pathlib import Path

import pytest

from captionplan.inference.captioning import Destinations
from captionplan.runtime.errors import InputError

NAMES = ["photos/a.png", "photos/b.png", "photos/c.png"]
OUTS = ["c.csv", "c.json", "c.jsonl"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name in NAMES:
        Path(name).touch()


def job(out, says, option="skip", names=NAMES, meanwhile=lambda: None):
    """With no `out`, it writes sidecars. `meanwhile` happens after its first caption."""
    photos = {name: Path(name) for name in names}
    places = Destinations(
        photos, out and Path(out), [] if out else [".txt"], option == "skip", option == "overwrite"
    )
    with places.open():
        for i, name in enumerate(list(filter(places.lacks, names))):
            places.save(name, [{"image": name, "caption": f"{says}-{Path(name).stem}"}])
            if i == 0:
                meanwhile()


def stop():
    raise KeyboardInterrupt


def edit(path, old, new):
    """As editors save: a new file, renamed into place."""
    Path("new").write_bytes(Path(path).read_bytes().replace(old.encode(), new.encode()))
    Path("new").replace(path)


def captions(out):
    paths = [Path(out)] if out else sorted(Path("photos").glob("*.txt"))
    words = "".join(path.read_text() for path in paths).replace('"', " ").replace(",", " ").split()
    return [word for word in words if "-" in word]


@pytest.mark.parametrize("out", OUTS)
def test_a_correction_saved_during_a_job_stays(out):
    job(out, "old", names=NAMES[:1])
    job(out, "new", meanwhile=lambda: edit(out, "old-a", "my-a"))
    assert captions(out) == ["my-a", "new-b", "new-c"]


def test_a_correction_saved_during_the_last_write_stays(monkeypatch):
    def saved_meanwhile(_):
        edit("c.csv", "old-a", "my-a")

    job("c.csv", "old", names=NAMES[:1])
    job("c.csv", "new", meanwhile=lambda: monkeypatch.setattr(os, "fsync", saved_meanwhile))
    assert captions("c.csv") == ["my-a", "new-b", "new-c"]


@pytest.mark.parametrize("option", ["skip", "overwrite", None])
def test_a_sidecar_written_during_a_job_stays(option):
    job(None, "new", option, meanwhile=lambda: Path("photos/b.txt").write_text("my-b\n"))
    assert captions(None) == ["new-a", "my-b", "new-c"]


@pytest.mark.parametrize("out", [*OUTS, None])
@pytest.mark.parametrize("own", "ab")
def test_a_stopped_overwrite_goes_on_around_a_correction(out, own):
    job(out, "old")
    with pytest.raises(KeyboardInterrupt):
        job(out, "new", "overwrite", meanwhile=stop)
    for says in ("old", "new"):
        edit(out or f"photos/{own}.txt", f"{says}-{own}", f"my-{own}")
    job(out, "new")
    assert captions(out) == [f"{'my' if name == own else 'new'}-{name}" for name in "abc"]
    assert [*Path().rglob(".*"), *Path().glob("*.partial")] == []


def test_a_note_added_during_an_overwrite_stays_without_its_old_caption():
    job("c.csv", "old")
    job("c.csv", "new", "overwrite", NAMES[:1], lambda: edit("c.csv", "old-b,", "old-b,,my-note"))
    assert Path("c.csv").read_text().splitlines()[1:] == [
        "photos/a.png,new-a,,false",
        "photos/b.png,,,my-note,false",
    ]


def test_a_journal_of_the_first_kind_goes_on():
    job("c.csv", "old")
    Path("c.csv.partial").write_text('"replacing"\n[{"image": "photos/a.png", "caption": "first-a"}]\n')
    job("c.csv", "new")
    assert captions("c.csv") == ["first-a", "new-b", "new-c"]


def test_a_second_job_on_one_file_is_refused():
    def second():
        with pytest.raises(InputError, match="Another job"):
            job("photos/../c.csv", "second")

    job("c.csv", "new", meanwhile=second)
    assert captions("c.csv") == ["new-a", "new-b", "new-c"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_what_a_table_had_is_kept_byte_for_byte(encoding):
    before = 'Trip\r\nImage;Caption;Note\r\n\r\nphotos/a.png;"Big" café ;"two\nlines"\r\n'.encode(encoding)
    Path("real.csv").write_bytes(before)
    Path("c.csv").symlink_to("real.csv")
    job("c.csv", "new", names=NAMES[:2])
    after = Path("real.csv").read_bytes()
    assert after.startswith(before)
    assert after.decode(encoding).endswith('"\r\nphotos/b.png;new-b;\r\n')


def test_an_uncertain_encoding_is_refused_untouched():
    Path("c.csv").write_bytes(before := "image,caption\nphotos/a.png,Собака бежит\n".encode("cp1251"))
    with pytest.raises(InputError, match=r"c\.csv is not UTF-8"):
        job("c.csv", "new")
    assert Path("c.csv").read_bytes() == before


def test_json_keeps_its_layout_and_a_blank_caption_is_filled():
    mine = '[\n  {"image": "photos/a.png",\n   "caption": "my-a", "stars": 1.50},'
    Path("c.json").write_text(mine + '{"image": "photos/b.png", "caption": "", "note": "my-note"}]')
    job("c.json", "new")
    assert Path("c.json").read_text().startswith(mine)
    assert captions("c.json") == ["my-a", "new-b", "my-note", "new-c"]


@pytest.mark.parametrize("name", ["a.png", "link/a.png", "photos\\a.png", "Photos/A.PNG", "../photos/a.png"])
def test_a_photo_has_one_row_however_it_is_spelt(name):
    Path("link").symlink_to("photos")
    Path("c.csv").write_text(f"image,caption\n{name},my-a\n")
    job("c.csv", "new", names=[*NAMES, "link/b.png"])
    assert captions("c.csv") == ["my-a", "new-b", "new-c"]


def test_a_blank_sidecar_is_no_caption():
    for name, content in zip("abc", [b"my-a\n", b"", b"\xef\xbb\xbf \r\n"], strict=True):
        Path(f"photos/{name}.txt").write_bytes(content)
    job(None, "new")
    assert captions(None) == ["my-a", "new-b", "new-c"]
