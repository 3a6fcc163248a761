from itertools import pairwise

import torch

from captionplan.models.search.beam import BeamSettings, best_captions
from captionplan.models.search.stepper import Banning
from tests.samples import network, regions


@torch.no_grad()
def test_a_banned_word_or_pair_is_never_written_and_the_pairs_words_still_are():
    model = network(vocabulary=9).eval()

    def captions(bans):
        stepper = Banning(model.stepper(model.encode(regions()), 6), bans)
        return best_captions(stepper, BeamSettings(5, length_penalty=2), 6, 5).flatten(0, 1).tolist()

    pairs = [pair for words in captions([]) for pair in pairwise(words) if min(pair) > 3]
    first, second = max(pairs, key=pairs.count)
    without = captions([[[first], [second]]])
    assert not any((first, second) in pairwise(words) for words in without)
    assert any(first in words or second in words for words in without)
    assert not {first, second} & {word for words in captions([[[first, second]]]) for word in words}
