import re
from itertools import product

import pytest
import torch

from captionplan.data.batch import Captions, Regions
from captionplan.data.vocabulary import BOS, EOS, PAD, UNK
from captionplan.models.search.beam import BeamSettings, InOrder, Slot, beam_search, best_captions, top
from captionplan.models.search.sampling import sample
from captionplan.models.search.stepper import STEPS_A_LOOK, Ensemble
from captionplan.models.stages.scst import sample_log_probs
from tests.samples import images, network, regions

WORDS = [4, 5, 6]


def talker(seed):
    """A network with three words and sharp opinions, so that searches differ and lengths vary."""
    model = network(vocabulary=7, seed=seed).requires_grad_(False)
    model.writer.output.weight *= 3
    return model


def start(model, stored=None, max_words=8):
    return model.stepper(model.encode(regions(stored)), max_words)


def greedy(stepper, max_words):
    return sample(stepper, torch.empty(stepper.rows, 0, max_words), with_greedy=True)[:, 0]


def trimmed(captions):
    return [[word for word in caption if word != PAD] for caption in captions.tolist()]


def every_caption(max_words):
    ended = [[*words, EOS] for n in range(1, max_words) for words in product(WORDS, repeat=n)]
    captions = ended + [list(words) for words in product(WORDS, repeat=max_words)]
    return torch.tensor([caption + [PAD] * (max_words - len(caption)) for caption in captions])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("penalty", [0, 1])
def test_beam_1_is_greedy(seed, penalty):
    model = talker(seed)
    assert trimmed(beam_search(start(model), BeamSettings(1, penalty), 8)) == trimmed(greedy(start(model), 8))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("penalty", [0, 0.7, 2])
def test_a_wide_beam_equals_brute_force(seed, penalty):
    model, candidates = talker(seed), every_caption(4)
    scores = sample_log_probs(model, model.encode(regions()), candidates.expand(6, -1, -1))
    best = (scores / (candidates != PAD).sum(dim=1) ** penalty).argmax(dim=1)
    assert trimmed(beam_search(start(model), BeamSettings(200, penalty), 4)) == trimmed(candidates[best])
    three = (scores / (candidates != PAD).sum(dim=1) ** penalty).topk(3).indices
    assert torch.equal(best_captions(start(model), BeamSettings(200, penalty), 4, 3), candidates[three])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("in_cache", [50, 2**21])
def test_batch_companions_do_not_change_a_search(seed, in_cache, monkeypatch):
    monkeypatch.setattr("captionplan.models.search.beam.IN_CACHE", in_cache)
    model, settings = talker(seed), BeamSettings(3, 0.5)
    alone = [trimmed(beam_search(start(model, [image]), settings, 8))[0] for image in images()]
    assert trimmed(beam_search(start(model), settings, 8)) == alone


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_search_for_words_in_order_equals_brute_force(seed):
    """Each rule is beside the pattern of the captions that keep it."""
    rules = [
        ([Slot([4])], r".*4"),
        ([Slot([4], banned=[5]), Slot([5])], r"6*4.*5"),
        ([Slot([5]), Slot([6], at_once=True)], r"[46]*56"),
        ([Slot([4, 6]), Slot([4, 6]), Slot([5])], r".*[46].*[46].*5"),
        ([Slot([6]), Slot([6]), Slot([6]), Slot([6])], r"6666"),
        ([], r""),
    ]
    model, candidates = talker(seed), every_caption(4)
    model.writer.output.bias[UNK] = -100
    scores = sample_log_probs(model, model.encode(regions()), candidates.expand(6, -1, -1))
    texts = ["".join(map(str, caption)) for caption in candidates.tolist()]
    kept = torch.tensor([[bool(re.match(pattern, text)) for text in texts] for _, pattern in rules])
    wanted = InOrder([slots for slots, _ in rules], 7, torch.device("cpu"))
    found = best_captions(start(model), BeamSettings(40), 4, 1, wanted)[:, 0]
    assert torch.equal(found, candidates[scores.masked_fill(~kept, -torch.inf).argmax(dim=1)])


