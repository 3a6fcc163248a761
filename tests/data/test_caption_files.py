import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from captionplan.data.readers.captions import gather
from captionplan.runtime.errors import InputError
from tests.samples import references

CAPTIONS = {"1.jpg": ['"Big" dog, wet; happy .', "A 12 inch caf\u00e9 | pie"], "my cat.jpg": ["2 cats #1"]}
PAIRS = [(image, text) for image, texts in CAPTIONS.items() for text in texts]


def saved(folder, text, name="captions.txt"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes((text if isinstance(text, str) else json.dumps(text)).encode())
    return folder / name


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def typed(header, separator):
    return "\n".join([*header, *(separator.join(pair) for pair in PAIRS)])


FORMS = {
    "karpathy": {
        "images": [
            {"filename": name, "imgid": i, "split": "train", "sentences": [{"raw": f"{t} "} for t in texts]}
            for i, (name, texts) in enumerate(CAPTIONS.items())
        ]
    },
    "records": [{"image": image, "caption": text} for image, text in PAIRS],
    "by name": CAPTIONS,
    "jsonl": "\r\n\r\n".join(json.dumps({"file_name": image, "text": text}) for image, text in PAIRS),
    "jsonl of lists": "\n".join(json.dumps({"file_name": i, "captions": t}) for i, t in CAPTIONS.items()),
    "tokens": "".join(f"{image}#{n}\t{text}\n" for n, (image, text) in enumerate(PAIRS)),
    "tokens, swapped": table([("Caption", "Image"), *((t, f"{i}#{n}") for n, (i, t) in enumerate(PAIRS))]),
    "tokens, swapped, with no header": "".join(f"{t}\t{i}#{n}\n" for n, (i, t) in enumerate(PAIRS)),
    "tokens, with a note": table([("image", "caption", "ok"), *((f"{i}#0", t, "y") for i, t in PAIRS)]),
    "kaggle": table([("image", "caption"), *PAIRS]),
    "kaggle, unquoted": typed(["image,caption"], ","),
    "tabs, unquoted": typed(["Photo\tDescription"], "\t"),
    "no header": table(PAIRS, delimiter=";"),
    "no header, swapped": table([pair[::-1] for pair in PAIRS]),
    "flickr30k": typed(["image_name| comment_number| comment"], "| 0| ").replace("| 0| 2", "| 4   2"),
    "a column for each": table([("File", "Caption 1", "Caption 2"), *((i, *t) for i, t in CAPTIONS.items())]),
    "a list in a cell": table([("raw", "filename"), *((json.dumps(t), i) for i, t in CAPTIONS.items())]),
    "numbered": table([("Photo #", "File", "Caption #", "Caption"), *((7, i, 1, t) for i, t in PAIRS)]),
    "a title like a header": "Photos, captions\n"
    + table([("image", "caption", "set"), *((*p, "x") for p in PAIRS)]),
    "numpy's lists": table(
        [("image", "text"), *((i, f"[{' '.join(map(repr, t))}]") for i, t in CAPTIONS.items())]
    ),
    "oscar's": "\n".join(f"{i}\t{json.dumps([{'caption': t} for t in own])}" for i, own in CAPTIONS.items()),
    "wrapped, with NaN": {"data": [{"file": i, "text": t, "score": float("nan")} for i, t in PAIRS]},
    "two files joined": table([("image", "caption"), PAIRS[0], ("image", "caption"), *PAIRS[1:]]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_same_captions_read_the_same_in_every_form(tmp_path, form, mark):
    text = FORMS[form] if isinstance(FORMS[form], str) else json.dumps(FORMS[form], indent=1)
    assert references(saved(tmp_path, mark + text)) == CAPTIONS


@given(
    texts=st.lists(st.text('ab ,;"|\t\n\u2028#1', max_size=12).map("a{}b".format), min_size=1, max_size=4),
    names=st.tuples(
        st.sampled_from(["image", "File Name", "IMAGE_ID", "Photo", "img_path"]),
        st.sampled_from(["caption", "TEXT", "Description", "Image caption", "comment"]),
    ),
    order=st.permutations(range(4)),
    top=st.sampled_from([[], [["Holiday captions, 2024", "", "", ""], [""] * 4]]),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@settings(max_examples=200)
def test_a_spreadsheets_export_reads_back_whole(texts, names, order, top, delimiter, ending, quoting):
    rows = [(*names, "Checked by", ""), *((f"IMG_{i}.jpg", text, "me", "") for i, text in enumerate(texts))]
    rows = [*top, *([row[i] for i in order] for row in rows), [""] * 4]
    with tempfile.TemporaryDirectory() as folder:
        path = saved(Path(folder), table(rows, delimiter=delimiter, lineterminator=ending, quoting=quoting))
        assert references(path) == {f"IMG_{i}.jpg": [text] for i, text in enumerate(texts)}


PIECES = [*'",\n{[]}:1', "a.jpg", "image", "caption", '"caption"', "#0\t", '"images"', '"annotations"']


@given(st.lists(st.sampled_from(PIECES)).map("".join))
@settings(max_examples=200)
def test_any_text_is_read_or_refused_and_never_crashes(text):
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = references(saved(Path(folder), text))
        except InputError:
            return
    assert any(found.values())


def test_a_stray_quotation_mark_swallows_no_row(tmp_path):
    path = saved(tmp_path, 'image,caption\na.jpg,"A dog\nb.jpg,A cat\nc.jpg,A pizza of 12"\n')
    assert references(path) == {"a.jpg": ['"A dog'], "b.jpg": ["A cat"], "c.jpg": ['A pizza of 12"']}


def test_a_line_break_in_a_quoted_caption_starts_no_row(tmp_path):
    path = saved(tmp_path, 'image,caption\na.jpg,"A dog\n10, maybe 11"\nPhoto #1,A cat')
    assert references(path) == {"a.jpg": ["A dog\n10, maybe 11"], "Photo #1": ["A cat"]}


def test_cocos_files_go_together_and_keep_their_integer_ids(tmp_path):
    def coco(image):
        annotations = [{"id": 9, "image_id": image, "caption": text} for text in ("A dog.\n", "A cat")]
        return {"images": [{"id": image, "file_name": f"{image}.jpg"}, {"id": 5}], "annotations": annotations}

    paths = [saved(tmp_path, coco(image), f"{i}.json") for i, image in enumerate([1, 2, 2])]
    assert references(*paths) == {1: ["A dog.", "A cat"], 2: ["A dog.", "A cat"]}


def test_splits_come_from_karpathy_a_column_or_hugging_faces_folders(tmp_path):
    sentences = [{"tokens": ["a", "dog"]}]
    images = [{"cocoid": 7, "imgid": 0, "filename": "x.jpg", "split": "restval", "sentences": sentences}]
    paths = [
        saved(tmp_path, {"images": images}, "karpathy.json"),
        saved(tmp_path, "Image;Split;Caption\na.jpg;Validation;A dog\na.jpg;;A cat"),
        saved(tmp_path, "file_name,text\n0.png,A dog", "train/metadata.csv"),
        saved(tmp_path, '{"file_name": "0.png", "text": "A cat"}', "test/metadata.jsonl"),
    ]
    found = {image.id: image.split for image in gather(paths)}
    assert found == {7: "train", "a.jpg": "val", "train/0.png": "train", "test/0.png": "test"}
    assert gather([saved(tmp_path, "file_name,text\ntest/0.png,A dog", "metadata.csv")])[0].split == "test"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,split,caption\na.jpg,train,A dog\na.jpg,test,A cat", "a.jpg is in both train and test"),
        ("image,split,caption\na.jpg,holdout,A dog", "line 2: the split is 'holdout'"),
        ("image,caption\na.jpg,A dog\n,A cat", "line 3: the image has no name"),
        ("caption,image\nA dog, wet,a.jpg", "line 2 has 3 cells"),
        ("a.jpg,A dog,train\nb.jpg,A cat,test", "line 1 has 3 cells"),
        ("image,caption,notes\na.jpg,A dog, on sand,", "line 2 has 4 cells"),
        ('{"1": "a dog", "1": "a cat"}', "the id 1 twice"),
        ("image,split\na.jpg,train", "'image', 'split'. Name the field of the caption"),
        ("what,who\nx,y", "--image-field and the caption"),
        ("<html><body>Sign in", "download looks to have failed"),
        ("PK\x03\x04", "is an archive"),
        ('{"images": [{"filename": "a.jpg", "sente', "not whole JSON"),
        ('{"file_name": "a.jpg", "text": "A dog"}\n{"file_name": "b.jpg"}', "line 2 has 'file_name'"),
        ({"annotations": [{"image_id": 1, "bbox": []}]}, "annotation 1 has no `caption`"),
        ([{"image_id": 1, "caption": 5}], "entry 1: the caption of 1 is not text"),
        pytest.param("[" * 1025 + "]" * 1025, "depth limit|recursion depth exceeded", id="deep"),
        pytest.param([{"image_id": 1, "caption": "a " * 6000}], "over 10,000 characters", id="long"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        gather([saved(tmp_path, text)])


@pytest.mark.real_data
def test_flickr8ks_two_files_hold_the_same_captions(real_data):
    tokens, kaggle = (references(real_data / "flickr8k" / n) for n in ("Flickr8k.token.txt", "captions.txt"))
    assert len(kaggle) == 8091
    assert kaggle == {image: tokens[image] for image in kaggle}
