import torch

from captionplan.data.batching import Batches
from captionplan.data.inventory import count_inventory
from captionplan.data.synthetic import KIND
from captionplan.models.compcap.network import all_spans, cut, joined
from captionplan.models.compcap.stages import pool_negatives, spoiled
from captionplan.models.stages.phrases import PhrasesStage
from captionplan.models.stages.stage import StageSettings
from tests.samples import build_network, quick_compcap


def batch_of(dataset, max_words=20):
    inventory = count_inventory(dataset)
    return Batches(dataset, None, max_words, inventory)[[3, 0, 7]], inventory


def texts(dataset, words):
    return [dataset.vocabulary.decode(row) for row in joined(words).tolist()]


def test_classes_name_the_words_of_their_spans(dataset):
    batch, inventory = batch_of(dataset, max_words=9)
    phrases, merges, decode = batch.trees.phrases, batch.trees.merges, dataset.vocabulary.decode
    assert texts(dataset, cut(batch, *phrases.T[:3])) == [decode(inventory.phrases[i]) for i in phrases[:, 3]]
    connectors = texts(dataset, cut(batch, *merges.T[[0, 2, 3]]))
    assert connectors == [decode(inventory.connectors[i]) for i in merges[:, 5]]


def test_a_wrong_pair_is_made_of_its_own_images_phrases(dataset):
    batch, _ = batch_of(dataset)
    caption, a, b, c, d, _ = batch.trees.merges.repeat(10, 1).T
    image, spans = batch.captions.image[caption], all_spans(batch)
    own = set(
        zip(batch.captions.image[spans[:, 0]].tolist(), texts(dataset, cut(batch, *spans.T)), strict=True)
    )
    sides = pool_negatives(
        batch, cut(batch, caption, a, b), cut(batch, caption, c, d), image, torch.Generator()
    )
    for side in sides:
        drawn = set(zip(image.tolist(), texts(dataset, side), strict=True))
        assert drawn - own == {(0, ""), (1, ""), (2, "")}


def test_an_image_with_no_tree_does_not_move_the_classifier(dataset):
    batch, inventory = batch_of(dataset)
    network = build_network(quick_compcap(), KIND, len(dataset.vocabulary), inventory).eval()
    stage = PhrasesStage(network, StageSettings(), None)
    first_only = batch.trees._replace(phrases=batch.trees.phrases[batch.trees.phrases[:, 0] < 5])
    alone = Batches(dataset, None, 20, inventory)[[3]]
    torch.testing.assert_close(stage.loss(batch._replace(trees=first_only)), stage.loss(alone))


def test_a_spoiled_caption_differs_from_its_reference_and_keeps_its_phrases(dataset):
    batch, _ = batch_of(dataset)
    words, captions = spoiled(batch, torch.Generator())
    assert len(captions) >= 10
    references, phrases = texts(dataset, batch.captions.words), batch.trees.phrases
    for text, caption in zip(texts(dataset, words), captions, strict=True):
        assert text != references[caption]
        own = texts(dataset, cut(batch, *phrases[phrases[:, 0] == caption].T[:3]))
        assert all(phrase in text for phrase in own)
