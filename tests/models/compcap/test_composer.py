import math
from itertools import permutations

import pytest
import torch

from captionplan.data.vocabulary import SPECIALS, Vocabulary
from captionplan.models.compcap.composer import Composer, ComposerSettings, PhraseScorer, noun_phrase, replay
from captionplan.models.compcap.method import suppress
from captionplan.models.search.beam import BeamSettings
from captionplan.text.trees import Merge, Parse, Span
from tests.samples import INVENTORY, compcap, images, regions

VOCABULARY = Vocabulary([*SPECIALS, "a", "dog", "ball", "hat", "man", "on", "with", "runs"])


def pool(**probabilities):
    return [noun_phrase(tuple(name.split("_")), p) for name, p in probabilities.items()]


POOL = pool(a_dog=0.9, a_ball=0.6, hat=0.4, a_man=0.3)


def untrained(seed=0, stored=None, choices=1):
    network = compcap(seed).requires_grad_(False)
    for layer in (*network.connector.head[::2], network.connector.output.own):
        layer.weight *= 5  # sharp opinions, so that searches differ
    return PhraseScorer(network, VOCABULARY, INVENTORY, regions(stored), choices)


class Planted:
    """A scorer that knows a few joins and a few captions."""

    def __init__(self, joins, complete):
        self.joins, self.complete = joins, complete

    def connectors(self, pairs):
        found = [self.joins.get(f"{' '.join(a)}|{' '.join(b)}", ("and", 1e-4)) for _, a, b in pairs]
        return [[(tuple(words.split()), probability)] for words, probability in found]

    def completeness(self, phrases):
        return [0.9 if " ".join(words) in self.complete else 0.01 for _, words in phrases]


def captions(scorer, phrases=POOL, beam=3, max_words=20, use_all=False, images=1, seed="", **settings):
    composer = Composer(scorer, ComposerSettings(**settings), BeamSettings(beam, 1), max_words, use_all)
    found = composer.compose([phrases] * images, [seed] * images)
    return [[" ".join(candidate.phrase.words) for candidate in own] for own in found]


@pytest.mark.parametrize("score", ["paper", "normalised"])
def test_a_beam_finds_the_planted_caption_that_greedy_search_misses(score):
    joins = {"a dog|a ball": ("on", 0.8), "a ball|hat": ("on", 0.7), "a dog|a ball on hat": ("sees", 0.9)}
    scorer = Planted(joins, {"a dog sees a ball on hat"})
    assert captions(scorer, beam=6, score=score)[0][0] == "a dog sees a ball on hat"
    assert "a dog sees a ball on hat" not in captions(scorer, beam=1, score=score)[0]


def test_the_papers_score_prefers_the_longer_and_ours_the_likelier():
    joins = {"a dog|a ball": ("sees", 0.9), "a ball|hat": ("on", 0.01), "a dog|a ball on hat": ("sees", 0.9)}
    scorer = Planted(joins, {"a dog sees a ball", "a dog sees a ball on hat"})
    assert captions(scorer, beam=20, score="paper")[0][0] == "a dog sees a ball on hat"
    assert captions(scorer, beam=20)[0][0] == "a dog sees a ball"


def test_phrase_weight_decides_whether_a_doubtful_phrase_is_worth_a_likely_join():
    scorer = Planted(
        {"a dog|a ball": ("sees", 0.4), "a dog|a man": ("sees", 0.9)},
        {"a dog sees a ball", "a dog sees a man"},
    )
    assert [captions(scorer, phrase_weight=w)[0][0] for w in (1, 2)] == [
        "a dog sees a man",
        "a dog sees a ball",
    ]


def test_one_phrase_is_finished_by_an_edge_or_stands_alone():
    scorer = Planted({"a dog|": ("runs", 0.5)}, {"a dog runs"})
    assert captions(scorer, POOL[:1])[0][0] == "a dog runs"
    assert captions(scorer, POOL[:1], edges=False) == [["a dog"]]


