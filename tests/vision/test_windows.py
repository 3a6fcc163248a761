import numpy as np
import pytest
import torch

from captionplan.vision.siglip2 import Windows, WindowSettings
from tests.samples import picture

OBJECTS, ATTRIBUTES = ["dog", "cat", "ball"], ["red", "wet"]


@pytest.fixture
def backbone(tiny_siglip):
    return Windows(WindowSettings(tiny_siglip), OBJECTS, ATTRIBUTES)


def test_a_patch_moves_only_the_windows_whose_boxes_hold_it(backbone):
    whole, patches = backbone.vision.encode([picture()])
    changed = patches.clone()
    row, column = 1, 9
    changed[0, 14 * row + column] *= -20
    (before,), (after,) = (backbone.from_tower(["a"], [(1, 1)], whole, each) for each in (patches, changed))

    centre = (np.array([column, row]) + 0.5) / 14
    holds = ((before.boxes[:, :2] < centre) & (centre < before.boxes[:, 2:])).all(axis=1)
    moved = (before.features != after.features).any(axis=1)
    assert holds.nonzero()[0].tolist() == [0, 2, 3]
    assert moved.nonzero()[0].tolist() == [2, 3]


def test_the_first_region_is_the_whole_photo(backbone):
    (image,) = backbone.read({"a": picture()})
    assert image.boxes[0].tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(image.features[0], image.global_feature)
    np.testing.assert_allclose(image.global_feature, backbone.vision.embed([picture()])[0], atol=1e-3)


def test_a_region_at_a_labels_own_vector_gets_that_label(backbone):
    _, patches = backbone.vision.encode([picture()] * 3)
    whole = backbone.objects - backbone.objects.mean(dim=0)
    images = list(backbone.from_tower(OBJECTS, [(1, 1)] * 3, whole, torch.zeros_like(patches)))
    assert [backbone.kind.best_label(image, 0) for image in images] == OBJECTS
    np.testing.assert_allclose(images[0].object_scores.sum(axis=1), 1, atol=2e-3)
