import json
import pickle
from dataclasses import asdict

import pytest

import captionplan
from tests.samples import scores


def test_the_public_names_are_few():
    assert dir(captionplan) == ["InputError", "Model", "Result", "load", "score", "train"]
    assert all(getattr(captionplan, name).__doc__ for name in dir(captionplan))


def test_a_result_is_the_commands_and_draws_itself(cli, finished_run, scenes):
    options = ["--run", finished_run]
    (printed,) = json.loads(
        cli("caption", *options, "--data", scenes, "--image", "scene00038", "--plan", "1,0", "--json").out
    )
    result = captionplan.load(str(finished_run)).caption("scene00038", data=scenes, plan=[1, 0])
    assert (result.caption, list(map(vars, result.plan))) == (printed["caption"], printed["plan"])
    assert result._repr_html_().count('<g class="badge') == 2
    assert pickle.loads(pickle.dumps(result))._repr_html_() == result._repr_html_()
    assert list(json.loads(json.dumps(asdict(result)))) == [
        "image",
        "caption",
        "plan",
        "phrases",
        "tree",
        "unsure",
    ]
    back = captionplan.load(finished_run).caption("scene00038", data=scenes, plan=result.plan[::-1])
    assert back.plan == result.plan[::-1]


def test_compcap_joins_the_phrases_given(compcap_run, scenes):
    model = captionplan.load(compcap_run)
    result = model.caption("scene00038", data=scenes, phrases=["a dog", "the beach"], cased=False)
    assert [(phrase.text, phrase.used) for phrase in result.phrases] == [("a dog", True), ("the beach", True)]
    assert (result.tree["text"], result.plan) == (result.caption, [])
    assert "<li>the beach</li>" in result._repr_html_()
    with pytest.raises(captionplan.InputError, match="does not plan"):
        model.caption("scene00038", data=scenes, plan="dog")


def test_a_folder_with_its_name_does_not_hide_the_default_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wordplan").mkdir()
    assert repr(captionplan.load()) == "<captionplan.Model wordplan>"


def test_a_stage_alone_gets_the_shipped_model_that_has_it():
    assert repr(captionplan.load(stage="scst")) == "<captionplan.Model hsplan>"


def test_a_stage_can_be_chosen(finished_run):
    assert repr(captionplan.load(finished_run, stage="joint")).endswith("joint/model.ckpt>")


def test_scores_from_lists_or_mappings():
    captions, references = ["a dog runs", "a cat"], [["A dog runs.", "a dog"], ["a cat sits"]]
    expected = scores(captions, references)
    assert captionplan.score(captions, references) == expected
    by_image = {"x": ["unused"], 2: "a cat sits", 1: references[0]}
    assert captionplan.score({1: captions[0], 2: captions[1]}, by_image) == expected
    assert list(captionplan.score(captions, references, metrics=["cider"])) == ["CIDEr-D"]


@pytest.mark.parametrize(
    ("captions", "references", "message"),
    [
        (["a", "b"], [["a"]], "2 and 1"),
        (["a"], [[]], "1 and 0"),
        ({1: "a"}, {"1": ["a"]}, "no references for 1"),
        ({1: "a"}, [["a"]], "two lists"),
        ("a dog", ["a dog"], "two lists"),
        ([["a"]], [["a"]], "string"),
    ],
)
def test_scoring_refuses_what_does_not_pair(captions, references, message):
    with pytest.raises(captionplan.InputError, match=message):
        captionplan.score(captions, references)


def test_the_search_can_be_changed_on_loading(finished_run, compcap_run, scenes):
    def written(**overrides):
        model = captionplan.load(finished_run, overrides={"decoding": overrides})
        return [result.caption for result in model.captions("scene00001", 4, data=scenes)]

    assert written(search="nucleus") == written(search="nucleus") != written(search="nucleus", seed=1)
    assert written(search="diverse")[0] == written(search="beam")[0]
    with pytest.raises(captionplan.InputError, match=r"needs decoding\.search=nucleus"):
        written(top_p=0.5)
    with pytest.raises(captionplan.InputError, match=r"composer\.search"):
        captionplan.load(compcap_run, overrides="decoding.search=nucleus")


def test_errors_name_arguments_and_not_flags(finished_run, scenes, tmp_path):
    model, image = captionplan.load(finished_run), "scene00038"
    calls = {
        "`ban` needs": lambda: model.caption(image, data=scenes, ban=[" "]),
        "`overrides` changes only": lambda: captionplan.load(finished_run, overrides={"seed": 1}),
        "`first` is 'x'": lambda: captionplan.train("hsplan-tiny", scenes, tmp_path, first="x"),
        "`overwrite=True`": lambda: captionplan.train(
            "hsplan-tiny", scenes, finished_run, overrides={"seed": 9}
        ),
        "`objects`": lambda: captionplan.score(["a dog"], [["a dog"]], metrics="chair"),
    }
    for message, call in calls.items():
        with pytest.raises(captionplan.InputError, match=message) as refusal:
            call()
        assert "--" not in str(refusal.value)
