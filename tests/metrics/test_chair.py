import json

import pytest

import captionplan
from captionplan.experiments.score import score_files
from captionplan.metrics.chair import coco_classes
from captionplan.metrics.sources import Sources
from captionplan.runtime.errors import InputError

REFERENCES = {1: ["A dog on a sofa."], 2: ["A cat by a man."], 3: ["A sunset."]}
CAPTIONS = {1: "A dog with two frisbees and a kite on a couch.", 2: "A person and a cat on a bench", 3: "Sky"}
OBJECTS = {1: ["dog"], 2: ["cat", "bench"], 3: []}
EXPECTED = pytest.approx({"CHAIR-s": 100 / 3, "CHAIR-i": 100 * 2 / 7})


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("Two puppies chase men on benches.", ["dog", "person", "bench"]),
        ("a hot-dog, a teddy bear and wine glasses", ["hot dog", "teddy bear", "wine glass"]),
        ("a baby elephant near a passenger train on train tracks", ["elephant", "train"]),
        ("the dog's dog", ["dog", "dog"]),
        ("none of the clouds in the skies", []),
    ],
)
def test_the_longest_name_is_found_each_time_that_it_is_used(text, classes):
    assert coco_classes().mentions(text) == classes


def test_there_are_80_classes():
    assert len(set(coco_classes().classes.values()) - {"none"}) == 80


def test_what_is_there_is_what_is_annotated_or_in_a_reference():
    assert captionplan.score(CAPTIONS, REFERENCES, metrics="CHAIR", objects=OBJECTS) == EXPECTED
    lists = [list(each.values()) for each in (CAPTIONS, REFERENCES, OBJECTS)]
    assert captionplan.score(*lists[:2], metrics="chair", objects=lists[2]) == EXPECTED
    nothing_named = captionplan.score(["sky"], [["sun"]], metrics="chair", objects=[["dog"]])
    assert nothing_named == {"CHAIR-s": 0, "CHAIR-i": 0}


INSTANCES = {
    "images": [{"id": image} for image in OBJECTS],
    "categories": [{"id": 7, "name": "dog"}, {"id": 8, "name": "cat"}, {"id": 9, "name": "bench"}],
    "annotations": [{"image_id": i, "category_id": c} for i, c in [(1, 7), (2, 8), (2, 9), (2, 9)]],
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(INSTANCES),
        "image_id\tobjects\n1\tdog\n2\tcat,bench\n3\t\n",
        '\ufeffMy objects\r\n\r\nClasses;Image ID\r\nDog;1\r\n"Cat; Bench";2\r\n;3\r\n;\r\n',
        "id,image_id,category\n5,1,dog\n6,2,cat\n7,2,bench\n8,3,\n",
        "000001.jpg,dog\n000002.jpg,cat,bench\n000003.jpg\n",
        "image,labels\n1,['dog']\n2,\"['cat', 'bench']\"\n3,[]\n",
    ],
)
def test_objects_are_read_however_they_were_saved(tmp_path, text):
    (path := tmp_path / "objects").write_text(text, encoding="utf-8", newline="")
    assert captionplan.score(CAPTIONS, REFERENCES, metrics="chair", objects=path) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no objects file"),
        ("image_id,objects\n1,dog\n3,cat\n", "lacks 1 of the 3 images: 2"),
        ("image_id,objects\n1,18\n2,17\n3,1\n", "classes' names"),
        ("image_id,objects\n1,dog\n,cat\n", "line 3 names no image"),
        ("image_id,objects,split\n1,dog,cat,test\n", "line 2 has more cells"),
        ('image_id,objects\n1,"dog\ncat"\n', "line 2 has an open quotation mark"),
        ("image_id,objects\n", "no image any object"),
        ("dog\ncat\n", "no objects that can be recognised"),
        (json.dumps({"images": [], "annotations": []}), "'categories' is missing"),
        (json.dumps(INSTANCES)[:50], "not whole JSON"),
    ],
)
def test_a_bad_objects_file_is_refused_with_its_fault(tmp_path, text, message):
    if text is not None:
        (tmp_path / "objects").write_text(text)
    with pytest.raises(InputError, match=message):
        captionplan.score(CAPTIONS, REFERENCES, metrics="chair", objects=tmp_path / "objects")


@pytest.mark.real_data
def test_the_case_that_was_worked_out_by_hand(real_data, cli):
    case = real_data.parent / "cases" / "46-chair"
    command = ["score", "--references", case / "references.json", "--results", case / "results.jsonl"]
    shown = cli(*command, "--metrics", "chair", "--objects", case / "instances.json", "--json")
    assert json.loads(shown.out)["scores"] == {"CHAIR-s": 50.0, "CHAIR-i": 20.0}
    assert "Give --objects" in cli(*command, "--metrics", "chair").err


@pytest.mark.real_data
def test_a_published_system_scores_what_the_manual_says(real_data):
    coco, objects = real_data / "coco", Sources(real_data / "coco-small" / "objects.tsv")
    found = score_files(coco / "captions_val2017.json", coco / "results" / "dai-2017.json", "chair", objects)
    assert found.scores == pytest.approx({"CHAIR-s": 15.5, "CHAIR-i": 11.3}, abs=0.05)
