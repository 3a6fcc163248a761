"""Captions as other tools keep them. Each form has to give the same references as the plain one."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from captionplan.data.readers.captions import gather
from captionplan.data.readers.columns import Fields
from captionplan.data.readers.text_files import read_unpaired
from captionplan.runtime.errors import InputError
from captionplan.vision.photos import find_photos, read_photo
from tests.samples import picture, references

PLAIN = {
    "11.png": ["a red ball on a table", "a ball lies there"],
    "22.png": ["two ducks swim", "ducks in a pond"],
}


def as_png(seed):
    picture(seed).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def hub(folder):
    (folder / "data").mkdir(parents=True)
    for seed, (split, (name, captions)) in enumerate(
        zip(("train", "validation"), PLAIN.items(), strict=True)
    ):
        table = pa.table(
            {"image": [{"bytes": as_png(seed), "path": f"../../{name}"}], "captions": [captions]}
        )
        pq.write_table(table, folder / "data" / f"{split}-00000-of-00001.parquet")
    return folder


def test_a_hub_dataset_gives_its_captions_splits_and_photos(tmp_path):
    assert references(hub(tmp_path)) == PLAIN
    assert [image.split for image in gather([tmp_path])] == ["train", "val"]
    photos = find_photos(tmp_path)
    assert [read_photo(photos[name]).tobytes() for name in PLAIN] == [picture(n).tobytes() for n in (0, 1)]


def test_bare_bytes_get_the_same_made_up_names_as_their_captions(tmp_path):
    pq.write_table(
        pa.table({"jpg": [as_png(0), as_png(1)], "text": ["a ball", "a duck"]}),
        path := tmp_path / "a.parquet",
    )
    assert list(references(path)) == list(find_photos(path))


def test_a_table_of_names_holds_no_photos_and_a_cut_one_is_refused(tmp_path):
    pq.write_table(
        pa.table({"file_name": list(PLAIN), "caption": list(PLAIN.values())}), path := tmp_path / "a.parquet"
    )
    assert references(path) == PLAIN
    with pytest.raises(InputError, match="does not hold them"):
        find_photos(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole Parquet"):
        references(path)


def test_a_language_or_a_nested_field_is_asked_for_and_then_read(tmp_path):
    lines = [
        {"image/key": name, "de": {"caption": own}, "en": {"caption": ["no"]}} for name, own in PLAIN.items()
    ]
    (path := tmp_path / "captions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(InputError, match=r"'de', 'en'.*--caption-field"):
        gather([path])
    for field in ("de", "de.caption"):
        assert {own.id: own.references for own in gather([path], Fields(caption=field))} == PLAIN


def test_captions_may_be_keys_as_in_coco_entities(tmp_path):
    content = {
        name: {caption: {"noun_chunks": [], "split": "train"} for caption in own}
        for name, own in PLAIN.items()
    }
    (path := tmp_path / "coco_entities.json").write_text(json.dumps(content))
    assert references(path) == PLAIN


@pytest.mark.parametrize("header", ["", "caption\turl\n"])
def test_conceptual_captions_lose_their_addresses(tmp_path, header):
    rows = 'a 12 " record\thttps://example.org/a.jpg\nthe old mill\thttp://example.org/b?c=1\n'
    (path := tmp_path / "train.tsv").write_text(header + rows)
    assert read_unpaired([path]) == [["a", "12", "record"], ["the", "old", "mill"]]


def test_one_table_may_hold_both_sides(cli, tmp_path):
    (tmp_path / "plain.json").write_text(json.dumps(PLAIN))
    (tmp_path / "results.json").write_text(
        json.dumps({"11.png": "a red ball", "22.png": "two ducks in a pond"})
    )
    rows = [
        f'{name},"{own}",{made}'
        for (name, own), made in zip(PLAIN.items(), ("a red ball", "two ducks in a pond"), strict=True)
    ]
    (both := tmp_path / "both.csv").write_text("\n".join(["image,gold,answer", *rows]))
    plain = cli(
        "score", "--references", tmp_path / "plain.json", "--results", tmp_path / "results.json", "--json"
    )
    fields = ["--results", both, "--reference-field", "gold", "--caption-field", "answer", "--json"]
    for given in ([], ["--references", both]):
        assert json.loads(cli("score", *given, *fields).out)["scores"] == json.loads(plain.out)["scores"]
    assert "needs references" in cli("score", "--results", tmp_path / "results.json").err


def test_match_needs_no_references(cli, painter, tiny_siglip, tmp_path, monkeypatch):
    monkeypatch.setattr("captionplan.metrics.match.MODEL", tiny_siglip)
    (tmp_path / "results.csv").write_text("image,caption\nred0.png,a dog\nblue0.png,a boat\n")
    asked = [
        "score",
        "--results",
        tmp_path / "results.csv",
        "--metrics",
        "match",
        "--photos",
        painter / "photos",
        "--json",
    ]
    alone, beside = (json.loads(cli(*asked, *own).out) for own in ([], ["--references", painter / "photos"]))
    assert (alone["scores"], alone["images"]) == (beside["scores"], 2)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("case", "arguments", "right"),
    [
        ("48-flickr30k-entities", ["Sentences"], [57.8, 74.8, 307.9]),
        ("49-label-studio", ["export.json"], [66.2, 79.9, 405.9]),
        ("52-nocaps", ["val.json"], [53.7, 72.6, 301.7, 430.9, 302.7, 184.6]),
        (
            "53-xm3600",
            ["captions.jsonl", "--image-field", "image/key", "--caption-field", "de"],
            [55.3, 73.7, 317.5],
        ),
        ("55-coco-entities", ["coco_entities.json"], [66.2, 79.9, 405.9]),
        ("57-parquet", ["bytes-list.parquet"], [66.2, 79.9, 405.9]),
        ("60-kohya-caption", ["with-tags"], [42.6, 67.2, 439.2]),
    ],
)
def test_users_files_score_as_pycocoevalcap_scores_their_plain_forms(
    cli, real_data, monkeypatch, case, arguments, right
):
    if not (folder := real_data.parent / "cases" / case).is_dir():
        pytest.skip("the users' files are absent")
    monkeypatch.chdir(folder)
    results = "results-de.json" if "de" in arguments else "results.json"
    scored = json.loads(cli("score", "--results", results, "--json", "--references", *arguments).out)
    found = [scored["scores"][name] for name in ("BLEU-4", "ROUGE-L", "CIDEr-D")]
    assert found + [own["CIDEr-D"] for own in scored["domains"].values()] == pytest.approx(right, abs=0.051)
