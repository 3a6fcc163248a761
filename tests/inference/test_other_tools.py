"""Captions saved for image generators, photo managers, the Hub and COCO's server."""

import json
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from captionplan.inference import xmp
from captionplan.inference.sidecars import FORMS, sidecars_of
from tests.data.test_published_forms import hub

RATED = """<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmp:Rating="4"><dc:subject><rdf:Bag><rdf:li>toys</rdf:li></rdf:Bag></dc:subject>{}</rdf:Description>
</rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""
DESCRIBED = RATED.format(
    '<dc:description><rdf:Alt><rdf:li xml:lang="x-default">Mine</rdf:li><rdf:li xml:lang="de">Meins</rdf:li>'
    "</rdf:Alt></dc:description>"
)


@pytest.fixture
def caption(cli, painter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for n in range(3):
        shutil.copy(painter / "photos" / f"red{n}.png", f"photos/{n}.png")
    return lambda *arguments: cli("caption", "--run", painter / "run", *arguments)


def test_a_prefix_and_a_suffix_are_kept_as_typed(caption, tmp_path):
    (tmp_path / "photos" / "0.txt").write_text("mine")
    (plain,) = json.loads(caption("photos/1.png", "--json").out)
    assert (
        caption("photos", "--sidecar", "--skip-existing", "--prefix", "zxq_Toy ( ", "--suffix", ", x").status
        == 0
    )
    saved = [(tmp_path / "photos" / f"{n}.txt").read_text() for n in (0, 1)]
    assert saved == ["mine", f"zxq_Toy ( {plain['caption'].removesuffix('.')}, x\n"]


def test_xmp_gains_a_description_and_loses_nothing(caption, tmp_path):
    new, rated, described = (tmp_path / "photos" / name for name in ("0.png.xmp", "1.png.xmp", "2.XMP"))
    rated.write_text(RATED.format(""))
    described.write_text(DESCRIBED)
    photos = {path: path.read_bytes() for path in tmp_path.glob("photos/*.png")}
    assert "already had a .xmp file" in caption("photos", "--xmp").err
    assert caption("photos", "--xmp", "--skip-existing", "--prefix", "<é&> ").status == 0
    assert described.read_text() == DESCRIBED
    assert all(xmp.description(path, path.read_bytes()).startswith("<é&> ") for path in (new, rated))
    assert caption("photos", "--xmp", "--overwrite").status == 0
    assert ("Mine" in described.read_text(), "Meins" in described.read_text()) == (False, True)
    assert photos == {path: path.read_bytes() for path in photos}
    if not shutil.which("exiftool"):
        pytest.skip("the rest needs exiftool")
    for tags in json.loads(subprocess.check_output(["exiftool", "-json", rated, described])):
        assert (tags["Rating"], tags["Subject"], "dog" in tags["Description"], "Warning" in tags) == (
            4,
            "toys",
            True,
            False,
        )


def test_a_damaged_xmp_file_is_left_alone(caption, tmp_path):
    (path := tmp_path / "photos" / "1.xmp").write_text(DESCRIBED[:200])
    refusal = caption("photos", "--xmp", "--overwrite")
    assert (refusal.status, "not whole XML" in refusal.err, path.read_text()) == (2, True, DESCRIBED[:200])


def test_parquet_is_added_to_and_keeps_a_persons_caption_and_column(caption, tmp_path):
    assert caption("photos/0.png", "--out", "out.parquet").status == 0
    table = pq.read_table("out.parquet").set_column(1, "caption", pa.array(["mine"]))
    pq.write_table(table.append_column("stars", pa.array([5])), "out.parquet")
    assert caption("photos", "--out", "out.parquet", "--skip-existing").status == 0
    first, second, _ = pq.read_table("out.parquet").to_pylist()
    assert (first["caption"], first["stars"], second["image"], second["stars"]) == (
        "mine",
        5,
        "photos/1.png",
        None,
    )
    assert "dog" in [step["label"] for step in second["plan"]]


def test_photos_in_a_table_are_captioned_and_get_no_sidecar(caption, tmp_path):
    hub(tmp_path / "hub")
    assert caption("hub", "--out", "out.json").status == 0
    assert "Captioned 0 images" in caption("hub", "--out", "out.json", "--skip-existing").out
    assert [own["image"] for own in json.loads((tmp_path / "out.json").read_text())] == [
        "hub/11.png",
        "hub/22.png",
    ]
    assert "inside a Parquet table" in caption("hub", "--sidecar").err


def test_the_servers_zip_has_a_file_for_each_split_and_can_be_added_to(caption, tmp_path):
    assert (caption("photos", "--out", "my results.zip").status, list(tmp_path.glob("my*"))) == (2, [])
    for split, number in (("val2014", 42), ("test2014", 1)):
        (tmp_path / split).mkdir()
        shutil.copy("photos/0.png", f"{split}/COCO_{split}_{number:012}.jpg")
    assert caption("val2014", "--out", "my results.zip").status == 0
    assert (
        "Captioned 1 image,"
        in caption("val2014", "test2014", "--out", "my results.zip", "--skip-existing").out
    )
    with zipfile.ZipFile("my results.zip") as archive:
        found = {
            name: [own["image_id"] for own in json.loads(archive.read(name))] for name in archive.namelist()
        }
    assert found == {
        "captions_val2014_myresults_results.json": [42],
        "captions_test2014_myresults_results.json": [1],
    }


def test_line_breaks_in_a_sidecars_other_fields_are_kept(tmp_path):
    old = xmp.BLANK.replace(b'about=""', b'about="" note="one&#xA;two&#x9;&#xD;x"')
    new = xmp.with_description(tmp_path, old, "a dog")
    (subject,) = ElementTree.fromstring(new).iter(f"{{{xmp.RDF}}}Description")
    assert subject.get("note") == "one\ntwo\t\rx"


@pytest.mark.parametrize("suffix", FORMS)
def test_a_blank_second_sidecar_hides_no_caption(tmp_path, suffix):
    (theirs := tmp_path / f"a{suffix}").write_bytes(FORMS[suffix].with_caption(tmp_path, b"", "theirs"))
    (tmp_path / f"a.jpg{suffix}").write_bytes(xmp.BLANK if suffix == ".xmp" else b"\n")
    assert sidecars_of({"a": tmp_path / "a.jpg"}, suffix) == {"a": theirs}
