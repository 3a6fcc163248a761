from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captionplan.text.tokens import tokenize
from captionplan.text.trees import Tree, Word, from_brackets, leaves, mine, read_trees, to_brackets
from tests.samples import mined, real_trees

WORDS = st.builds(
    Word,
    st.sampled_from(["NN", "NNS", "DT", "IN", "VBZ", "PRP", "."]),
    st.sampled_from(
        ["dog", "a", "and", "front", "group", "of", "t-shirt", "can't", "&", ",", "-LRB-", "3.5", "Café"]
    ),
)
NODES = st.recursive(
    WORDS, lambda inner: st.builds(Tree, st.just("X"), st.lists(inner, min_size=1, max_size=4))
)
TREES = st.builds(Tree, st.just("ROOT"), st.lists(NODES, min_size=1, max_size=4))


def replayed(words, parse):
    """What is left in the pool when each merge takes its phrases out by their words, as a composer would."""
    pool = Counter(tuple(words[start:end]) for start, end in parse.phrases)
    for a, b, c, d in parse.merges:
        left, connector, right = tuple(words[a:b]), tuple(words[b:c]), tuple(words[c:d])
        assert (left and right) or (connector and (left or right))
        for side in filter(None, (left, right)):
            assert pool[side] > 0
            pool[side] -= 1
        pool[left + connector + right] += 1
    return [list(phrase) for phrase in pool.elements()]


@given(TREES)
def test_replaying_the_merges_rebuilds_the_caption(tree):
    words = tokenize(" ".join(word.text for word in leaves(tree)))
    parse = mine(tree, words)
    assert replayed(words, parse) == ([words] if parse.phrases else [])
    with_a_noun = Tree("ROOT", [tree, Tree("NP", [Word("NN", "cat")])])
    assert replayed([*words, "cat"], mine(with_a_noun, [*words, "cat"])) == [[*words, "cat"]]


@given(TREES)
def test_brackets_read_back(tree):
    assert from_brackets(to_brackets(tree)) == tree


@pytest.mark.real_data
def test_the_real_trees_rebuild_their_captions(real_data):
    path, captions = real_trees(real_data)
    assert len(captions) == 550
    for caption, tree in zip(captions, read_trees(path), strict=True):
        words = tokenize(caption)
        assert replayed(words, mine(tree, words)) == [words]


@pytest.mark.parametrize(
    ("caption", "brackets", "phrases", "merges"),
    [
        (
            "A dog chases a ball in the park.",
            "(S (NP (DT A) (NN dog)) (VP (VBZ chases) (NP (DT a) (NN ball)) "
            "(PP (IN in) (NP (DT the) (NN park)))) (. .))",
            ["a dog", "a ball", "the park"],
            ["a ball|in|the park", "a dog|chases|a ball in the park"],
        ),
        (
            "There are dogs near it",
            "(S (NP (EX There)) (VP (VBP are) (NP (NNS dogs)) (PP (IN near) (NP (PRP it)))))",
            ["dogs"],
            ["dogs|near it|", "|there are|dogs near it"],
        ),
        (
            "A man's T-shirt (red) isn't dry",
            "(S (NP (NP (DT A) (NN man) (POS 's)) (NN T) (HYPH -) (NN shirt)) (PRN (-LRB- -LRB-) (JJ red) "
            "(-RRB- -RRB-)) (VP (VBZ is) (RB n't) (NP (-NONE- *T*-1)) (JJ dry)))",
            ["a man 's t-shirt"],
            ["a man 's t-shirt|-lrb- red -rrb- is n't dry|"],
        ),
        (
            "men in front of cars",
            "(NP (NP (NNS men)) (PP (IN in) (NP (NP (NN front)) (PP (IN of) (NP (NNS cars))))))",
            ["men", "cars"],
            ["men|in front of|cars"],
        ),
        (
            "a group of men on the edge of a body of water",
            "(NP (NP (DT a) (NN group)) (PP (IN of) (NP (NP (NNS men)) (PP (IN on) "
            "(NP (NP (DT the) (NN edge)) (PP (IN of) "
            "(NP (NP (DT a) (NN body)) (PP (IN of) (NP (NN water))))))))))",
            ["a group of men", "a body of water"],
            ["a group of men|on the edge of|a body of water"],
        ),
        ("Dogs", "(NP (NNS Dogs))", ["dogs"], []),
        ("It runs", "(S (NP (PRP It)) (VP (VBZ runs)))", [], []),
        ("A cat", "(NP (DT A) (NN dog))", [], []),
    ],
)
def test_phrases_connectors_and_edges(caption, brackets, phrases, merges):
    assert mined(from_brackets(brackets), caption) == (phrases, merges)
