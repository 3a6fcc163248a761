import json
from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from captionplan.data.batch import Plans
from captionplan.errors import InputError
from captionplan.metrics.endings import BadEndings
from captionplan.metrics.plan_order import PlanOrder
from captionplan.metrics.scoring import METRICS, choose_metrics, score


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
    assert score(captions, references, METRICS) == pytest.approx(
        {k: 100 * x for k, x in theirs.items()}, abs=1e-8
    )


@given(corpora)
def test_updating_in_pieces_changes_nothing(corpus):
    pieces = [([caption.split()], [[r.split() for r in references]]) for caption, references in corpus]
    for name, kind in METRICS.items():
        metric = kind()
        for piece in pieces:
            metric.update(*piece)
        found = {key: 100 * value.item() for key, value in metric.compute().items()}
        assert found == pytest.approx(score(*zip(*corpus, strict=True), [name]))


@pytest.mark.real_data
def test_published_systems_get_their_known_scores(real_data):
    references = defaultdict(list)
    for entry in json.loads((real_data / "coco" / "captions_val2017.json").read_text())["annotations"]:
        references[entry["image_id"]].append(entry["caption"])
    folder = real_data / "coco" / "results"
    for name, expected in json.loads((folder / "expected-scores.json").read_text()).items():
        results = json.loads((folder / name).read_text())
        found = score([r["caption"] for r in results], [references[r["image_id"]] for r in results], METRICS)
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=0.02)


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
