import json
import shutil
from dataclasses import replace

import pytest
import torch

from captionplan.data.ragged import Ragged
from captionplan.data.synthetic import synth
from captionplan.experiments.evaluate import evaluate
from captionplan.experiments.record import Record
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.request import Request
from captionplan.vision.image import confidence_ranks
from tests.samples import scores


def test_the_record_and_the_results_file_agree(finished_run, dataset, tmp_path):
    record = evaluate([finished_run], dataset.folder, out=tmp_path / "results.json")
    assert Record.load(finished_run / "records" / "scst-test.json") == record
    results, tested = json.loads((tmp_path / "results.json").read_text()), dataset.images[-4:]
    assert [list(entry) for entry in results] == [["image_id", "caption", "plan"]] * 4
    assert [entry["image_id"] for entry in results] == [image.id for image in tested]
    assert scores([r["caption"] for r in results], [image.references for image in tested]) == record.scores
    assert (record.oracle, record.transfer, record.dataset) == (None, False, dataset.reference)
    assert [cost["stage"] for cost in record.models[0]["cost"]] == ["pointer", "captioner", "joint", "scst"]


def test_validation_during_training_is_what_evaluate_reports(finished_run, scenes):
    during = Checkpoint.load(finished_run / "joint" / "model.ckpt").validation["val/CIDEr-D"]
    assert evaluate([finished_run], scenes, "val", "joint").scores["CIDEr-D"] == pytest.approx(
        during, rel=1e-5
    )


def test_references_reach_the_model_only_as_a_labelled_oracle(finished_run, dataset, tmp_path):
    other = [replace(image, references=["a hat"] * 5) for image in dataset.images]
    plans = Ragged.of([[3, 1]] * len(dataset.tokens))
    replace(dataset, folder=tmp_path, images=other, plans=plans, mention_words=plans).save()
    assert evaluate([finished_run], tmp_path).captions == evaluate([finished_run], dataset.folder).captions

    oracle, names = (
        evaluate([finished_run], tmp_path, request=Request(oracle="plans")),
        dataset.features.kind.objects,
    )
    assert oracle.oracle == "plans"
    assert oracle.captions[-1]["plan"] == [names[i] for i in dataset.stored(39).object_ids[[3, 1], 0]]


def test_training_images_under_another_split_are_not_taken_as_held_out(finished_run, dataset, tmp_path):
    moved = [replace(image, split="test") for image in dataset.images[:3]] + dataset.images[3:]
    replace(dataset, folder=tmp_path, images=moved).save()
    assert evaluate([finished_run], tmp_path).seen_images == 3
    assert evaluate([finished_run], dataset.folder).seen_images == 0


def test_different_evaluations_keep_their_own_records(finished_run, scenes, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run", ignore=shutil.ignore_patterns("records"))
    synth(tmp_path / "other", 20, seed=5)
    assert evaluate([run], tmp_path / "other").transfer
    assert list(evaluate([run], scenes, metrics="cider").scores) == ["CIDEr-D"]
    assert evaluate([run], scenes, stage="pointer").scores == {}
    assert evaluate([run, run], scenes).captions == evaluate([run], scenes).captions
    evaluate([run], scenes, changes=["decoding.beam=1"])
    evaluate([run], scenes, request=Request(oracle="plans"))
    assert len(list(run.glob("records/*"))) == 7


def test_several_captions_an_image_add_the_distance_within_it(finished_run, scenes):
    one, three = (evaluate([finished_run], scenes, request=Request(count=n, plans="single")) for n in (1, 3))
    assert [entry["caption"] for entry in one.captions] == [entry["caption"] for entry in three.captions]
    assert all(len({entry["caption"], *entry["others"]}) == 3 for entry in three.captions)
    assert three.diversity.items() > one.diversity.items()
    assert (three.diversity["captions_an_image"], three.diversity["image_distance"] >= 1) == (3, True)
    assert three.diversity["oracle_best_cider"] >= three.scores["CIDEr-D"] - 0.01


def test_a_checkpoint_stands_alone_and_holds_only_plain_values(finished_run, scenes, tmp_path):
    copy = shutil.copy(finished_run / "scst" / "model.ckpt", tmp_path / "mine.ckpt")
    assert torch.load(copy, weights_only=True)["format"] == "captionplan-checkpoint"
    assert evaluate([copy], scenes).captions == evaluate([finished_run], scenes).captions


def test_a_small_checkpoint_has_a_byte_a_weight_and_loads_within_rounding(finished_run, tmp_path):
    whole = Checkpoint.load(finished_run / "scst" / "model.ckpt")
    whole.save(tmp_path / "small.ckpt", small=True)
    stored, small = (
        torch.load(tmp_path / "small.ckpt", weights_only=True),
        Checkpoint.load(tmp_path / "small.ckpt"),
    )
    assert {weight.dtype for weight in stored["weights"].values() if weight.ndim == 2} == {torch.int8}
    for name, weight in whole.weights.items():
        torch.testing.assert_close(small.weights[name], weight, atol=weight.abs().max() / 250, rtol=0)


def test_stand_in_plans_are_as_long_as_the_pointers_and_in_their_own_order(finished_run, scenes, dataset):
    own, ranked, shuffled = (
        evaluate([finished_run], scenes, "train", request=Request(plans=how))
        for how in (None, "confidence", "shuffled")
    )
    plans = [[entry["plan"] for entry in record.captions] for record in (own, ranked, shuffled)]
    assert len({tuple(map(len, each)) for each in plans}) == 1
    assert plans[0] != plans[1] != plans[2]
    for image, plan in zip(map(dataset.stored, dataset.split("train")), plans[1], strict=True):
        likeliest = image.object_ids[confidence_ranks(image).argsort(), 0]
        assert plan == [dataset.features.kind.object_name(label) for label in likeliest[: len(plan)]]
    assert len(list(finished_run.glob("records/scst-train-plans_*"))) == 2
