"""Files that could be read as something they do not say."""

import json

import numpy as np
import pytest

import captionplan
from captionplan.data.readers.captions import read_rows
from captionplan.data.readers.plans import read_plan_rows
from captionplan.data.splits import read_split_list
from captionplan.experiments.score import References
from captionplan.runtime.errors import InputError
from captionplan.text.files import whole_text
from captionplan.vision.importers.source import detected
from tests.samples import references

TWO = {"1.jpg": ["A goat."], "2.jpg": ["A kite."]}
WRAPPED = "A black ball rolls down a steep and narrow street,\nand a boy runs after it."


def written(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def in_folder(folder, files):
    written(folder, files)
    return {image.id: image.references for image in References.read(folder).known}


@pytest.mark.parametrize("plain_rows", [0, 300])
@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("cp1251", "Собака бежит"),
        ("cp1251", "A sign says Я"),
        ("cp1250", "Dvořák in a park"),
        ("cp1250", "koń"),
        ("cp1250", "mačka na stolu"),
        ("cp1250", "Egy nő és egy kutya a fűben"),
        ("cp1251", "кот и пес"),
        ("cp1253", "σκύλος"),
        ("cp1254", "bir ağaç"),
        ("cp1257", "saulė"),
        ("shift_jis", "猫"),
        ("gbk", "一只狗"),
        ("cp949", "개가 달린다"),
    ],
)
def test_another_code_page_is_refused_by_name(tmp_path, encoding, caption, plain_rows):
    path = tmp_path / "mine.csv"
    path.write_bytes(
        ("image,caption\n" + "1.jpg,A dog.\n" * plain_rows + f"2.jpg,{caption}\n").encode(encoding)
    )
    with pytest.raises(InputError, match=r"mine\.csv.*CSV UTF-8"):
        references(path)


@pytest.mark.parametrize("plain_rows", [0, 300])
@pytest.mark.parametrize(
    "caption",
    [
        "Un garçon à côté d'une fenêtre très haute",
        "Un niño pequeño con una piñata",
        "A crème brûlée on a plate",
        "A jalapeño on a table",
        "Uma criança põe a mão no cão",
        "En rød båt på sjøen",
        "Una città è più bella",
        "A £5 note",
    ],
)
def test_western_languages_are_read_as_excel_saves_them(tmp_path, caption, plain_rows):
    text = "image,caption\n" + "1.jpg,A dog.\n" * plain_rows + f"2.jpg,{caption}\n"
    (path := tmp_path / "mine.csv").write_bytes(text.encode("cp1252"))
    assert whole_text(path) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_what_is_certain_is_read_however_late_it_comes(tmp_path, encoding):
    text = "A dog.\n" * 40_000 + "“A man\u2019s café” \u2013 Größe 5, at 20°C\n"
    (path := tmp_path / "mine.txt").write_bytes(text.encode(encoding))
    assert whole_text(path) == text


@pytest.mark.parametrize(
    "marked", ["[/EN#9/people/other A man] in [/EN#0/notvisual red]", "<s> A man in red</s>"]
)
def test_markup_is_not_words(tmp_path, marked):
    assert references(written(tmp_path, {"a.token": f"1.jpg#0\t{marked}"})) == {"1.jpg": ["A man in red"]}
    assert captionplan.score([marked], [[marked + " shoes"]]) == captionplan.score(
        ["A man in red"], [["A man in red shoes"]]
    )


def test_a_tasks_number_is_not_its_photo(tmp_path):
    def typed(text, **more):
        return {"result": [{"type": "textarea", "from_name": "caption", "value": {"text": [text]}}], **more}

    tasks = [(2, "/data/upload/5/1f0c9a7e-1.jpg", "A goat."), (1, "/data/upload/5/2f0c9a7e-2.jpg", "A kite.")]
    short = [{"id": n, "captioning": photo, "caption": text} for n, photo, text in tasks]
    full = [
        {
            "id": n,
            "data": {"captioning": photo},
            "annotations": [typed(text), typed("Skipped.", was_cancelled=True)],
            "predictions": [typed("A guess.")],
        }
        for n, photo, text in tasks
    ]
    table = "id,captioning,caption\n" + "".join(f"{n},{photo},{text}\n" for n, photo, text in tasks)
    for text in (json.dumps(short), json.dumps(full), table):
        assert references(written(tmp_path, {"export": text})) == TWO


