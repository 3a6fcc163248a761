"""Other datasets' layouts, spreadsheets, and the questions that an unclear file draws."""

import json

import pytest
from openpyxl import Workbook

from captionplan.data.readers.captions import read_rows
from captionplan.data.readers.columns import Fields
from captionplan.data.splits import read_split_list
from captionplan.runtime.errors import InputError
from tests.data.test_caption_files import CAPTIONS, PAIRS, saved, table
from tests.samples import references

TWO = {"11.jpg": "A goat.", "12.jpg": "A red kite."}


def read(path, results=False, **fields):
    return {row.image: row.caption for row in read_rows(path, results, Fields(**fields))}


@pytest.mark.parametrize(
    "content",
    [
        "".join(f"{image}#enc#0 {text}\n" for image, text in TWO.items()),
        {
            "data": [
                {"image_id": i, "caption_id": 7, "caption_str": t, "reference_strs": ["x"]}
                for i, t in TWO.items()
            ]
        },
        {"test": [{"id": i, "report": t, "image_path": ["a/0.png", "a/1.png"]} for i, t in TWO.items()]},
        [
            {
                "id": "0",
                "image": i,
                "conversations": [{"from": "human", "value": "Say."}, {"from": "gpt", "value": t}],
            }
            for i, t in TWO.items()
        ],
    ],
    ids=["Flickr8k-CN", "TextCaps", "IU X-ray", "LLaVA"],
)
def test_public_layouts_are_read_as_they_come(tmp_path, content):
    assert references(saved(tmp_path, content)) == {image: [text] for image, text in TWO.items()}


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_excels_text_keeps_its_accents(tmp_path, encoding, separator):
    path = tmp_path / "captions.csv"
    path.write_bytes(table([("image", "caption"), *PAIRS], delimiter=separator).encode(encoding))
    assert references(path) == CAPTIONS


def test_a_workbook_is_read_unless_it_has_two_sheets_to_choose_from(tmp_path):
    book, path = Workbook(), tmp_path / "captions.xlsx"
    for row in [("My photos",), (), ("Image", "Caption"), *PAIRS, ("1.jpg", "#N/A")]:
        book.active.append(row)
    other = book.create_sheet("notes")
    book.save(path)
    assert references(path) == CAPTIONS
    other.append(["2.jpg", "a cat"])
    book.save(path)
    with pytest.raises(InputError, match="several sheets: Sheet, notes"):
        references(path)


@pytest.mark.parametrize(
    "cell", ["#N/A", "#NAME?", "#DIV/0!", "#NV", "#WERT!", "#N/D", "nan", "NULL", "Err:502"]
)
def test_an_error_cell_is_left_out_and_counted(tmp_path, cell, capsys):
    assert references(saved(tmp_path, table([("image", "caption"), *PAIRS, ("1.jpg", cell)]))) == CAPTIONS
    assert "left out 1 error cells" in capsys.readouterr().err


def test_lettered_columns_are_several_captions(tmp_path):
    assert references(saved(tmp_path, "image,caption_a,caption_b\n1.jpg,a dog,a pup")) == {
        "1.jpg": ["a dog", "a pup"]
    }


@pytest.mark.parametrize("column", ["model_output", "candidate", "BLIP prediction"])
@pytest.mark.parametrize("in_json", [False, True])
def test_results_with_two_columns_of_prose_are_a_question(tmp_path, column, in_json):
    header, rows = (
        ("image_id", "caption", column),
        [(image, "A true caption.", t) for image, t in TWO.items()],
    )
    records = [dict(zip(header, row, strict=True)) for row in rows]
    path = saved(tmp_path, records if in_json else table([header, *rows]))
    with pytest.raises(InputError, match=f"'caption' or '{column}'. Name one with --caption-field"):
        read(path, results=True)
    assert read(path, results=True, caption=column.upper()) == TWO


@pytest.mark.parametrize("written", ["a zebra", "बिल्ली"])
def test_any_other_column_is_a_question_only_if_the_captions_are_the_references(cli, tmp_path, written):
    header = ("image", "caption", "blip")
    both = saved(tmp_path, table([header, *((image, text, written) for image, text in TWO.items())]))
    command = ["score", "--references", both, "--json", "--results"]
    assert "'caption' or 'blip'" in cli(*command, both).err
    assert json.loads(cli(*command, both, "--caption-field", "blip").out)["scores"]["BLEU-2"] < 1
    noted = saved(tmp_path, table([header, *((image, "a yak", written) for image in TWO)]), "noted.csv")
    assert cli(*command, noted).status == 0


def test_a_plan_or_a_reference_beside_results_is_no_question(tmp_path):
    rows = [(image, text, "goat, old wall", "A true caption.") for image, text in TWO.items()]
    assert read(saved(tmp_path, table([("image", "caption", "plan", "reference"), *rows])), True) == TWO


