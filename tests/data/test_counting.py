from dataclasses import replace

from captionplan.data.inventory import count_inventory, rebuilt_whole, scaled_threshold
from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import Vocabulary


def test_the_threshold_is_the_papers_on_coco_and_scales_down():
    assert [scaled_threshold(captions) for captions in (566_435, 145_000, 30_000, 1200)] == [50, 13, 3, 0]


def test_only_training_captions_are_counted(dataset):
    held_out = dataset.tokens.offsets[5 * len(dataset.split("train"))]
    values = dataset.tokens.values.copy()
    values[held_out:] = 4
    changed = replace(dataset, tokens=Ragged(values, dataset.tokens.offsets))
    inventory = count_inventory(changed)
    assert inventory == count_inventory(dataset)
    assert (rebuilt_whole(inventory, changed, "train"), rebuilt_whole(inventory, changed, "val")) == (1, 0)


def test_an_entry_is_seen_more_often_than_the_threshold(dataset):
    training = [text for i in dataset.split("train") for text in dataset.images[i].references]
    uses = sum(" is near " in text for text in training)
    for threshold, kept in ((uses - 1, True), (uses, False)):
        connectors = map(dataset.vocabulary.decode, count_inventory(dataset, threshold).connectors)
        assert ("is near" in connectors) == kept


def test_nothing_with_a_rare_word_is_kept(dataset):
    inventory = count_inventory(replace(dataset, vocabulary=Vocabulary(dataset.vocabulary.words[:20])))
    assert max(word for entry in inventory.phrases + inventory.connectors for word in entry) < 20
