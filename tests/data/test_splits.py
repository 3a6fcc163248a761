import json
from dataclasses import replace

import pytest

from captionplan.data.dataset import Dataset
from captionplan.data.prepare import prepare
from captionplan.data.synthetic import KIND
from captionplan.runtime.errors import InputError
from captionplan.vision.features import write_features
from tests.samples import images

ROWS = [f"{i}.jpg,A dog {i}" for i in range(30)]


def prepared(folder, text, ids=range(30), lists=None, **options):
    stored = [replace(image, id=str(i)) for image, i in zip(images(30), ids, strict=True)]
    write_features(folder / "f.h5", KIND, stored)
    (folder / "c.txt").write_text(text if isinstance(text, str) else "\n".join(text))
    for split, names in (lists or {}).items():
        (folder / split).write_text(names)
    paths = {split: folder / split for split in lists or {}}
    prepare([folder / "c.txt"], folder / "f.h5", paths, folder / "out", overwrite=True, **options)
    return Dataset.load(folder / "out")


def held_out(dataset, split):
    return {str(dataset.images[i].id).removesuffix(".jpg") for i in dataset.split(split)}


def test_a_made_up_split_follows_from_the_ids_and_the_seed_alone(tmp_path):
    first = prepared(tmp_path, ROWS)
    assert (first.made_up, len(first.split("val")), len(first.split("test"))) == (["test", "val"], 3, 3)
    other = prepared(tmp_path, ["id;text", *(f"{i};A cat" for i in range(29, -1, -1))], ids=range(29, -1, -1))
    assert [held_out(other, split) for split in ("val", "test")] == [
        held_out(first, s) for s in ("val", "test")
    ]
    assert held_out(prepared(tmp_path, ROWS, seed=1), "test") != held_out(first, "test")


def test_only_the_split_that_is_not_given_is_made_up(tmp_path):
    dataset = prepared(tmp_path, ROWS, lists={"test": '[{"image_id": 4, "caption": "x"}]'})
    assert (dataset.made_up, held_out(dataset, "test"), len(dataset.split("train"))) == (["val"], {"4"}, 26)


def test_a_list_replaces_only_the_split_that_it_names(tmp_path):
    rows = ["image,text,split", *(f"{row},{'test' if i > 27 else 'train'}" for i, row in enumerate(ROWS))]
    dataset = prepared(tmp_path, rows, lists={"val": "image,caption\n3.jpg,A dog"})
    assert (dataset.made_up, held_out(dataset, "val"), held_out(dataset, "test")) == ([], {"3"}, {"28", "29"})


def test_images_keep_however_many_references_they_have(tmp_path):
    dataset = prepared(tmp_path, [*ROWS, *["0.JPG,A cat"] * 6])
    assert [len(image.references) for image in dataset.images[:2]] == [7, 1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS, "77.jpg,A cat"], r"no features .*: 77\.jpg\. Add --skip-missing"),
        ([*ROWS[1:], "0.jpg,"], r"no caption: 0\.jpg\. Add --skip-missing"),
        (["image,text,split", *(f"{row},train" for row in ROWS[1:]), "0.jpg,A cat,"], r"no split.*: 0\.jpg"),
    ],
)
def test_an_image_that_lacks_something_is_named_or_left_out(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, rows)
    assert len(prepared(tmp_path, rows, skip_missing=True).images) == 29 + ("77" in message)


def test_an_image_in_two_splits_under_two_spellings_is_refused(tmp_path):
    with pytest.raises(InputError, match="Keep it in one split"):
        prepared(tmp_path, ["image,text,split", *(f"{row},train" for row in ROWS), "0,A cat,test"])


def test_an_id_is_never_taken_for_another_photos_name(tmp_path):
    coco = {
        "images": [{"id": i, "file_name": f"{29 - i}.jpg"} for i in range(30)],
        "annotations": [{"image_id": i, "caption": "A dog"} for i in range(30)],
    }
    assert prepared(tmp_path, json.dumps(coco), ids=[f"{i}.jpg" for i in range(30)]).images[0].id == 29
    with pytest.raises(InputError, match=r"called both 0 and 29\.jpg"):
        prepared(tmp_path, json.dumps(coco))


def test_karpathys_flickr_file_finds_features_that_go_by_imgid(tmp_path):
    listed = [{"filename": f"x{i}.jpg", "imgid": i, "sentences": [{"raw": "A dog"}]} for i in range(30)]
    assert prepared(tmp_path, json.dumps({"images": listed})).images[3].id == "x3.jpg"
