import numpy as np
from stanza.models.constituency.tree_reader import read_trees

from captionplan.data.synthetic import CLUTTER, OBJECTS, scenes, synth
from captionplan.vision.features import FeatureFile


def test_scenes_follow_from_the_seed(tmp_path):
    for name, seed in (("a", 3), ("b", 3), ("c", 4)):
        synth(tmp_path / name, 10, seed)
    a, b, c = (FeatureFile(tmp_path / name / "features.h5").fingerprint for name in "abc")
    assert a == b != c


def test_each_scene_has_five_different_captions_with_their_trees():
    for scene in scenes(30, seed=0):
        assert len(set(scene.captions)) == 5
        assert [" ".join(tree.leaf_labels()) for tree in read_trees("\n".join(scene.trees))] == scene.captions


def test_orders_vary_labels_are_imperfect_and_some_regions_go_unmentioned(dataset):
    firsts = [
        {dataset.plans[c][0] for c in dataset.captions_of(i) if len(dataset.plans[c])} for i in range(40)
    ]
    assert np.mean([len(first) > 1 for first in firsts]) > 0.7
    named = [
        OBJECTS[label] in " ".join(image.references)
        for i, image in enumerate(dataset.images)
        for label in dataset.stored(i).object_ids[:, 0]
        if OBJECTS[label] not in CLUTTER
    ]
    assert 0.7 < np.mean(named) < 0.97
    assert set(CLUTTER) <= set(dataset.features.top_label_counts)
    assert not set(CLUTTER) & set(dataset.vocabulary.words)