def test_two_routes_to_a_pool_take_one_place_in_the_beam():
    joins = {"a dog|a ball": ("on", 0.9), "hat|a man": ("on", 0.9), "a dog on a ball|hat": ("in", 0.1)}
    scorer = Planted(joins, {"a dog on a ball in hat"})
    phrases = pool(a_dog=1, a_ball=1, hat=1, a_man=1)
    assert captions(scorer, phrases, beam=2)[0][0] == "a dog on a ball in hat"


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_equals_brute_force(seed):
    scorer = untrained(seed)

    def reachable(phrases):
        """(words, the sum of the logs) of all that can be made."""
        yield from phrases
        for left, right in permutations(phrases, 2):
            ((connector, probability),) = scorer.connectors([(0, left[0], right[0])])[0]
            made = left[0] + connector + right[0], left[1] + right[1] + math.log(probability)
            yield from reachable([made, *(p for p in phrases if p not in (left, right))])

    def score(made):
        return (made[1] + math.log(scorer.completeness([(0, made[0])])[0])) / len(made[0])

    best = max(reachable([(p.words, math.log(p.probability)) for p in POOL[:3]]), key=score)
    assert captions(scorer, POOL[:3], beam=100, edges=False, complete_at=0)[0][0] == " ".join(best[0])


@pytest.mark.parametrize("settings", [{}, {"score": "paper"}, {"search": "sample"}])
def test_there_is_always_a_caption_and_companions_do_not_change_it(settings):
    settings = settings | {"complete_at": 1, "max_words": 7}
    together = captions(untrained(choices=2), images=6, **settings)
    assert together == [captions(untrained(0, [image], 2), **settings)[0] for image in images()]
    for own in together:
        assert len(set(own)) == len(own) > 1
        assert all(0 < len(caption.split()) <= 7 for caption in own)


def test_sampling_follows_its_seed():
    scorer = untrained(choices=3)
    first, again, other = (captions(scorer, search="sample", seed=seed) for seed in "aab")
    assert first == again != other


@pytest.mark.parametrize("settings", [{}, {"score": "paper"}, {"search": "sample"}])
def test_given_phrases_are_all_used(settings):
    for caption in captions(untrained(), max_words=3, use_all=True, complete_at=0, **settings)[0]:
        assert [caption.split().count(word) for word in ("dog", "ball", "hat", "man")] == [1] * 4


def test_no_phrase_is_encoded_twice():
    network, read = compcap(), []
    network.connector.left.register_forward_pre_hook(
        lambda _, inputs: read.append(
            [(i, *filter(None, w)) for w, i in zip(*map(torch.Tensor.tolist, inputs[1:]), strict=True)]
        )
    )
    with torch.no_grad():
        captions(PhraseScorer(network, VOCABULARY, INVENTORY, regions(), 2), images=6, beam=5)
    phrases = [phrase for call in read for phrase in call]
    assert len(phrases) == len(set(phrases)) > 10 * len(read)


def test_suppression_keeps_the_likeliest_of_phrases_that_say_the_same():
    def kept(offers, **settings):
        (found,) = suppress([offers], untrained(), ComposerSettings(**{"max_similarity": 1} | settings))
        return [" ".join(phrase.words) for phrase in found]

    offers = pool(two_dogs=0.5, a_dog=0.9, a_puppy=0.6, a_man=0.8, a_guy=0.7, a_woman=0.3, a_hat=0.1)
    assert kept(offers) == ["a dog", "a man", "a woman"]
    assert kept(offers, phrases=3) == ["a dog", "a man"]
    assert kept(offers, min_probability=1) == ["a dog"]
    dogs = pool(a_dog=0.9, a_black_dog=0.4, a_big_black_dog=0.05, a_little_puppy=0.8)
    assert [kept(dogs, detail=detail) for detail in (2, 3, 9)] == [
        ["a dog"],
        ["a black dog"],
        ["a big black dog"],
    ]
    # The encoders know neither word, and so cannot tell the two apart.
    assert kept(pool(a_yak=0.9, a_gnu=0.8, a_dog_gnu=0.3), max_similarity=0.999) == ["a yak", "a dog gnu"]
    assert kept(pool(a_yak=0.9, a_gnu=0.8, hat=0.7), max_similarity=0.999) == ["a yak", "hat"]


def test_replay_keeps_a_references_phrases_and_order_and_picks_the_connectors():
    words = "see", "a", "dog", "by", "a", "ball", "now"
    merges = [Merge(1, 3, 4, 6), Merge(1, 6, 7, 7), Merge(0, 0, 1, 7)]
    joins = {"a dog|a ball": ("on", 1), "a dog on a ball|": ("runs", 1), "|a dog on a ball runs": ("look", 1)}
    references = [(words, Parse([Span(1, 3), Span(4, 6)], merges)), (("hat",), Parse([Span(0, 1)], []))]
    made = replay(references, Planted(joins, set()))
    assert [" ".join(phrase.words) for phrase in made] == ["look a dog on a ball runs", "hat"]