def test_cached_decoding_equals_teacher_forcing():
    model = network()
    words = torch.randint(4, 80, (6, 3, 7))
    memory = model.encode(regions())
    whole = model.word_logits(memory, Captions(words.flatten(0, 1), torch.arange(6).repeat_interleave(3)))
    stepper = model.stepper(memory, 7)
    steps = [stepper.step(torch.full((6, 1), BOS)).expand(-1, 3, -1)]
    stepper.keep(torch.arange(6), torch.zeros(6, 3, dtype=torch.long))
    steps += [stepper.step(words[:, :, t]) for t in range(6)]
    torch.testing.assert_close(torch.stack(steps, dim=2).flatten(0, 2), whole, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_samples_come_from_the_distribution_that_scst_differentiates(temperature):
    model, one, candidates = talker(1), images(1), every_caption(3)
    expected = sample_log_probs(model, model.encode(regions(one)), candidates[None], temperature)[0].exp()
    drawn = sample(start(model, one * 400, 3), torch.rand(400, 50, 3), temperature).flatten(0, 1)
    observed = (drawn[:, None] == candidates).all(dim=2).float().mean(dim=0)
    assert expected.sum().item() == pytest.approx(1)
    torch.testing.assert_close(observed, expected, atol=0.015, rtol=0)


def test_the_greedy_caption_can_ride_with_the_samples():
    model, draws = talker(2), torch.rand(6, 3, 8)
    both = sample(start(model), draws, 2.0, with_greedy=True)
    assert trimmed(both[:, 3]) == trimmed(greedy(start(model), 8))
    assert trimmed(both[:, 0]) == trimmed(sample(start(model), draws, 2.0)[:, 0])


@pytest.mark.parametrize("seed", range(4))
def test_a_gpus_rarer_looks_change_no_caption_and_are_a_searchs_only_waits(seed, monkeypatch):
    model, draws = talker(seed), torch.rand(6, 3, 8)

    def searches():
        found = best_captions(start(model), BeamSettings(3, 0.5), 8, 2), sample(start(model), draws)
        return [trimmed(captions.flatten(0, 1)) for captions in found]

    often = searches()
    monkeypatch.setitem(STEPS_A_LOOK, "cpu", 4)
    assert searches() == often
    monkeypatch.setitem(STEPS_A_LOOK, "meta", 100)
    memory = model.to("meta").encode(
        Regions(*(part.to("meta") for part in regions()[:-1]))
    )  # it has no values
    assert beam_search(model.stepper(memory, 8), BeamSettings(), 8).shape == (6, 8)
    assert sample(model.stepper(memory, 8), draws.to("meta")).shape == (6, 3, 8)


def test_no_caption_is_empty_or_holds_a_special_token():
    model = talker(0)
    model.writer.output.bias[[PAD, BOS, UNK]] = 100
    model.writer.output.bias[EOS] = 50
    written = [
        greedy(start(model), 8),
        sample(start(model), torch.rand(6, 4, 8))[:, 3],
        beam_search(start(model), BeamSettings(), 8),
    ]
    for caption in (caption for captions in written for caption in trimmed(captions)):
        assert caption[0] in WORDS
        assert caption[1:] == [EOS]


def test_an_ensemble_averages_probabilities():
    members, starts = [talker(0), talker(1)], torch.full((6, 1), BOS)
    mean = sum(start(model).step(starts).softmax(dim=-1) for model in members) / 2
    torch.testing.assert_close(
        Ensemble([start(model) for model in members]).step(starts).softmax(dim=-1), mean
    )
    twins = Ensemble([start(members[0]), start(members[0])])
    assert torch.equal(
        beam_search(twins, BeamSettings(), 8), beam_search(start(members[0]), BeamSettings(), 8)
    )


@pytest.mark.parametrize("width", [2, 300, 384, 1001])
def test_top_finds_what_topk_does_wherever_the_best_lie(width):
    values = torch.randn(40, width, generator=torch.Generator().manual_seed(0))
    values[0, -3:] += 10  # after the last whole block
    values[1, :: max(1, width // 32)] += 10  # all in one block
    values[2, 1:] = -torch.inf
    found, places = top(values, 3)
    assert torch.equal(found, values.topk(min(3, width)).values)
    assert torch.equal(found, values.gather(1, places))
    assert all(len(set(own)) == len(own) for own in places.tolist())
