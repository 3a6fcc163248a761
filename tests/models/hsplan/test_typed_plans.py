import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

import captionplan
from captionplan.data.oracle import oracle_plans
from captionplan.data.synthetic import KIND
from captionplan.experiments.evaluate import evaluate
from captionplan.inference.model import Model
from captionplan.metrics.obedience import obedience
from captionplan.models.captions import MAX_THINGS, PlanStep, read_plan
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.hsplan.steering import find_regions, reference_plan
from captionplan.models.request import Request
from captionplan.runtime.errors import InputError
from captionplan.text.lexicon import Lexicon, Relation
from captionplan.training.train import train
from captionplan.vision.features import only_regions
from tests.samples import images, quick_recipe

LEXICON = Lexicon(KIND.objects)


def labelled(*names):
    """An image whose regions have one label each, the most confident first."""
    image = only_regions(images(1)[0], range(len(names)))
    ids = np.array([[KIND.objects.index(name)] for name in names])
    return replace(image, object_ids=ids, object_scores=np.linspace(0.9, 0.5, len(names))[:, None])


def regions_for(plan, image, search=None):
    return [thing.region for thing in find_regions(read_plan(plan), image, KIND, LEXICON, search)[1]]


@pytest.mark.parametrize(
    "typed",
    [
        "dog,teddy bear,3",
        " Dog , Teddy  Bear, #3, ",
        "a dog; the teddy bear; 3",
        "my dog > and then her teddy bear > # 3",
        "dog -> teddy bear -> 3",
    ],
)
def test_a_plan_as_people_type_it(typed):
    assert read_plan(typed) == [PlanStep("dog"), PlanStep("teddy bear"), PlanStep(region=3)]


def test_a_number_may_bring_its_own_word():
    found = find_regions(read_plan("puppy #1 > sand #0"), labelled("beach", "dog"), KIND, LEXICON)[1]
    assert found == [PlanStep("puppy", region=1), PlanStep("sand", region=0)]
    assert read_plan("#1 #0") == read_plan("1 0") == [PlanStep(region=1), PlanStep(region=0)]


@pytest.mark.parametrize(
    ("plan", "regions"),
    [
        ("dog,beach", [1, 0]),
        ("beach,dog", [0, 1]),
        ("puppies,dog", [1, 3]),
        ("dog,1", [3, 1]),
        ("wet dog,person", [1, 2]),
    ],
)
def test_words_find_their_regions(plan, regions):
    assert regions_for(plan, labelled("beach", "dog", "man", "dog")) == regions


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("", "from 1 to 6 things"),
        ("dog," * 7, "not 7"),
        ("dog,?", "not '\\?'"),
        ("dog,-1", "not '-1'"),
        ("1,#1", "twice"),
        ("dog beach", "write dog,beach"),
        ("dog and beach", "write dog,beach"),
        ("dog,dog", "No other 'dog'"),
        ("cat", "No 'cat' is among the labels of scene00000. It has beach #0, dog #1."),
        ("dog whistle", "No 'dog whistle'"),
        ("2", "no region 2"),
    ],
)
def test_a_plan_that_cannot_be_followed_says_why(plan, message):
    with pytest.raises(InputError, match=message):
        regions_for(plan, labelled("beach", "dog"))


def test_the_detector_is_asked_only_for_what_no_label_matches():
    whole, asked = labelled("beach", "dog", "cloud"), []

    def search(thing):
        asked.append(thing)
        return {"owl": only_regions(whole, [2]), "dune": only_regions(whole, [0])}.get(thing)

    image, things = find_regions(
        read_plan("owl,dog,dune"), only_regions(whole, [0, 1]), KIND, LEXICON, search
    )
    assert ([thing.region for thing in things], asked) == ([2, 1, 0], ["owl", "dune"])
    np.testing.assert_array_equal(image.features, whole.features)
    assert regions_for("owl #2", only_regions(whole, [0, 1]), search) == [2]
    with pytest.raises(InputError, match="No 'yak' was found"):
        regions_for("yak", whole, search)


def test_typing_a_references_things_gives_its_oracle_plan(dataset):
    for i, image in enumerate(dataset.images):
        stored, words = dataset.stored(i), image.references[0].lower().strip(".").split()
        (steps,) = oracle_plans(stored, [words], LEXICON)
        typed = [" ".join(words[step.mention.start : step.mention.end]) for step in steps]
        assert regions_for(",".join(typed), stored) == dataset.plans[dataset.captions_of(i)[0]].tolist()


def test_a_references_plan_is_two_different_things():
    references = ["A dog.", "A dog and a puppy with a man on a beach."]
    assert reference_plan(labelled("dog", "dog", "man", "beach"), references, LEXICON) == [("dog",), ("man",)]


def test_obedience_goes_by_first_mentions():
    captions = ["puppies on a beach", "a beach with a dog on the beach", "a dog", "a cat on a beach"]
    found = obedience([[("dog",), ("beach",)]] * 4, [caption.split() for caption in captions], LEXICON)
    assert found == {"mentioned": 0.5, "in_order": 0.25}


