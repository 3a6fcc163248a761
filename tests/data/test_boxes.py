import gzip
import json

import numpy as np
import pytest

from captionplan.data.boxes import true_plans
from captionplan.data.readers.boxes import Thing, read_boxes
from captionplan.runtime.errors import InputError

DOG = pytest.approx([0.1, 0.2, 0.5, 1.0])


def things(path, size=(200, 100)):
    return {
        (own.id.removesuffix(".jpg"), t.name): t.boxes
        for own in read_boxes(path)
        for t in own.as_fractions(size, path)
    }


@pytest.mark.parametrize(
    "text",
    [
        "image\tclass\tx1\ty1\tx2\ty2\n7.jpg\tdog\t0.1\t0.2\t0.5\t1\n",
        "\ufeffMy boxes\r\n\r\nImage;Label;X1;Y1;X2;Y2\r\n7.jpg;Dog;0,1;0,2;0,5;1\r\n;;;;;\r\n",
        "filename,width,height,class,xmin,ymin,xmax,ymax\n7.jpg,400,200,dog,40,40,200,200\n",
        "image,class,class_name,x1,y1,x2,y2\n7.jpg,17,dog,0.1,0.2,0.5,1\n",
        "id,image_id,category,x,y,w,h\n99,7,dog,20,20,80,80\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ndog,1,2,4,8,7.jpg,10,10\n",
        "image,class,left,top,right,bottom\n7.jpg,dog,20,20,100,100\n8.jpg,,,,,\n",
    ],
)
def test_tables_in_fractions_or_pixels_give_one_box(tmp_path, text):
    (path := tmp_path / "boxes.csv").write_text(text, encoding="utf-8")
    assert things(path) == {("7", "dog"): [DOG]}


def test_a_table_that_was_pasted_with_its_fence_gains_no_image(tmp_path):
    (path := tmp_path / "boxes.csv").write_text("```csv\nimage,class,x,y,w,h\n7.jpg,dog,20,20,80,80\n```\n")
    assert [image.id for image in read_boxes(path)] == ["7.jpg"]


def test_cocos_instances_leave_out_crowds(tmp_path):
    boxes = [{"image_id": 7, "category_id": 18, "bbox": [40, 40, 160, 160], "iscrowd": n} for n in (0, 1)]
    images = [{"id": 7, "file_name": "a.jpg", "width": 400, "height": 200}]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 18, "name": "dog"}]}
    (path := tmp_path / "instances.json").write_text(json.dumps(content))
    assert things(path) == {("7", "dog"): [DOG]}


