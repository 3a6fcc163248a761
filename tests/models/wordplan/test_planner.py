import numpy as np
import pytest
import torch
import torch.nn.functional as F

from captionplan.data.batching import Batches
from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged
from captionplan.metrics.cider import similarities
from captionplan.metrics.ngrams import Corpus
from captionplan.models.wordplan import cues
from captionplan.models.wordplan.captioning import agreement
from captionplan.models.wordplan.fitting import word_shares
from captionplan.models.wordplan.planner import best_plans
from captionplan.models.wordplan.settings import Tuning
from captionplan.models.wordplan.words import follows, unpadded
from captionplan.training.loading import load_method


@pytest.fixture(scope="module")
def network(learnt):
    return load_method(learnt / "run").network


@pytest.fixture(scope="module")
def batch(learnt):
    """Of training images."""
    dataset = Dataset.load(learnt / "data").with_vocabulary(load_method(learnt / "run").checkpoint.vocabulary)
    return Batches(dataset, None, 20)[list(range(30))]


def test_leaving_a_photo_out_equals_fitting_without_it(batch):
    summaries, shares = cues.summary(batch.regions), torch.rand(30, 5, generator=torch.manual_seed(0))
    fitted = cues.Probe(Tuning())
    fitted.fit(summaries, shares)
    anchors = F.normalize(summaries - summaries.mean(dim=0), dim=1)
    kernel, mean = (Tuning().sharpness * (anchors @ anchors.T - 1)).exp(), shares.mean(dim=0)
    weights = torch.linalg.solve(kernel[1:, 1:] + Tuning().ridge * torch.eye(29), shares[1:] - mean)
    left_out = fitted(batch.regions, leave_out=True)[0]
    torch.testing.assert_close(left_out, kernel[0, 1:] @ weights + mean, atol=5e-3, rtol=0)
    assert not torch.allclose(left_out, fitted(batch.regions)[0], atol=5e-2)


def test_a_training_photo_can_be_kept_from_its_own_captions(network, batch):
    own = batch.captions.words.view(30, 5, -1)

    def weight_of_own(evidence):
        pairs = zip(own.tolist(), *(part.tolist() for part in evidence.retrieved), strict=True)
        return sum(
            weight
            for references, captions, weights in pairs
            for caption, weight in zip(captions, weights, strict=True)
            if unpadded(caption) in map(unpadded, references)
        )

    assert weight_of_own(network.evidence(batch.regions)) > 1
    assert weight_of_own(network.evidence(batch.regions, own)) == 0


def test_the_likely_words_are_the_photos_own(network, batch):
    best = network.planner(batch.regions, leave_out=True).topk(3).indices
    shares = word_shares(network.planner.library, batch.captions, 30)
    assert (shares.gather(1, best) > 0).float().mean() > 0.65
    assert (shares.roll(1, 0).gather(1, best) > 0).float().mean() < 0.5


def test_plans_differ_and_each_is_one_that_a_retrieved_caption_follows(network, batch):
    evidence = network.evidence(batch.regions)
    for plans, captions in zip(
        best_plans(evidence, 3, 0.1, Tuning()), evidence.retrieved.captions, strict=True
    ):
        assert len(plans.unique(dim=0)) == 3
        for plan in map(unpadded, plans.tolist()):
            assert any(follows(plan, caption) for caption in captions.tolist())


def test_agreement_is_cider_d_for_a_caption_that_repeats_no_word(network):
    library = network.planner.library
    captions = library.captions(torch.arange(20)).numpy()
    words = [unpadded(row) for row in captions.tolist()]
    candidate = list(dict.fromkeys(words[0]))
    corpus = Corpus(Ragged.of([candidate] * 20), Ragged.of(words), np.ones(20, int))
    found = agreement(np.array([candidate]), captions, library.rarity)[0]
    assert found.max() > 1
    assert found == pytest.approx(similarities(library._rarity, corpus), abs=1e-4)
