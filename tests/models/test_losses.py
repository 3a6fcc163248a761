from unittest import mock

import numpy as np
import pytest
import torch
from pycocoevalcap.cider.cider import Cider

from captionplan.data.batch import padded
from captionplan.data.batching import Batches
from captionplan.data.vocabulary import EOS, PAD
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.hsplan.stages import JointSettings, JointStage, PointerStage
from captionplan.models.search.beam import BeamSettings
from captionplan.models.stages import scst
from captionplan.models.stages.captioner import CaptionerSettings, CaptionerStage, log_likelihood
from captionplan.models.stages.scst import CiderReward, SCSTStage
from captionplan.models.stages.stage import StageSettings, Task
from captionplan.runtime import linear
from captionplan.runtime.linear import Replay
from captionplan.training.recipes import load_recipe
from tests.samples import build_network, network


@pytest.fixture
def task(dataset):
    return Task(dataset, 20, BeamSettings())


@pytest.fixture
def batch(dataset):
    return Batches(dataset, None, 20)[[0, 1, 2]]


def test_losses_sum_over_steps_and_average_over_captions(task, batch):
    model = network(plan="full")
    torch.nn.init.zeros_(model.writer.output.weight)
    torch.nn.init.zeros_(model.writer.output.bias)
    torch.nn.init.zeros_(model.pointer.bilinear.weight)
    words = (batch.captions.words != PAD).sum().item() / 15 * np.log(80)
    plan = torch.lgamma(batch.regions.mask.sum(dim=1) + 1.0).mean().item()  # log n! for a blind pointer
    assert PointerStage(model, StageSettings(), task).loss(batch).item() == pytest.approx(plan)
    assert CaptionerStage(model, CaptionerSettings(), task).loss(batch).item() == pytest.approx(words)
    assert JointStage(model, JointSettings(), task).loss(batch).item() == pytest.approx(
        0.3 * plan + 0.7 * words
    )


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_the_likelihood_and_its_gradient_are_cross_entropys(smoothing):
    logits, words, weights = torch.randn(5, 7, requires_grad=True), torch.randint(7, (5,)), torch.randn(5)
    ours = -log_likelihood(logits, words, smoothing)
    theirs = torch.nn.functional.cross_entropy(logits, words, reduction="none", label_smoothing=smoothing)
    torch.testing.assert_close(
        *((loss, torch.autograd.grad(loss, logits, weights)) for loss in (ours, theirs))
    )


def test_predicted_plans_replace_the_oracles_in_training_only(task, batch):
    model = network()
    stage = JointStage(model, JointSettings(plan_weight=0, predicted_plans=1), task)
    xe = CaptionerStage(model, CaptionerSettings(), task)
    predicted = model.plan(batch.regions).select(batch.plans.image)
    torch.testing.assert_close(stage.loss(batch), xe.loss(batch._replace(plans=predicted)))
    assert stage.loss(batch) != xe.loss(batch)
    torch.testing.assert_close(stage.eval().loss(batch), xe.loss(batch))


def test_the_reward_is_cider_d_on_the_training_split_with_the_end_token(dataset):
    training = dataset.split("train")
    # Whole references, cut ones that end, and cut ones that run out of room.
    captions = [[*dataset.tokens[5 * i][: 3 + i], *([EOS] if i % 3 else [])] for i in training]
    references = {i: [f"{text} <eos>" for text in dataset.images[i].references] for i in training}
    texts = {i: [" ".join(dataset.vocabulary.words[word] for word in captions[i])] for i in training}
    found = CiderReward(dataset)(
        padded(list(map(np.array, captions)), PAD).long()[:, None], torch.tensor(training)
    )
    assert found[:, 0].tolist() == pytest.approx(Cider().compute_score(references, texts)[1], abs=1e-5)


@pytest.mark.parametrize(("baseline", "advantages"), [("mean", [-2.5, -1, 3.5]), ("greedy", [0, 1, 4])])
def test_scst_weights_each_sample_by_its_advantage(task, batch, monkeypatch, baseline, advantages):
    stage = scst.SCSTStage(network(), scst.SCSTSettings(samples=3, baseline=baseline), task)
    stage.reward = lambda words, _: torch.tensor([1.0, 2, 5, 1])[: words.shape[1]].expand(3, -1)
    log_probs = torch.zeros(3, 3, requires_grad=True)
    monkeypatch.setattr(scst, "sample_log_probs", lambda *_: log_probs)
    stage.loss(batch).backward()
    assert (-9 * log_probs.grad[0]).tolist() == pytest.approx(advantages)


def test_scst_runs_without_dropout(task):
    stage = scst.SCSTStage(network().train(), scst.SCSTSettings(), task)
    stage.on_train_epoch_start()
    assert not any(module.training for module in stage.model.modules())


@pytest.mark.parametrize(
    ("before", "after", "moved"),
    [
        ("pointer", "captioner", {"reconstruction", "encoder", "writer"}),
        ("captioner", "joint", {"reconstruction", "pointer", "encoder", "writer"}),
        ("joint", "scst", {"encoder", "writer"}),
    ],
)
def test_each_stage_starts_from_the_last_and_moves_only_its_parts(finished_run, before, after, moved):
    old, new = (Checkpoint.load(finished_run / stage / "model.ckpt") for stage in (before, after))
    assert new.parent == {"stage": before, "id": old.id}
    assert {
        key.split(".")[0] for key in old.weights if not torch.equal(old.weights[key], new.weights[key])
    } == moved


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["transformer", "eta", "hsplan"])
def test_scst_reuses_its_samples_products_and_gets_the_same_gradient(dataset, monkeypatch, name, precision):
    def step():
        torch.manual_seed(0)
        recipe = load_recipe(f"{name}-tiny", ["scst.baseline=greedy"])
        network = build_network(recipe, dataset.features.kind, len(dataset.vocabulary), None)
        network.writer.output.bias.data[EOS] = 2  # so that the samples' lengths differ
        stage = SCSTStage(network, recipe.scst, Task(dataset, 20, recipe.decoding, precision))
        stage.on_train_epoch_start()
        with mock.patch.object(linear, "product", wraps=linear.product) as products:
            loss = stage.training_step(Batches(dataset, None, 20)[[0, 1, 2]])
        loss.backward()
        gradients = [own.grad.flatten() for own in stage.parameters() if own.requires_grad]
        return torch.cat(gradients), products.call_count

    gradient, work = step()
    monkeypatch.setattr("captionplan.models.stages.scst.Replay", lambda _, real=Replay: real(None))
    plain, more_work = step()
    assert (gradient - plain).norm() < (1e-4 if precision == "fp32" else 0.05) * plain.norm()
    assert work < more_work
