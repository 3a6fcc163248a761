import shutil
from dataclasses import replace

import pytest
import torch

from captionplan.data.batch import padded
from captionplan.data.vocabulary import EOS, PAD
from captionplan.experiments.evaluate import caveats, evaluate
from captionplan.metrics.sources import Sources
from captionplan.models.catalogue import method_of
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.search.beam import BeamSettings
from captionplan.models.stages.captioner import CaptionerSettings, CaptionerStage
from captionplan.models.stages.scst import CiderReward, Reward
from captionplan.models.stages.stage import Task
from captionplan.runtime.errors import InputError
from captionplan.training.chain import chain
from captionplan.training.recipes import load_recipe
from captionplan.training.train import train
from tests.own_metrics import WORDS
from tests.samples import network, objects_file, quick_recipe


def test_a_reward_is_the_weighted_sum_with_lower_is_better_subtracted(dataset):
    rows = [dataset.tokens[c].tolist() for image in (3, 0) for c in dataset.captions_of(image)[:2]]
    words = padded([torch.tensor([*row, EOS]).numpy() for row in rows], PAD).view(2, 2, -1)
    images = torch.tensor([3, 0])
    cider = CiderReward(dataset)(words, images)
    lengths = torch.tensor(list(map(len, rows))).view(2, 2)
    assert torch.equal(Reward("cider", dataset)(words, images), cider)
    found = Reward(f"{{cider: 2, rouge: 3, {WORDS}: 0.5}}", dataset)(words, images)
    torch.testing.assert_close(found, 2 * cider + 3 - 0.5 * lengths)  # a reference's ROUGE-L is 1


@pytest.mark.parametrize(
    ("best_by", "monitor", "higher_is_better"),
    [
        ("CIDEr", "val/CIDEr-D", True),
        ("Bleu_1", "val/BLEU-1", True),
        (WORDS, "val/WordCount", False),
        (f"{{{WORDS}: 1, rouge: 1}}", "val/weighted_sum", True),
    ],
)
def test_a_stage_knows_what_chooses_its_epoch_and_in_which_direction(
    dataset, best_by, monitor, higher_is_better
):
    stage = CaptionerStage(network(), CaptionerSettings(best_by=best_by), Task(dataset, 20, BeamSettings()))
    assert (stage.monitor, stage.higher_is_better) == (monitor, higher_is_better)


def test_a_sum_has_one_spelling_from_yaml_and_from_the_command_line(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        f"extends: hsplan-tiny\nscst:\n  reward:\n    CIDEr-D: 1.0\n    {WORDS}: 1e-2\n    match: 0\n"
    )
    expected = load_recipe(str(path)).scst
    for changes in (
        ["scst.reward={rouge: 1}", f"scst.reward={{{WORDS}: 0.01, cider: 1}}"],
        ["scst.reward.cider=1", f"scst.reward.{WORDS}=0.01"],
        [f"scst.reward={expected.reward}"],
    ):
        assert load_recipe("hsplan-tiny", changes).scst == expected
    assert load_recipe(str(path), ["scst.reward={Chair: 1}"]).scst.reward == "chair-s"
    usual = ["scst.reward=CIDEr", "joint.best_by={cider: 1}", "captioner.best_by=Loss"]
    assert load_recipe("hsplan-tiny", usual) == load_recipe("hsplan-tiny")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("scst.reward=blue", "scst.reward: There is no metric 'blue'"),
        ("scst.reward={cider:1}", "a space after each colon"),
        ("scst.reward={cider: 1", "a space after each colon"),
        ("scst.reward={cider: 1, chair: -1}", "subtracted already"),
        ("scst.reward={cider: 1, CIDEr-D: 2}", "twice"),
        ("joint.best_by={cider: 0}", "no metric with a weight"),
        ("scst.reward=chair", "scoring.objects"),
        ("captioner.best_by=match", "scoring.photos"),
        ("scst.reward=tests.own_metrics:Whole", "cannot be a reward"),
    ],
)
def test_a_sum_that_cannot_work_is_refused_before_any_training(scenes, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        train(quick_recipe(change), scenes, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_stage_is_identified_by_its_sum_and_by_the_objects_that_it_reads(dataset, tmp_path):
    def ids(*changes):
        specs = chain(tmp_path, method_of(quick_recipe(*changes)), dataset, ["joint", "scst"], None)
        return [spec.reference["id"] for spec in specs]

    files = [
        objects_file(tmp_path / name, dataset, thing)
        for name, thing in [("a", "dog"), ("b", "DOG"), ("c", "cat")]
    ]
    usual = ids()
    first, moved, changed = (ids("scst.reward=chair", f"scoring.objects={file}") for file in files)
    assert ids(f"scoring.objects={files[0]}") == usual
    assert first == moved
    assert usual[0] == first[0] == changed[0]
    assert len({usual[1], first[1], changed[1], ids("scst.reward=rouge")[1]}) == 4


def test_the_kept_epoch_is_the_best_by_the_sum_and_the_record_says_what_that_was(
    scenes, dataset, finished_run, tmp_path
):
    run, objects = (
        shutil.copytree(finished_run, tmp_path / "run"),
        objects_file(tmp_path / "objects", dataset),
    )
    changes = [f"scst.reward={{chair-i: 2, {WORDS}: 1}}", f"scoring.objects={objects}"]
    train(quick_recipe(*changes), scenes, run, overwrite=True)
    record = evaluate([run], scenes, "val", metrics=f"chair,{WORDS}", sources=Sources(objects))
    (model,) = record.models
    total = -2 * record.scores["CHAIR-i"] - record.scores["WordCount"]
    assert model["validation"]["val/weighted_sum"] == pytest.approx(total)
    assert WORDS in model["recipe"]["scst"]["reward"]
    assert ["objects" in cost for cost in model["cost"]] == [False, False, False, True]


def test_match_says_that_it_flatters_a_model_that_learned_from_siglip(finished_run):
    plain = Checkpoint.load(finished_run / "scst" / "model.ckpt")
    reads = replace(plain, kind=replace(plain.kind, source={"name": "siglip2"}))
    rewarded = replace(plain, recipe=plain.recipe | {"scst": {"reward": "{cider: 1, match: 5}"}})
    assert caveats(["Match"], [plain]) == caveats(["CIDEr-D"], [reads]) == {}
    assert "reads SigLIP's features" in caveats(["Match"], [plain, reads])["Match"]
    assert "rewarded" in caveats(["Match"], [rewarded])["Match"]
