import json
import shutil
from dataclasses import replace

import pytest
import torch

from captionplan.data.dataset import Parses
from captionplan.data.synthetic import synth
from captionplan.experiments.evaluate import evaluate
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.request import Request
from captionplan.runtime.errors import InputError
from captionplan.text.tokens import tokenize
from captionplan.text.trees import Parse, Span
from captionplan.training.train import train
from tests.samples import COMPCAP_STAGES, quick_compcap


@pytest.fixture
def run(compcap_run):
    return compcap_run


@pytest.fixture
def caption(cli, run, scenes):
    def ask(*options):
        return cli("caption", "--run", run, "--data", scenes, "--image", "scene00038", *options)

    return ask


def with_parses(dataset, folder, change):
    parses = [change(caption, dataset.parses[caption]) for caption in range(len(dataset.tokens))]
    replace(dataset, folder=folder, parses=Parses.of("changed", parses)).save()
    return folder


def spelled(node):
    if node is None or "connector" not in node:
        return node["text"].split() if node else []
    return spelled(node["left"]) + node["connector"].split() + spelled(node["right"])


def test_each_stage_moves_its_own_module_and_logs_its_own_metrics(run):
    phrases, connector, completeness = (Checkpoint.load(run / name / "model.ckpt") for name in COMPCAP_STAGES)
    for before, after in ((phrases, connector), (connector, completeness)):
        moved = {key for key, value in after.weights.items() if not torch.equal(value, before.weights[key])}
        assert {key.partition(".")[0] for key in moved} == {after.stage}
    assert "val/recall_at_7" in phrases.validation
    assert "val/connector_accuracy" in connector.validation
    assert "val/spoiled_accuracy" in completeness.validation


def test_json_gives_the_phrases_and_a_tree_that_spells_the_caption(caption):
    results = json.loads(
        caption(
            "--json", "--best", 4, "--set", "composer.min_probability=0", "--set", "composer.complete_at=0"
        ).out
    )
    assert len({result["caption"] for result in results}) == 4
    assert len(json.loads(caption("--json", "--best", 4, "--set", "composer.complete_at=1").out)) == 1
    for result in results:
        assert spelled(result["tree"]) == tokenize(result["caption"])
        assert all(
            phrase["text"] in result["caption"].lower() for phrase in result["phrases"] if phrase["used"]
        )


def test_typed_phrases_are_used_as_typed_and_drawn(caption):
    shown = caption("--phrase", "A Zebra.", "--phrase", "the beach")
    assert "does not know zebra" in shown.err
    assert {line.partition("─ ")[2] for line in shown.out.splitlines()} >= {"a zebra", "the beach"}


def test_banning_and_weighting_change_the_pool(caption):
    def best(*options):
        return json.loads(caption("--json", *options).out)[0]["phrases"][0]

    head = best()["text"].split()[-1]
    assert head not in best("--ban", f"yak,{head.upper()}")["text"]
    assert best("--weight", "yak,red kites,=1000") == {"text": "a red kite", "probability": 1, "used": True}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--phrase", "..."], "from 1 to 20 words"),
        (["--phrase", "a dog", "--ban", "dog"], "is banned. Drop one"),
        (["--weight", "dog"], "dog=2.5"),
        (["--weight", "dog=nan"], "dog=2.5"),
        (["--ban", "a,an,the"], "Ban fewer"),
        (["--set", "composer.phrase=3"], "Did you mean composer.phrases?"),
        (["--set", "model.width=8"], "keys under decoding and composer"),
        (["--set", "scst.lr=1"], "another kind of model"),
    ],
)
def test_a_mistake_in_steering_is_named(caption, options, message):
    result = caption(*options)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_references_reach_the_composer_only_as_a_labelled_oracle(run, dataset, tmp_path):
    last = len(dataset.tokens) - 5
    other = with_parses(dataset, tmp_path, lambda c, parse: Parse([Span(1, 2)], []) if c >= last else parse)
    assert evaluate([run], other).captions == evaluate([run], dataset.folder).captions
    seconds = [reference.split()[1] for reference in dataset.images[-1].references]
    phrases, order = (evaluate([run], other, request=Request(oracle=name)) for name in ("phrases", "order"))
    assert (phrases.oracle, order.oracle) == ("phrases", "order")
    assert set(phrases.captions[-1]["phrases"]) <= set(seconds)
    assert order.captions[-1]["caption"] == seconds[0]


