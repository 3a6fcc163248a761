import pytest

from captionplan.data.vocabulary import SPECIALS, Vocabulary
from captionplan.metrics.style import diversity

VOCABULARY = Vocabulary([*SPECIALS, "a", "dog", "cat", "runs", "the", "naps", "hat", "red"])


def measured(*images, training=("a dog runs",)):
    return diversity([[text.split() for text in own] for own in images], map(str.split, training), VOCABULARY)


def test_the_five_measures_on_a_worked_example():
    found = measured(
        ["a dog runs", "a red dog naps"], ["a dog runs"], ["a cat"], ["a cat", "a hat", "the hat"]
    )
    assert found == pytest.approx(
        {
            "novel": 2 / 4,
            "unique": 2 / 4,
            "vocabulary_usage": 4 / 8,
            "dataset_distance": 4 * 2 / 6,  # words, not letters
            "image_distance": (2 + (1 + 2 + 1) / 3) / 2,
        }
    )


def test_one_caption_has_no_distances():
    assert measured(["a zebra"]) == {"novel": 1, "unique": 1, "vocabulary_usage": 1 / 8}
