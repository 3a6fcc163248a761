"""Steering a model that reads photos, and has a text tower."""

import json
from itertools import combinations

import pytest
import torch

import captionplan
from captionplan.models.wordplan.captioning import most_different
from captionplan.models.wordplan.fitting import rewrite_library
from captionplan.models.wordplan.words import function_words, unpadded
from captionplan.training.loading import load_method


@pytest.fixture
def caption(cli, painter):
    def run(*options):
        result = cli(
            "caption",
            "--plain",
            painter / "photos" / "red0.png",
            "--run",
            painter / "run",
            "--json",
            *options,
        )
        return json.loads(result.out), result.err

    return run


def test_only_a_word_that_the_photo_does_not_show_draws_a_warning(caption):
    (shown,), quiet = caption("--plan", "dog")
    (absent,), warning = caption("--plan", "boat")
    assert shown["plan"][0]["confidence"] > 0.5 > 0.05 > absent["plan"][0]["confidence"]
    assert (quiet, "does not seem to show 'boat'" in warning, "boat" in absent["caption"]) == ("", True, True)


def test_an_unknown_word_is_written_where_its_stand_in_would_be(caption):
    (result,), _ = caption("--plan", "okapi,grass")
    words = result["caption"].split()
    assert words.index("okapi") < words.index("grass")
    assert "a okapi" not in result["caption"]
    assert 0 <= result["plan"][0]["confidence"] < 1


@pytest.mark.parametrize(("ban", "word"), [("dogs", "dog"), ("the grass", "the grass")])
def test_a_ban_reaches_the_plan_and_the_caption(caption, ban, word):
    assert word in caption()[0][0]["caption"]
    for result in caption("--ban", ban, "--best", 3)[0]:
        assert word not in result["caption"]
        assert word.split()[-1] not in [step["label"] for step in result["plan"]]


def test_several_captions_begin_with_the_usual_one_and_differ_in_content(painter):
    model, photo = captionplan.load(painter / "run"), painter / "photos" / "blue1.png"
    results = model.captions(photo, 3)
    assert (len(results), results[0]) == (3, model.caption(photo))
    contents = [set(result.caption.split()) - {"a", "the", "on", "near", "and"} for result in results]
    assert all(one != other for one, other in combinations(contents, 2))


@pytest.mark.parametrize("plan", ["grass,dog", "boat", "okapi"])
def test_asking_for_more_does_not_change_a_typed_plans_first_caption(caption, plan):
    assert caption("--plan", plan, "--best", 3)[0][0] == caption("--plan", plan)[0][0]


def test_the_best_different_caption_comes_before_a_better_near_copy():
    contents = [{"dog", "grass", "runs"}, {"dog", "grass"}, {"dog", "grass", "runs"}, {"puppy", "lawn"}]
    assert most_different(contents, 4, 0.5) == [0, 3, 1]


def test_function_words_follow_the_language():
    german = function_words(["ein mann mit einem hut in der stadt".split()])  # noqa: SIM905
    english = function_words(["a man in a hat with the dice".split()])  # noqa: SIM905
    assert ({"ein", "mit", "hat"} <= german, "mann" in german, "hat" in english) == (True, False, False)


def test_an_ending_that_no_caption_has_is_seen_as_broken(painter):
    model = load_method(painter / "run")
    ids = model.checkpoint.vocabulary.words.index
    captions = torch.tensor([[*map(ids, text.split()), 2, 0] for text in ("on the grass", "dog on the")])
    assert model.network.planner.library.breaks_off(captions).tolist() == [False, True]


def test_a_rewritten_library_has_none_of_the_captions(learnt):
    network = load_method(learnt / "run").network
    library = network.planner.library

    def held():
        return {tuple(unpadded(words)) for words in library.captions(torch.arange(library.size)).tolist()}

    before = held()
    rewrite_library(network, 20)
    assert held()
    assert held().isdisjoint(before)


def test_a_files_plans_are_the_plans_that_are_written_from(painter, cli, tmp_path):
    options = [painter / "run", "--data", painter / "data", "--split", "val", "--out", tmp_path / "out.json"]
    assert cli("evaluate", *options).status == 0
    ids = [entry["image_id"] for entry in json.loads((tmp_path / "out.json").read_text())]
    (tmp_path / "plans.json").write_text(json.dumps({image: ["zebra", "grass"] for image in ids}))
    assert cli("evaluate", *options, "--plans", tmp_path / "plans.json").status == 0
    for entry in json.loads((tmp_path / "out.json").read_text()):
        assert [step["label"] for step in entry["plan"]] == ["zebra", "grass"]
