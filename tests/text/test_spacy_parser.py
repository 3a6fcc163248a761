import os
import sys

import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import Doc

from captionplan.runtime.errors import InputError
from captionplan.text.parsers import MODEL, SpacyParser, project
from captionplan.text.trees import leaves, read_trees
from tests.samples import mined, real_trees

VOCAB = spacy.vocab.Vocab()


def parsed(text):
    """From `word/tag/head/dependency` to spaCy's document."""
    words, tags, heads, deps = zip(*(token.split("/") for token in text.split()), strict=True)
    return Doc(VOCAB, list(words), tags=list(tags), heads=list(map(int, heads)), deps=list(deps))


def test_dependencies_become_nested_noun_phrases():
    doc = parsed(
        "A/DT/1/det man/NN/6/nsubj in/IN/1/prep a/DT/5/det red/JJ/5/amod hat/NN/2/pobj rides/VBZ/6/ROOT "
        "a/DT/9/det dirt/NN/9/compound bike/NN/6/dobj on/IN/6/prep sand/NN/10/pobj ././6/punct"
    )
    assert mined(project(doc), doc.text) == (
        ["a man", "a red hat", "a dirt bike", "sand"],
        ["a man|in|a red hat", "a dirt bike|on|sand", "a man in a red hat|rides|a dirt bike on sand"],
    )


@given(st.permutations(range(8)), st.randoms())
def test_crossing_dependencies_leave_the_words_in_order(order, rng):
    heads = {word: rng.choice(order[: max(i, 1)]) for i, word in enumerate(order)}
    tags, deps = ["NN", "VBZ", "IN"], ["nsubj", "det", "prep", "compound"]
    doc = parsed(" ".join(f"w{i}/{rng.choice(tags)}/{heads[i]}/{rng.choice(deps)}" for i in range(8)))
    assert [word.text for word in leaves(project(doc))] == [f"w{i}" for i in range(8)]


def test_what_is_missing_is_named_with_the_remedy(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="spacy download"):
        SpacyParser(str(tmp_path))
    spacy.blank("en").to_disk(tmp_path)
    with pytest.raises(InputError, match="no tagger or no parser"):
        SpacyParser(str(tmp_path))
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(InputError, match="pip install spacy"):
        SpacyParser()


@pytest.mark.real_data
def test_the_phrases_mostly_agree_with_the_stanford_parsers(real_data):
    try:
        parser = SpacyParser(os.environ.get("CAPTIONPLAN_TEST_SPACY", MODEL))
    except InputError:
        pytest.skip(f"{MODEL} is absent: install it, or set CAPTIONPLAN_TEST_SPACY")
    path, captions = real_trees(real_data)
    ours, theirs = (
        {(i, *phrase) for i, tree in enumerate(trees) for phrase in numbered(mined(tree, captions[i])[0])}
        for trees in (parser.parse(captions), read_trees(path))
    )
    precision, recall = len(ours & theirs) / len(ours), len(ours & theirs) / len(theirs)
    print(f"spaCy {len(ours)}, Stanford {len(theirs)}, precision {precision:.3f}, recall {recall:.3f}")
    assert min(precision, recall) > 0.88
    assert list(parser.parse(["", "dog " * 101])) == [None, None]


def numbered(phrases):
    return [(phrase, phrases[:i].count(phrase)) for i, phrase in enumerate(phrases)]
