"""What holds for every captioner, whatever its weights."""

import itertools

import numpy as np
import pytest
import torch

from captionplan.data.batch import Captions
from captionplan.data.batching import Batches
from captionplan.data.synthetic import KIND, synth
from captionplan.data.vocabulary import BOS, EOS, PAD
from captionplan.experiments.evaluate import evaluate
from captionplan.models.catalogue import BASELINES
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.search.beam import BeamSettings, beam_search
from captionplan.models.search.sampling import sample
from captionplan.models.stages.scst import sample_log_probs
from captionplan.training.recipes import SHIPPED, load_recipe
from captionplan.training.train import train
from captionplan.vision.features import only_regions
from tests.samples import INVENTORY, build_network, images, regions


@pytest.fixture(params=BASELINES)
def name(request):
    return request.param


def untrained(name, vocabulary=80):
    torch.manual_seed(0)
    recipe = load_recipe(f"{name}-tiny", ["model.width=16"])
    return build_network(recipe, KIND, vocabulary, INVENTORY).eval()


def logits(model, seen, captions):
    return model.word_logits(model.encode(seen), captions)


def test_padding_and_batch_companions_change_nothing(name, dataset):
    model, batches = untrained(name), Batches(dataset, None, 20)
    together, *alone = (batches[chosen] for chosen in [list(range(6)), *([i] for i in range(6))])
    assert not together.regions.mask.all()
    parts = [logits(model, batch.regions, batch.captions) for batch in alone]
    torch.testing.assert_close(
        logits(model, together.regions, together.captions), torch.cat(parts), atol=1e-4, rtol=0
    )


def test_the_image_matters_and_the_order_of_its_regions_does_not(name):
    model, (first, second), caption = (
        untrained(name),
        images(2),
        Captions(torch.tensor([[5, 9, EOS]]), torch.tensor([0])),
    )
    shuffled = only_regions(first, np.arange(len(first.features))[::-1])
    own, same, other = (logits(model, regions([image]), caption) for image in (first, shuffled, second))
    assert torch.allclose(own, same, atol=1e-4)
    assert not torch.allclose(own, other, atol=1e-3)


def test_steps_equal_teacher_forcing_through_any_reordering(name):
    model, seen, generator = untrained(name), regions(), torch.Generator().manual_seed(0)
    stepper, rows, written = model.stepper(model.encode(seen), 5), torch.arange(6), torch.full((6, 1, 1), BOS)
    for kept, count in (([0, 1, 2, 3, 4, 5], 3), ([0, 1, 2, 3, 4, 5], 3), ([1, 2, 4], 3), ([0, 2], 2)):
        stepper.step(written[..., -1])
        kept, parents = (
            torch.tensor(kept),
            torch.randint(written.shape[1], (len(kept), count), generator=generator),
        )
        stepper.keep(kept, parents)
        words = torch.randint(4, 80, (len(kept), count, 1), generator=generator)
        rows, written = rows[kept], torch.cat([written[kept[:, None], parents], words], dim=2)
    captions = Captions(written.roll(-1, 2).flatten(0, 1), rows.repeat_interleave(2))
    forced = logits(model, seen, captions).view(2, 2, 5, -1)[:, :, -1]
    torch.testing.assert_close(stepper.step(written[..., -1]), forced, atol=1e-4, rtol=0)


def test_beam_1_is_greedy_and_a_wide_beam_is_brute_force(name):
    model, seen = untrained(name, vocabulary=12), regions(images(2))
    memory = model.encode(seen)
    greedy = sample(model.stepper(memory, 3), torch.zeros(2, 0, 3), with_greedy=True)[:, 0]
    assert torch.equal(
        beam_search(model.stepper(memory, 3), BeamSettings(1), 3)[:, : greedy.shape[1]], greedy
    )
    every = [[a, b] for a, b in itertools.product(range(4, 12), [EOS, *range(4, 12)])]
    likeliest = sample_log_probs(model, memory, torch.tensor([every, every])).argmax(dim=1)
    assert beam_search(model.stepper(memory, 2), BeamSettings(72), 2).tolist() == [
        every[i] for i in likeliest
    ]


def test_every_weight_gets_a_gradient(name, dataset):
    model, batch = untrained(name), Batches(dataset, None, 20)[[0, 1, 2]]
    words = batch.captions.words
    torch.nn.functional.cross_entropy(
        logits(model, batch.regions, batch.captions), words[words != PAD]
    ).backward()
    unreached = [
        key for key, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()
    ]
    assert [key for key in unreached if not key.startswith("sentences.") or "dictionary" in key] == []


@pytest.fixture(scope="module")
def more_scenes(tmp_path_factory):
    synth(folder := tmp_path_factory.mktemp("data") / "scenes", 300)
    return folder


@pytest.mark.parametrize(
    "name",
    [name if name in ("eta", "sgae") else pytest.param(name, marks=pytest.mark.slow) for name in BASELINES],
)
def test_it_learns_the_scenes_and_goes_through_scst(name, more_scenes, tmp_path):
    """A model that ignored the image would score about 50."""
    quick = [
        "logging.wandb=disabled",
        "captioner.epochs=3",
        "captioner.passes=2",
        "scst.epochs=1",
        "scst.fraction=0.2",
    ]
    train(load_recipe(f"{name}-tiny", quick), more_scenes, tmp_path)
    record = evaluate([tmp_path], more_scenes, "val")
    assert record.models[0]["stage"] == "scst"
    assert record.scores["CIDEr-D"] > (85 if name == "nic" else 120)  # NIC sees only the global feature


def test_lstm_a5s_classifier_is_trained_by_its_own_stage_alone(scenes, tmp_path):
    quick = ["logging.wandb=disabled", *(f"{stage}.epochs=1" for stage in ("phrases", "captioner"))]
    train(load_recipe("lstm-a5-tiny", quick), scenes, tmp_path, through="captioner")
    first, second = (Checkpoint.load(tmp_path / s / "model.ckpt").weights for s in ("phrases", "captioner"))
    assert all(torch.equal(first[key], second[key]) == key.startswith("phrases.") for key in first)


@pytest.mark.parametrize("size", ["tiny", "flickr8k", "coco"])
def test_each_has_its_recipes(name, size):
    assert load_recipe(str(SHIPPED / f"{name}-{size}.yaml")).model["name"] == name