def test_entities_as_published_and_as_lines_agree(tmp_path):
    for folder in ("Annotations", "Sentences"):
        (tmp_path / folder).mkdir()
    (tmp_path / "Annotations" / "7.xml").write_text(
        "<annotation><size><width>200</width><height>100</height></size><object><name>1</name><name>3</name>"
        "<bndbox><xmin>21</xmin><ymin>21</ymin><xmax>100</xmax><ymax>100</ymax></bndbox></object>"
        "<object><name>2</name><nobndbox>0</nobndbox><scene>1</scene></object></annotation>"
    )
    (tmp_path / "Sentences" / "7.txt").write_text("In [/EN#2/scene a park] run [/EN#3/animals two dogs] .\n")
    phrase = {"first": 4, "words": "two dogs", "boxes": [[0.1, 0.2, 0.5, 1]]}
    sentence = {"sentence": "In a park run two dogs .", "phrases": [phrase]}
    line = json.dumps({"image": "7.jpg", "width": 200, "height": 100, "sentences": [sentence]})
    (tmp_path / "all.jsonl.gz").write_bytes(gzip.compress(line.encode()))
    for path in (tmp_path, tmp_path / "Annotations", tmp_path / "all.jsonl.gz"):
        assert things(path) == {("7", "dog"): [DOG]}
        assert read_boxes(path)[0].things[0][2:] == ("In a park run two dogs .", 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,class\n7.jpg,dog\n", "no header that names"),
        ("image,class,x1,y1,x2,y2\n7.jpg,dog,1,2,three,4\n", "line 2: a box needs four numbers"),
        ("image,class,x1,y1,x2,y2\n7.jpg,dog,50,2,30,4\n", "top left corner first"),
        ("image,class,x1,y1,x2,y2\n7.jpg,dog,nan,2,30,4\n", "top left corner first"),
        ("image,class,x1,y1,x2,y2\n7.jpg,dog,5,2,640,480\n", "lies outside 7.jpg, which is 200 x 100"),
        ('{"images": [], "annotations": []}', "'categories' is missing"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "boxes.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        things(path)


def test_a_true_plan_is_the_free_region_that_best_fits_each_phrase_in_turn():
    regions = np.array([[0, 0, 1, 1], [0, 0, 0.4, 0.4], [0.6, 0.6, 1, 1], [0, 0, 0.5, 0.4]])
    sentence, near, far = "A man's dog , by a cat and an ant .", [(0, 0, 0.4, 0.4)], [(0.6, 0.6, 1, 0.9)]
    phrases = [Thing("a cat", near, sentence, 5), Thing("A man's dog", far, sentence, 0)]
    phrases.append(Thing("an ant", [(0.5, 0.5, 0.52, 0.52)], sentence, 8))
    words = "a man 's dog by a cat and an ant".split()  # noqa: SIM905
    plan, unannotated = true_plans(regions, [words, ["a", "dog"]], phrases)
    assert [(step.region, words[step.mention.end - 1]) for step in plan] == [(2, "dog"), (1, "cat")]
    assert unannotated is None


def test_hs_plan_learns_the_true_plans_unless_told_to_guess(cli, dataset, tmp_path):
    from captionplan.data.dataset import Dataset
    from captionplan.models.catalogue import method_of
    from tests.samples import quick_recipe

    lines, rows = [], ["image,caption,split"]
    for number, image in enumerate(dataset.images):
        phrase = {"first": 0, "words": "a thing", "boxes": [dataset.stored(number).boxes[-1].tolist()]}
        sentences = [{"sentence": image.references[0], "phrases": [phrase]}]
        lines.append(json.dumps({"image": image.id, "width": 1, "height": 1, "sentences": sentences}))
        rows.append(f"{image.id},{image.references[0]},{image.split}")
    (tmp_path / "boxes.jsonl").write_text("\n".join(lines))
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    given = ["--captions", tmp_path / "captions.csv", "--features", dataset.features.path, "--min-count", 1]
    made = cli(
        "prepare", *given, "--boxes", tmp_path / "boxes.jsonl", "--parser", "none", "--out", tmp_path / "d"
    )
    assert "guessed_plans: same_plan" in made.out
    boxed = Dataset.load(tmp_path / "d")
    true, guessed = (
        method_of(quick_recipe(f"model.guessed_plans={own}")).view(boxed, None) for own in (False, True)
    )
    assert true.plans.values.tolist() == [len(dataset.stored(i).boxes) - 1 for i in range(len(lines))]
    assert guessed.plans[0].tolist() == dataset.plans[0].tolist()


def test_one_box_past_the_edge_leaves_the_rest_in_fractions(tmp_path):
    (path := tmp_path / "b.csv").write_text(
        "image,class,x,y,w,h\n6,cat,0.7,0.5,0.4,0.2\n7,dog,0.1,0.2,0.4,0.8"
    )
    assert things(path)["7", "dog"] == [DOG]


@pytest.mark.parametrize(
    ("row", "cause"), [("17,0.1,0.1,0.2,0.2", "are numbers"), ("dog,0.5,0.5,0.9,0.9", "centres")]
)
def test_numbered_classes_and_centres_are_named(tmp_path, row, cause):
    (path := tmp_path / "b.csv").write_text(f"image,class,x,y,w,h\n7,{row}")
    with pytest.raises(InputError, match=cause):
        things(path)
