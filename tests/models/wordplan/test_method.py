import json
import os
import signal

import pytest

import captionplan
from captionplan.data.dataset import Dataset
from captionplan.data.prepare import ParsingOptions, prepare
from captionplan.experiments.evaluate import evaluate
from captionplan.models.catalogue import method_of
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.request import Request
from captionplan.models.wordplan.stages import PlannerStage, TextStage
from captionplan.models.wordplan.words import follows
from captionplan.runtime.errors import InputError
from captionplan.training.chain import chain
from captionplan.training.train import train
from captionplan.vision.extract import extract
from captionplan.vision.siglip2 import WindowSettings
from tests.samples import WORDPLAN_STAGES, picture, quick_wordplan, same_weights

SCENE = "scene00095"


@pytest.fixture(scope="module")
def model(learnt):
    return captionplan.load(learnt / "run")


def labels(result):
    return [step.label for step in result.plan]


def test_it_learns_the_scenes_and_follows_plans_with_no_constraint(learnt):
    own = evaluate([learnt / "run"], learnt / "data", "val")
    assert own.scores["CIDEr-D"] > 110
    assert own.obedience["in_order"] >= 0.9
    request = Request(oracle="reversed", unconstrained=True)
    assert evaluate([learnt / "run"], learnt / "data", "val", request=request).obedience["in_order"] >= 0.7
    oracle = evaluate([learnt / "run"], learnt / "data", "val", request=Request(oracle="words"))
    assert oracle.scores["CIDEr-D"] > own.scores["CIDEr-D"]


def test_retrieval_alone_gives_training_captions(learnt):
    record = evaluate([learnt / "run"], learnt / "data", "val", changes=["picking.source=library"])
    assert (record.diversity["novel"], record.obedience) == (0, None)


def test_a_step_is_a_word_with_a_box_only_where_it_has_a_place(cli, learnt):
    stored = Dataset.load(learnt / "data")
    thing = stored.features.kind.best_label(stored.stored(95), 0)
    options = ["--run", learnt / "run", "--data", learnt / "data", "--image", SCENE, "--json"]
    (result,) = json.loads(cli("caption", *options, "--plan", "large,#0").out)
    assert 0 < result["plan"][0].pop("confidence") < 1
    assert result["plan"][0] == {"label": "large", "box": None, "region": None}
    assert (result["plan"][1]["label"], len(result["plan"][1]["box"])) == (thing, 4)


@pytest.mark.parametrize(
    "plan", ["okapi,dog", "dog,wet okapi,quokka", "kitchen,forest,holds,beach,teddy bear,finds"]
)
def test_any_typed_plan_is_obeyed(model, learnt, plan):
    for result in model.captions(SCENE, 2, data=learnt / "data", plan=plan):
        assert labels(result) == plan.split(",")
        assert follows(plan.replace(",", " ").split(), result.caption.split())
        assert all(label in result.caption for label in labels(result))
        assert "a okapi" not in result.caption


def test_a_results_plan_can_be_given_back_and_is_drawn(model, learnt):
    results = model.captions(SCENE, 4, data=learnt / "data")
    assert len({result.caption for result in results}) == 4
    assert any(step.box for step in results[0].plan)
    assert model.caption(SCENE, data=learnt / "data", plan=results[0].plan).plan == results[0].plan
    assert all(label in results[0]._repr_html_() for label in labels(results[0]))


def test_a_region_that_is_not_there_is_refused(model, learnt):
    with pytest.raises(InputError, match="has no region 40"):
        model.caption(SCENE, data=learnt / "data", plan="#40")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.standardize=true", "Set data.standardize=false"),
        ("stages=[text,captioner]", "Add `planner`"),
        ("text.seed=-1", "own seed"),
        ("data.held_out=[Dog]", "lower case"),
        ("data.held_out=[a]", "no training image"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(scenes, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        train(quick_wordplan(change), scenes, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_stopped_stages_resume_exactly_and_seeds_can_share_them(scenes, dataset, tmp_path, monkeypatch):
    def terminate(stage, *_):
        if stage.trainer.datamodule.step == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    recipes = [quick_wordplan("text.seed=3", "planner.seed=3", f"seed={seed}") for seed in (0, 1)]
    train(recipes[0], scenes, tmp_path / "whole", "planner")
    for stage in (TextStage, PlannerStage):
        with monkeypatch.context() as patch:
            patch.setattr(stage, "on_train_batch_end", terminate)
            with pytest.raises(SystemExit, match="143"):
                train(recipes[1], scenes, tmp_path / "broken", "planner")
    train(recipes[1], scenes, tmp_path / "broken", "planner")
    assert same_weights(tmp_path / "whole" / "planner", tmp_path / "broken" / "planner")
    chains = [chain(tmp_path, method_of(recipe), dataset, WORDPLAN_STAGES, None) for recipe in recipes]
    assert [a.reference == b.reference for a, b in zip(*chains, strict=True)] == [True, True, False, False]


def test_held_out_words_leave_training_and_are_measured(scenes, dataset, tmp_path):
    train(quick_wordplan("data.held_out=[dog]", "model.plan=none"), scenes, tmp_path, "captioner")
    checkpoint, dogs = (
        Checkpoint.load(tmp_path / "captioner" / "model.ckpt"),
        dataset.naming(["dog"], "train"),
    )
    assert checkpoint.has_seen(dataset, dataset.split("train")) == set(dataset.split("train")) - set(dogs)
    measured = evaluate([tmp_path], scenes, "train").measures["held_out"]
    assert measured == {"images": len(dogs), "named": 0, "wrongly": 0}


def test_the_text_gives_words_that_no_photo_has_to_a_model_that_captions_photos(tiny_siglip, tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(10):
        picture(number).save(tmp_path / "photos" / f"{number}.png")
    rows = [f"{number}.png,a {('dog', 'cat')[number % 2]} on the grass\n" for number in range(10)]
    (tmp_path / "captions.csv").write_text("image,caption\n" + "".join(rows))
    (tmp_path / "text.txt").write_text("a zebra on the grass\n" * 5)
    extract(tmp_path / "photos", tmp_path / "features.h5", WindowSettings(tiny_siglip))
    files = [tmp_path / "captions.csv"], tmp_path / "features.h5", {}, tmp_path / "data"
    prepare(*files, min_count=1, parsing=ParsingOptions("none"), text_files=[tmp_path / "text.txt"])

    train(quick_wordplan("model.text=false"), tmp_path / "data", tmp_path / "without", "text")
    assert "zebra" not in Checkpoint.load(tmp_path / "without" / "text" / "model.ckpt").vocabulary.words
    train(quick_wordplan(), tmp_path / "data", tmp_path / "run", "captioner")
    checkpoint = Checkpoint.load(tmp_path / "run" / "captioner" / "model.ckpt")
    planned = [checkpoint.vocabulary.words[i] for i in checkpoint.weights["planner.library.words"]]
    assert sorted(planned) == ["cat", "dog", "grass", "zebra"]
    assert checkpoint.weights["planner.tower.vectors"].shape == (4, 16)
    checkpoint.save(tmp_path / "small.ckpt", small=True)
    result = captionplan.load(tmp_path / "small.ckpt").caption(picture(11), plan="zebra")
    assert "zebra" in result.caption.split()
