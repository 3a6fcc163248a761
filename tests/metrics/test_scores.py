from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from captionplan.data.batch import Plans
from captionplan.metrics import cider
from captionplan.metrics.catalogue import DEFAULT_METRICS, choose_metrics, make_metric
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.plan_order import PlanOrder
from captionplan.metrics.scoring import Scorer
from captionplan.metrics.sources import images_of
from captionplan.metrics.style import BadEndings
from captionplan.models.stages.validation import CiderD
from captionplan.runtime.errors import InputError
from tests.own_metrics import WORDS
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
def test_each_images_scores_equal_pycocoevalcaps(corpus):
    captions, references = zip(*corpus, strict=True)
    given_to_them = dict(enumerate(references)), {i: [caption] for i, caption in enumerate(captions)}
    theirs = Bleu().compute_score(*given_to_them, verbose=0)[1]
    theirs += [metric.compute_score(*given_to_them)[1] for metric in (Rouge(), Cider())]
    images = [ScoredImage(i, own) for i, own in enumerate(references)]
    ours = [
        score.per_image for name in DEFAULT_METRICS for score in make_metric(name)(captions, images).values()
    ]
    assert np.array(ours) == pytest.approx(np.array(theirs), abs=1e-8)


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
    assert choose_metrics(f"CHAIR-s,ChairI,MATCH,{WORDS}") == ["CHAIR", "Match", WORDS]
    with pytest.raises(InputError, match="no metric 'blue'"):
        choose_metrics("blue")


def test_a_users_metric_is_scored_beside_ours_and_only_means_keep_their_images_scores(dataset):
    metrics = ["BLEU", WORDS, "tests.own_metrics:Whole", "tests.own_metrics:Regions"]
    card = Scorer(metrics, images_of(dataset, [0, 1]))(["a dog", "a cat on grass"])
    assert (card.scores["WordCount"], card.scores["Whole"]) == (300, 100)
    regions = [100 * len(dataset.stored(image).boxes) for image in (0, 1)]
    assert card.image_scores == {"WordCount": [200, 400], "Regions": regions}
    assert (card.metrics, card.lower_is_better) == (metrics, ["WordCount"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tests.own_metrics:Regions", "needs features"),
        ("tests.own_metrics:Needy", "Give a set of references"),
        ("tests.own_metrics:Short", "each of the 2 captions"),
        ("tests.own_metrics:Bare", "has to return a dict"),
        ("tests.own_metrics:Undefined", "not finite"),
        ("tests.own_metrics:wordcount", "has no attribute"),
        ("pathlib:Path", "not a metric"),
        ("match", "needs the photos"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_with_the_reason(name, message):
    with pytest.raises(InputError, match=message):
        scores(["a dog", "a cat"], [["a dog"], ["a cat"]], name)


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
