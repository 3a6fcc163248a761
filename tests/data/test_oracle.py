from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from captionplan.data.oracle import measure_coverage, oracle_plans
from captionplan.runtime.errors import InputError
from captionplan.text.lexicon import Lexicon, parse_relations
from captionplan.text.tokens import tokenize
from captionplan.vision.image import RegionLabels

LABELS = ["dog", "person", "man", "bear", "hot dog", "park", "shorts", "ball", "sofa,settee", "leaf"]


def steps(caption, found, extra=()):
    """`found` is a label, a score and a left edge for each region."""
    image = RegionLabels(
        boxes=np.array([[left, 0, 1, 1] for _, _, left in found]),
        object_ids=np.array([[LABELS.index(label)] for label, _, _ in found]),
        object_scores=np.array([[score] for _, score, _ in found]),
    )
    return oracle_plans(image, [tokenize(caption)], Lexicon(LABELS, extra))[0]


def plan(caption, *labels, extra=()):
    return [labels[step.region] for step in steps(caption, [(label, 0.5, 0) for label in labels], extra)]


@pytest.mark.parametrize(
    ("caption", "labels", "expected"),
    [
        ("A ball near a dog.", ["dog", "ball"], ["ball", "dog"]),
        ("Two puppies", ["dog"], ["dog"]),
        ("Some women", ["person"], ["person"]),
        ("Children in leaves", ["leaf", "person"], ["person", "leaf"]),
        ("People", ["man"], ["man"]),
        ("A woman", ["man"], []),
        ("A hot dog and a teddy bear", ["dog", "bear"], []),
        ("A dog eats hot dogs", ["hot dog", "dog"], ["dog", "hot dog"]),
        ("A tennis ball", ["ball"], ["ball"]),
        ("A parked car and short hair", ["park", "shorts"], []),
        ("A dog leaves", ["dog", "leaf"], ["dog"]),
        ("A baby bear", ["person", "bear"], ["bear"]),
        ("A settee", ["sofa,settee"], ["sofa,settee"]),
        ("A dog and a dog", ["dog"], ["dog"]),
    ],
)
def test_words_find_their_regions(caption, labels, expected):
    assert plan(caption, *labels) == expected


def test_a_second_mention_takes_the_next_best_region():
    found = [("dog", 0.2, 0), ("dog", 0.9, 0), ("dog", 0.5, 0)]
    assert [step.region for step in steps("a dog chases a dog", found)] == [1, 2]


def test_the_word_itself_beats_a_slightly_surer_relative():
    assert [step.region for step in steps("a man", [("person", 0.6, 0), ("man", 0.5, 0)])] == [1]


@given(st.permutations([("dog", 0.5, 0.3), ("dog", 0.5, 0.1), ("dog", 0.5, 0.2), ("ball", 0.5, 0.0)]))
def test_ties_do_not_depend_on_storage_order(found):
    assert [found[step.region][2] for step in steps("a dog , a ball and a dog", found)] == [0.1, 0.0, 0.2]


def test_a_user_can_extend_the_synonyms():
    extra = list(parse_relations(Path("mine.txt"), [(1, "Dog = Pooch; doggy  # pets")]))
    assert plan("two pooches", "dog") == []
    assert plan("a pooch", "dog", extra=extra) == plan("a doggy", "dog", extra=extra) == ["dog"]
    with pytest.raises(InputError, match=r"mine\.txt, line 7"):
        list(parse_relations(Path("mine.txt"), [(7, "dog pooch")]))


def test_coverage_counts_mentions_and_names_missed_nouns():
    captions = ["a dog runs with a ball", "a dog runs near a kite", "the kite", "a red kite"]
    plans = [steps(caption, [("dog", 0.5, 0), ("ball", 0.5, 0)]) for caption in captions]
    coverage = measure_coverage([tokenize(caption) for caption in captions], plans)
    assert (coverage.one_mention, coverage.two_mentions, coverage.mean_mentions) == (0.5, 0.25, 0.75)
    assert coverage.unmatched_nouns == {"kite": 3}