def test_captions_and_whole_batches_without_trees_are_passed_over(dataset, tmp_path):
    sparse = with_parses(dataset, tmp_path, lambda c, parse: parse if c % 17 == 11 else Parse([], []))
    train(quick_compcap(*(f"{stage}.batch_size=2" for stage in COMPCAP_STAGES)), sparse, tmp_path / "run")
    plain = evaluate([tmp_path / "run"], sparse)
    for oracle in ("phrases", "order"):
        record = evaluate([tmp_path / "run"], sparse, request=Request(oracle=oracle))
        assert (record.images_without_oracle, record.dataset["parser"]) == (2, "changed")
        assert record.captions[1:3] == plain.captions[1:3]


def test_an_oracle_with_no_trees_to_read_is_refused(run, dataset, tmp_path):
    with_parses(dataset, tmp_path, lambda c, parse: parse if c < 180 else Parse([], []))
    with pytest.raises(InputError, match="no test caption"):
        evaluate([run], tmp_path, request=Request(oracle="order"))


def test_init_trains_the_listed_modules_and_keeps_the_others(run, scenes, tmp_path):
    train(quick_compcap("stages=[phrases,connector]"), scenes, tmp_path, init=run)
    assert {path.parent.name for path in tmp_path.glob("*/model.ckpt")} == {"phrases", "connector"}
    assert len(evaluate([tmp_path], scenes).captions) == 4


def test_samples_can_be_drawn_again(caption):
    sampling = [
        "--set",
        "composer.search=sample",
        "--set",
        "composer.min_probability=0",
        "--best",
        5,
        "--set",
        "composer.complete_at=0",
    ]
    first, again, other = (caption(*sampling, "--set", f"composer.seed={seed}").out for seed in (1, 1, 2))
    assert first == again != other


def test_the_papers_settings_train(scenes, tmp_path):
    paper = [
        "connector.negatives=left",
        "completeness.bad_compositions=false",
        "model.classifier_regions=false",
    ]
    train(quick_compcap(*paper, "composer.score=paper", "data.max_words=6"), scenes, tmp_path)
    assert all(0 < len(entry["caption"].split()) <= 6 for entry in evaluate([tmp_path], scenes).captions)


def test_other_trees_are_another_stage_but_the_same_dataset(run, dataset, tmp_path):
    other = with_parses(dataset, tmp_path, lambda c, parse: parse if c else Parse([], []))
    assert not evaluate([run], other).transfer
    with pytest.raises(InputError, match="trees: "):
        train(quick_compcap(), other, shutil.copytree(run, tmp_path / "run"))


def test_a_new_search_trains_nothing_and_says_how_to_use_it(run, scenes, capsys):
    train(quick_compcap("composer.phrases=3"), scenes, run)
    said = capsys.readouterr().err
    assert said.count("already finished") == 3
    assert "--set composer.phrases=3" in said


def test_what_compcap_cannot_do_is_refused(run, finished_run, dataset, tmp_path):
    replace(dataset, folder=tmp_path, parses=None).save()
    new, scenes = tmp_path / "new", dataset.folder
    for attempt, message in [
        (lambda: train(quick_compcap(), tmp_path, new), "--parser spacy"),
        (
            lambda: train(quick_compcap("model.count_threshold=999"), scenes, new),
            "Lower model.count_threshold",
        ),
        (lambda: train(quick_compcap("data.max_words=3"), scenes, new), "raise data.max_words"),
        (lambda: train(quick_compcap(), scenes, new, init=finished_run), "of the model hsplan"),
        (lambda: train(quick_compcap(), scenes, finished_run), "not be an ancestor"),
        (lambda: evaluate([run], tmp_path, request=Request(oracle="order")), "need trees"),
        (lambda: evaluate([run], scenes, request=Request(oracle="plans")), "--oracle phrases"),
        (lambda: evaluate([run], scenes, stage="phrases"), "connector and completeness"),
        (lambda: evaluate([finished_run, run], scenes), "no ensemble"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
    assert not new.exists()


def test_borrowed_phrases_are_the_lenders_whatever_its_vocabulary(run, scenes, tmp_path):
    synth(tmp_path / "other", 30, seed=1)
    train(quick_compcap("seed=1"), tmp_path / "other", lender := tmp_path / "lender")

    def best_phrases(model, **options):
        record = evaluate([model], scenes, "train", changes=["composer.phrases=1"], **options)
        return [entry["phrases"] for entry in record.captions]

    assert best_phrases(run, phrases_from=lender) == best_phrases(lender) != best_phrases(run)
