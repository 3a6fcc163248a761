import json

import pytest

from captionplan.experiments.evaluate import evaluate
from captionplan.experiments.given_plans import read_plans
from captionplan.models.captions import PlanStep
from captionplan.models.request import Request
from captionplan.runtime.errors import InputError

WANTED = [[PlanStep("dog"), PlanStep("traffic light"), PlanStep(region=2)], []]
FORMS = {
    "list.json": '[{"image_id": "$a", "plan": ["dog", "traffic light", 2]}, {"image_id": "$b", "plan": []}]',
    "steps.json": '[{"image": "$a", "plan": [{"label": "Dog", "region": null}, '
    '"traffic light", {"region": 2}]},'
    '{"Image": "$b.jpg", "Plan": null}, {"image": "another", "plan": ["cat"]}]',
    "lines.jsonl": '{"id": "$a", "plan": "dog > traffic light > #2"}\n\n{"id": "$b", "plan": ""}\n',
    "mapping.json": '{"$a": ["the dog", "traffic light", "2"], "$b": []}',
    "quoted.csv": '\ufeffPlans,,\r\nImage ID,Plan,note\r\n$a,"dog, traffic light, 2",x\r\n,,\r\n$b,,y\r\n',
    "unquoted.csv": "image,plan\n$a,dog,traffic light,2\n$b\n",
    "pandas.csv": ",image_id,plan\n0,$a,\"['dog', 'traffic light', 2]\"\n1,$b,[]\n",
    "numpy.csv": "image_id,plan\n$a,['dog' 'traffic light' '2']\n$b,nan\n",
    "tuples.csv": "image_id,plan\n$a,\"({'label': 'dog'}, 'traffic light', np.int64(2), -1)\"\n$b,()\n",
    "arrows.csv": "image_id,plan\n$a,dog \u2192 traffic light -> 2\n$b,\n",
    "columns.csv": "image_id,plan,plan.1,plan\n$a,dog,traffic light,2\n$b,,,\n",
    "wrapped.json": '{"model": "mine", "plans": {"$a": ["dog", "traffic light", 2.0], "$b": [-1, -1]}}',
    "frame.json": '{"image_id": ["$a", "$b"], "plan": [["dog", "traffic light", 2], []]}',
    "semicolons.csv": "image_id;plan;\n$a;dog,traffic light,2;\n$b;;\n",
    "tabs.tsv": "plan\timage_id\ndog, traffic light, 2\t$a\n\t$b\n",
}


def saved(tmp_path, dataset, name, text):
    (path := tmp_path / name).write_text(
        text.replace("$a", str(dataset.images[0].id)).replace("$b", str(dataset.images[1].id)), newline=""
    )
    return path


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_plans(tmp_path, dataset, name):
    assert list(read_plans(saved(tmp_path, dataset, name, FORMS[name]), dataset, [0, 1]).values()) == WANTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"$a": ["dog"]}', "no plan for 1 of the 2 train images"),
        ('[{"image_id": "$a", "caption": "a dog"}]', "entry 1 has no plan"),
        ("image,plan\n$a,dog\n$a,cat\n", "line 3: .* already has a plan"),
        ('{"$a": [1, 1], "$b": []}', "a region twice"),
        ('{"$a": [-2], "$b": []}', "A step is words"),
        ("image,plan,caption\n$a,dog,cat,a dog\n", "Put the plan in quotes"),
        ("$a,dog\n", "no header"),
    ],
)
def test_a_fault_is_named(tmp_path, dataset, text, message):
    with pytest.raises(InputError, match=message):
        read_plans(saved(tmp_path, dataset, "plans.txt", text), dataset, [0, 1])


def followed(run, dataset, tmp_path, plan):
    plans = {str(dataset.images[image].id): plan(image) for image in dataset.split("val")}
    (path := tmp_path / "plans.json").write_text(json.dumps(plans))
    return evaluate([run], dataset.folder, "val", request=Request(plans=str(path)))


def test_hsplan_finds_the_words_regions_and_counts_those_it_cannot(finished_run, dataset, tmp_path, capsys):
    def label(image, region):
        return dataset.features.kind.best_label(dataset.stored(image), region)

    record = followed(finished_run, dataset, tmp_path, lambda image: ["submarine", 1, label(image, 0)])
    assert [entry["plan"] for entry in record.captions] == [
        [label(i, 1), label(i, 0)] for i in dataset.split("val")
    ]
    assert "4 of the 12 steps" in capsys.readouterr().err
    other = followed(finished_run, dataset, tmp_path, lambda image: [])
    assert record.search["plans"] != other.search["plans"]
    with pytest.raises(InputError, match="has no region 99"):
        followed(finished_run, dataset, tmp_path, lambda image: [99])


def test_a_model_that_does_not_plan_refuses_them(compcap_run, dataset, tmp_path):
    with pytest.raises(InputError, match="does not plan"):
        followed(compcap_run, dataset, tmp_path, lambda image: ["dog"])
