from collections import Counter
from functools import cache

import pytest
import torch

from captionplan.data.vocabulary import BOS, EOS, PAD
from captionplan.models.search.beam import diverse_captions
from captionplan.models.search.decoding import DecodingSettings, search
from captionplan.models.search.sampling import sample
from captionplan.models.search.stepper import word_log_probs
from tests.models.test_search import WORDS, start, talker, trimmed
from tests.samples import images


def next_words(model, image):
    """The log-probability of each word after some words, from a decoder that starts anew every time."""

    @cache
    @torch.no_grad()
    def after(words):
        stepper = start(model, [image])
        for word in (BOS, *words):
            logits = stepper.step(torch.tensor([[word]]))
        found = word_log_probs(logits, first=not words)[0, 0]
        return {word: found[word].item() for word in ([*WORDS, EOS] if words else WORDS)}

    return after


@pytest.mark.parametrize(("seed", "diversity", "penalty"), [(0, 0.5, 0), (1, 2, 1), (2, 1, 0.5), (3, 0, 0)])
def test_diverse_beam_search_equals_a_search_by_hand(seed, diversity, penalty):
    model, expected = talker(seed), []
    for image in images():
        after, live, done = next_words(model, image), [[((), 0)]] * 3, [[], [], []]
        for length in range(1, 5):
            uses = Counter()
            for group in range(3):
                offers = [((*own, w), score + p) for own, score in live[group] for w, p in after(own).items()]
                chosen = sorted(offers, key=lambda offer: diversity * uses[offer[0][-1]] - offer[1])[:2]
                uses.update(own[-1] for own, _ in chosen)
                live[group] = [(own, score) for own, score in chosen if own[-1] != EOS and length < 4]
                done[group] += [
                    (s / length**penalty, own) for own, s in chosen if (own, s) not in live[group]
                ]
        expected.append([list(max(group)[1]) for group in done])
    found = diverse_captions(start(model), DecodingSettings(2, penalty), 4, 3, diversity)
    assert list(map(trimmed, found)) == expected
    assert any(own[0] != own[2] for own in expected) == (diversity > 0)


@pytest.mark.parametrize(("top_k", "top_p"), [(None, 0.8), (None, 0.65), (2, None)])
def test_samples_come_as_often_as_the_cut_distribution_says(top_k, top_p):
    model, image = talker(1), images()[0]
    after = next_words(model, image)

    def chances(words):
        if len(words) == 3 or EOS in words:
            return {words: 1}
        cooled = (torch.tensor(list(after(words).values())) / 2).softmax(0).tolist()
        kept = {}
        for chance, word in sorted(zip(cooled, after(words), strict=True), reverse=True)[:top_k]:
            if top_p is None or sum(kept.values()) < top_p:
                kept[word] = chance
        total = sum(kept.values())
        return {own: p / total * q for word, p in kept.items() for own, q in chances((*words, word)).items()}

    draws = torch.rand(1000, 20, 3, generator=torch.Generator().manual_seed(0))
    drawn = Counter(
        map(tuple, trimmed(sample(start(model, [image] * 1000), draws, 2, False, top_k, top_p).flatten(0, 1)))
    )
    expected = chances(())
    assert set(drawn) <= set(expected)
    assert 2 < len(expected) < 3 + 9 + 27
    assert {own: drawn[own] / 20_000 for own in expected} == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("name", ["nucleus", "top-k", "diverse"])
def test_companions_change_nothing_and_no_caption_comes_twice(name):
    model, settings, ids = talker(0), DecodingSettings(search=name), [image.id for image in images()]
    together = search(start(model), settings, 6, 5, ids)
    alone = [search(start(model, [image]), settings, 6, 5, [image.id])[0] for image in images()]
    assert torch.equal(together, torch.stack(alone))
    for own in together:
        written = [tuple(caption) for caption in own.tolist() if caption[0] != PAD]
        assert len(written) == len(set(written)) > 0
