import pytest
import torch

from captionplan.data.batching import Batches
from captionplan.models.hsplan.stages import Fronting
from captionplan.text.lexicon import movable


@pytest.mark.parametrize(
    ("caption", "things", "phrase"),
    [
        ("a dog runs on the green grass", "dog grass", "on the green grass"),
        ("a man in a red shirt is climbing", "man shirt", "in a red shirt"),
        ("a man stands in front of a building", "man building", "in front of a building"),
        ("a dog catches a ball", "dog ball", ""),
        ("a dog with a ball in its mouth", "dog ball", ""),
        ("a man in red and a dog", "man dog", ""),
        ("a dog is on the grass", "dog grass", ""),
        ("running on the grass", "grass", ""),
    ],
)
def test_which_phrase_can_move(caption, things, phrase):
    words = caption.split()
    found = movable(words, [words.index(thing) for thing in things.split()])
    assert " ".join(words[found.start : found.end]) == phrase


def test_a_phrase_and_its_region_move_together(dataset):
    batch = Batches(dataset, None, 20)[[7, 2, 30, 11]]
    chosen = torch.arange(len(batch.captions.words)) % 2 == 0
    fronted = Fronting(dataset, 20)(batch, chosen)
    moved = (fronted.captions.words != batch.captions.words).any(dim=1)
    assert moved.any()
    assert not (moved & ~chosen).any()
    assert torch.equal(moved, (fronted.plans.regions != batch.plans.regions).any(dim=1))
    for row in moved.nonzero()[:, 0].tolist():
        before, after = (dataset.vocabulary.text(b.captions.words[row].tolist()) for b in (batch, fronted))
        assert after == before[-(n := after.index(before[-1]) + 1) :] + before[:-n]
        assert after[0] in ("in", "on", "near")
        *others, last = [region for region in batch.plans.regions[row].tolist() if region >= 0]
        assert fronted.plans.regions[row].tolist()[: len(others) + 1] == [last, *others]