@pytest.mark.parametrize("oracle", ["typed", "reversed"])
def test_even_an_untaught_model_is_held_to_the_plan(finished_run, scenes, oracle):
    held, free = (
        evaluate([finished_run], scenes, "train", request=Request(oracle=oracle, unconstrained=loose))
        for loose in (False, True)
    )
    assert held.obedience == {"mentioned": 1, "in_order": 1}
    assert free.obedience["in_order"] < 0.5
    assert [entry["plan"] for entry in held.captions] == [entry["plan"] for entry in free.captions]
    assert len(list(finished_run.glob(f"records/scst-train-oracle-{oracle}*"))) == 2


def test_both_orders_from_the_command_line(cli, finished_run, dataset):
    asking = ["caption", "--run", finished_run, "--data", dataset.folder, "--image", "scene00038", "--json"]
    (listed,) = json.loads(cli(*asking, "--regions").out)
    things = [
        " ".join(name) for name in reference_plan(dataset.stored(38), dataset.images[38].references, LEXICON)
    ]
    for plan in (things, things[::-1]):
        results = json.loads(cli(*asking, "--plan", ",".join(plan), "--best", 2).out)
        assert len({result["caption"] for result in results}) == 2
        for result in results:
            assert [step["label"] for step in result["plan"]] == plan
            assert result["caption"].index(plan[0]) < result["caption"].index(plan[1])
            assert all(step["box"] == listed["regions"][step["region"]]["box"] for step in result["plan"])


def test_a_things_noun_waits_for_the_words_before_it(finished_run, dataset):
    predictor = Model(finished_run)
    predictor.method.network.writer.output.bias.data[dataset.vocabulary.words.index("dog")] = 30
    (described,) = predictor.predict(predictor.stored(dataset, [38]), Request.typed(plan="small dog #0"))
    words = described.results[0].caption.split()
    assert words[words.index("dog") - 1] == "small"


def test_images_that_lack_a_thing_are_named_and_skipped(cli, finished_run, dataset):
    has_dog = [KIND.objects.index("dog") in dataset.stored(i).object_ids for i in range(40)]
    there, absent = (dataset.images[has_dog.index(has)].id for has in (True, False))
    options = ["--run", finished_run, "--data", dataset.folder, "--image", absent, "--image", there, "--json"]
    result = cli("caption", *options, "--plan", "dog")
    assert [entry["image"] for entry in json.loads(result.out)] == [there]
    assert f"Skipped: No 'dog' is among the labels of {absent}" in result.err
    assert (
        cli("caption", *options, "--plan", "1", "--plan", "0").out
        == cli("caption", *options, "--plan", "1,0").out
    )


def test_a_word_that_the_model_never_learned_is_written_and_a_users_synonyms_hold(dataset, tmp_path):
    label = KIND.best_label(dataset.stored(38), 0)
    replace(dataset, folder=tmp_path / "data", synonyms=[Relation(label, True, ["oddity"])]).save()
    train(quick_recipe(), tmp_path / "data", tmp_path / "run", "captioner")
    assert Checkpoint.load(tmp_path / "run/captioner/model.ckpt").synonyms == [(label, True, ["oddity"])]
    predictor = Model(tmp_path / "run")
    (described,) = predictor.predict(predictor.stored(dataset, [38]), Request.typed(plan="oddity", count=5))
    for result in described.results:
        assert result.caption.split().count("oddity") == 1
        assert "<unk>" not in result.caption
        assert " a oddity" not in f" {result.caption}"


def test_several_captions_have_different_plans_and_are_no_near_copies(dataset, tmp_path):
    train(quick_recipe("captioner.epochs=25"), dataset.folder, tmp_path, "captioner")
    predictor = Model(tmp_path)
    pictures = predictor.stored(dataset, range(12))
    one, three = list(predictor.predict(pictures)), list(predictor.predict(pictures, Request(count=3)))
    assert [own.results[0] for own in three] == [own.results[0] for own in one]
    assert max(len(own.results) for own in three) == 3
    for a, b in (pair for own in three for pair in combinations(own.results, 2)):
        assert [step.label for step in a.plan] != [step.label for step in b.plan]
        assert Levenshtein.distance(a.caption.split(), b.caption.split()) > 2


def test_a_full_plan_can_be_given_back_reversed(finished_run, dataset, tmp_path):
    checkpoint = Checkpoint.load(finished_run / "scst" / "model.ckpt")
    replace(checkpoint, recipe=quick_recipe("model.plan=full").whole()).save(tmp_path / "full.ckpt")
    model = captionplan.load(tmp_path / "full.ckpt")
    largest = max(range(40), key=lambda image: len(dataset.stored(image).boxes))
    image = dataset.images[largest].id
    plan = model.caption(image, data=dataset.folder).plan
    assert len(plan) > MAX_THINGS
    assert model.caption(image, data=dataset.folder, plan=plan[::-1]).plan == plan[::-1]


def test_a_steps_label_is_never_read_as_a_typed_plan():
    assert read_plan([PlanStep("route 66", None, 2), "dog,1"]) == [
        PlanStep("route 66", region=2),
        PlanStep("dog"),
        PlanStep(region=1),
    ]
