import pytest
import torch

from captionplan.data.batch import Captions
from captionplan.data.batching import Batches
from captionplan.data.synthetic import KIND
from captionplan.data.vocabulary import PAD
from captionplan.models.search.sampling import draw
from captionplan.models.search.stepper import word_log_probs
from captionplan.models.stages.captioner import with_own_words
from captionplan.runtime.errors import InputError
from captionplan.training.recipes import load_recipe
from captionplan.training.train import train
from tests.samples import SMALL, build_network, quick_wordplan, same_weights


@pytest.mark.parametrize("name", ["updown", "transformer", "hsplan"])
def test_each_own_word_is_drawn_given_the_mixed_words_before_it(name, dataset):
    torch.manual_seed(0)
    model, batch = (
        build_network(load_recipe(f"{name}-tiny"), KIND, 80, None).eval(),
        Batches(dataset, None, 20)[[0, 1]],
    )
    (words, image), memory = batch.captions, model.encode(batch.regions, batch.plans)
    own, draws, real = torch.rand(words.shape) < 0.5, torch.rand(words.shape), words != PAD
    own[:, -1] = False  # which nothing reads
    mixed = with_own_words(model.stepper(memory, words.shape[1]), batch.captions, own, draws).words
    logits = model.word_logits(memory, Captions(mixed, image)).detach()
    drawn = draw(word_log_probs(logits, real.nonzero()[:, 1] == 0).exp(), draws[real][:, None])
    assert torch.equal(mixed[real], drawn.where(own[real], words[real]))
    assert torch.equal(mixed != PAD, real)


@pytest.mark.parametrize(("epochs", "same"), [(1, True), (2, False)])
def test_it_starts_in_the_second_epoch(scenes, tmp_path, epochs, same):
    for rate in (0, 0.5):
        changes = [*SMALL, f"captioner.epochs={epochs}", f"captioner.scheduled_sampling={rate}"]
        train(load_recipe("nic-tiny", changes), scenes, tmp_path / str(rate), "captioner")
    assert same_weights(tmp_path / "0/captioner", tmp_path / "0.5/captioner") == same


def test_word_plans_refuse_it():
    with pytest.raises(InputError, match="no scheduled sampling"):
        quick_wordplan("captioner.scheduled_sampling=0.1")
