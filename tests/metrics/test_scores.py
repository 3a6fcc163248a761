from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from captionplan.data.batch import Plans
from captionplan.errors import InputError
from captionplan.metrics import cider
from captionplan.metrics.endings import BadEndings
from captionplan.metrics.plan_order import PlanOrder
from captionplan.metrics.running_cider import CiderD
from captionplan.metrics.scoring import choose_metrics
from tests.samples import scores


def sentences(shortest):
    return st.lists(st.sampled_from(["a", "dog", "cat", "runs", "on"]), min_size=shortest, max_size=9).map(
        " ".join
    )


corpora = st.lists(
    st.tuples(sentences(0), st.lists(sentences(1), min_size=1, max_size=4)), min_size=1, max_size=6
)


@given(corpora)
def test_scores_equal_pycocoevalcaps(corpus):
    captions, references = zip(*corpus, strict=True)
    given_to_them = dict(enumerate(references)), {i: [caption] for i, caption in enumerate(captions)}
    theirs = {
        f"BLEU-{n}": x for n, x in enumerate(Bleu().compute_score(*given_to_them, verbose=0)[0], start=1)
    }
    theirs["ROUGE-L"] = Rouge().compute_score(*given_to_them)[0]
    theirs["CIDEr-D"] = Cider().compute_score(*given_to_them)[0]
    assert scores(captions, references) == pytest.approx({k: 100 * x for k, x in theirs.items()}, abs=1e-8)


@given(corpora)
def test_updating_in_pieces_changes_nothing(corpus):
    metric = CiderD()
    for caption, references in corpus:
        metric.update([caption.split()], [[r.split() for r in references]])
    assert 100 * metric.compute()["CIDEr-D"].item() == pytest.approx(
        scores(*zip(*corpus, strict=True))["CIDEr-D"]
    )


@given(corpora)
def test_cider_in_several_passes_is_the_same(corpus):
    whole = scores(*zip(*corpus, strict=True), "cider")
    with patch.object(cider, "IMAGES_A_PASS", 2):
        assert scores(*zip(*corpus, strict=True), "cider") == pytest.approx(whole)


def test_metrics_are_chosen_by_their_usual_names():
    assert choose_metrics("cider, Bleu_4,ROUGE-L") == ["CIDEr-D", "BLEU", "ROUGE-L"]
    with pytest.raises(InputError, match="no metric 'blue'"):
        choose_metrics("blue")


def test_bad_endings():
    metric = BadEndings()
    metric.update([["a", "dog"], ["dog", "with", "a"], ["dog", "on"], ["lying", "down"]])
    assert metric.compute() == 0.5


def test_plan_order_counts_pairs_and_first_mentions():
    metric = PlanOrder()
    mentions = Plans(
        torch.tensor([[1, 0, 2], [2, 0, -1], [-1, -1, -1], [3, -1, -1]]), torch.tensor([0, 0, 0, 0])
    )
    metric.update(torch.tensor([[1, 0, 2, 3]]), mentions)
    assert {key: share.item() for key, share in metric.compute().items()} == {"pairs": 3 / 4, "first": 1 / 3}