def test_results_go_by_a_file_name_in_any_field(tmp_path):
    truth = References.read(written(tmp_path, {"truth.json": json.dumps(TWO)}))
    results = written(tmp_path, {"results.csv": "id,source,caption\n1,2.jpg,kite\n2,1.jpg,goat"})
    assert truth.captions_in(results) == {0: "goat", 1: "kite"}


def test_paragraphs_are_one_caption_and_need_no_photos(tmp_path):
    assert in_folder(tmp_path, {"1.txt": "A goat.\n\nIt is white.\n", "2.txt": WRAPPED}) == {
        "1": ["A goat. It is white."],
        "2": [WRAPPED.replace("\n", " ")],
    }


def test_an_empty_line_in_a_list_changes_nothing(tmp_path):
    found = in_folder(tmp_path, {"1.txt": "A goat.\n\nA kid.", "2.txt": "A kite.\nA toy."})
    assert found == {"1": ["A goat.", "A kid."], "2": ["A kite.", "A toy."]}


@pytest.mark.parametrize(
    "files", [{"1.txt": "A goat.\n\nA kid."}, {"1.txt": "A goat.\nA kid.", "2.txt": WRAPPED}]
)
def test_sidecars_that_could_be_either_are_a_question(tmp_path, files):
    with pytest.raises(InputError, match=r"1\.txt.*each caption on one line"):
        in_folder(tmp_path, files)


@pytest.mark.parametrize(
    "files",
    [
        {"1.caption": "A goat.", "2.caption": "A kite."},
        {"1.caption": "A goat.", "2.caption": "A kite.", "1.txt": "goat, no humans", "3.txt": "sky, blue"},
        {"1.caption": "A goat.", "1.txt": "", "2.txt": "A kite.", "3.txt": "\ufeff \n"},
    ],
)
def test_tags_and_blank_sidecars_are_no_captions(tmp_path, files):
    assert in_folder(tmp_path, {"1.jpg": "", "2.jpg": "", "3.jpg": ""} | files) == TWO


@pytest.mark.parametrize("title", ["", "My photos\n", "2024,Holiday captions\n"])
@pytest.mark.parametrize("above", [1, 2, 30])
def test_rows_above_the_header_are_rows(tmp_path, title, above):
    rows = [f"{n}.jpg,A goat.\n" for n in range(31)]
    path = written(tmp_path, {"a.csv": "".join([title, *rows[:above], "image,caption\n", *rows[above:]])})
    assert references(path) == {f"{n}.jpg": ["A goat."] for n in range(31)}


def test_so_they_are_in_other_tables(tmp_path):
    path = written(tmp_path, {"a.csv": "1.jpg,val\nimage,split\n2.jpg,val\n3.jpg,train"})
    assert read_split_list(path, "val", bool) == ["1.jpg", "2.jpg"]
    path = written(tmp_path, {"a.csv": "1.jpg,goat\nimage,plan\n2.jpg,kite"})
    assert [(row.image, row.plan) for row in read_plan_rows(path)] == [("1.jpg", "goat"), ("2.jpg", "kite")]


def test_a_row_above_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 1 is a row that does not fit"):
        references(written(tmp_path, {"a.csv": "A goat.,1.jpg\nimage,caption\n2.jpg,A kite."}))


def test_results_may_end_in_commas(tmp_path):
    path = written(tmp_path, {"a.csv": "image,caption,\n1.jpg,A goat.,\n2.jpg,A kite.\n"})
    assert {row.image: [row.caption] for row in read_rows(path, results=True)} == TWO


def test_two_uploads_of_one_name_are_not_one_photo(tmp_path):
    text = "image,caption\n/data/upload/5/1f0c9a7e-1.jpg,A goat.\n/data/upload/5/2f0c9a7e-1.jpg,A kite."
    with pytest.raises(InputError, match=r"1\.jpg stands for both"):
        references(written(tmp_path, {"a.csv": text}))


@pytest.mark.parametrize("names", [["features"], ["features", "boxes"]])
def test_rows_that_pad_an_array_are_no_regions(names):
    padded = np.array([[0, 0, 1, 1], [1, 1, 2, 2], [0, 0, 0, 0]], np.float32)
    found = detected(dict.fromkeys(names, padded), None)
    assert found.features.tolist() == padded[:2].tolist()
    assert found.boxes is None or len(found.boxes) == 2


def test_one_file_that_looks_like_prose_among_many_lists_is_a_list(tmp_path):
    files = {f"{i}.txt": "A dog runs.\nA dog on grass." for i in range(9)}
    odd = ["a man with a child on his arm stands before a priest", "a woman holds a baby"]
    assert in_folder(tmp_path, files | {"9.txt": "\n".join(odd)})["9"] == odd