@pytest.mark.parametrize("in_json", [False, True])
def test_a_running_number_is_the_image_only_when_named(tmp_path, in_json):
    header, rows = ("question_id", "prompt", "text"), [(image, "Say it.", t) for image, t in TWO.items()]
    records = [dict(zip(header, row, strict=True)) for row in rows]
    path = saved(tmp_path, records if in_json else table([header, *rows]))
    with pytest.raises(InputError, match=r"'question_id', 'prompt', 'text'.*image with --image-field"):
        read(path, results=True)
    assert read(path, results=True, image="question_id") == TWO
    assert not any(row.doubt for row in read_rows(path, True, Fields("question_id")))


def test_a_field_that_no_file_has_is_refused(cli, tmp_path):
    path = saved(tmp_path, TWO)
    shown = cli("score", "--references", path, "--results", path, "--caption-field", "outptu")
    assert (shown.status, "'outptu'" in shown.err) == (2, True)


def test_captions_with_no_images_say_so(tmp_path):
    with pytest.raises(InputError, match="names no images"):
        references(saved(tmp_path, "Eine Ziege steht, oben, auf einer Mauer.\nEin Drachen fliegt.\n"))


def test_vizwizs_unusable_captions_are_left_out_and_counted(cli, tmp_path):
    annotations = [
        {"image_id": 1, "caption": "A blue mug."},
        {"image_id": 1, "caption": "spam", "is_rejected": True},
        {"image_id": 2, "caption": "Too poor.", "is_precanned": True},
        {"image_id": 3, "caption": "A cat."},
    ]
    path = saved(tmp_path, {"images": [{"id": i} for i in range(1, 5)], "annotations": annotations})
    results = saved(tmp_path, {1: "spam", 2: "Too poor.", 3: "spam"}, "results.json")
    shown = cli("score", "--references", path, "--results", results, "--json")
    assert (json.loads(shown.out)["images"], json.loads(shown.out)["scores"]["ROUGE-L"]) == (2, 0)
    assert "2 precanned or rejected" in shown.err
    assert "1 images that have no captions: 4" in shown.err


@pytest.mark.parametrize(
    "content",
    [
        ",image\n0,11.jpg\n1,12.jpg\n",
        ",0\n0,11.jpg\n1,12.jpg\n",
        "Splits\r\n\r\nImage;Split\r\n11.jpg;Val\r\n13.jpg;train\r\n12.jpg;validation\r\n",
        "11.jpg\tval\n13.jpg\ttrain\n12.jpg\tval\n",
        "image,caption,split\n11.jpg,a,val\n13.jpg,b,train\n12.jpg,c,val\n",
        ["11.jpg", "12.jpg"],
        {"train": ["13.jpg"], "val": ["11.jpg", "12.jpg"]},
        {"11.jpg": "val", "12.jpg": "val", "13.jpg": "test"},
        [{"file_name": "11.jpg"}, {"file_name": "12.jpg"}],
        {"images": [{"id": 1, "file_name": "11.jpg"}, {"id": 2, "file_name": "12.jpg"}]},
        {"seed": 0, "train_ids": ["13.jpg"], "val_ids": ["11.jpg", "12.jpg"]},
        '{"image": "11.jpg"}\n{"image": "12.jpg"}\n',
        "image,phase\n13.jpg,train2014\n11.jpg,val2014\n12.jpg,val2014\n",
        "Flickr, val\n11.jpg\n12.jpg\n",
        "Validation set, images\n11.jpg\n12.jpg\n",
        "Photos,,\nMy list,,\n11.jpg,,\n12.jpg,,\n",
    ],
)
def test_a_split_list_gives_the_images_that_it_puts_in_that_split(tmp_path, content):
    assert read_split_list(saved(tmp_path, content), "val", lambda name: False) == list(TWO)


def test_a_mistyped_split_is_named(tmp_path):
    with pytest.raises(InputError, match="line 3: the split is 'vall'"):
        read_split_list(saved(tmp_path, "image,split\n1.jpg,val\n2.jpg,vall"), "val", lambda name: False)


def test_utf_8_with_a_damaged_byte_is_not_taken_for_excels_text(tmp_path):
    (tmp_path / "a.csv").write_bytes("1.jpg,Mädchen für Äpfel".encode() + b"\xff")
    with pytest.raises(InputError, match="damaged characters"):
        references(tmp_path / "a.csv")


@pytest.mark.parametrize("top", ["Flickr photos, Summer 2024, final", "bild,text auf deutsch"])
def test_a_title_with_commas_is_no_header(tmp_path, top):
    assert references(saved(tmp_path, f'{top}\n1.jpg,"A dog, brown, runs."')) == {
        "1.jpg": ["A dog, brown, runs."]
    }
