from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from captionplan.runtime.errors import InputError
from captionplan.vision.owlvit import Detector, DetectorSettings, suppress
from tests.samples import picture

OBJECTS, ATTRIBUTES = ["dog", "cat", "ball"], ["red", "wet"]


@pytest.mark.parametrize("size", [64, 32])
def test_regions_are_those_of_transformers_own_forward_pass(tiny_detector, size):
    """A small input must give what the full model gives for its top left corner, the rest unseen."""
    settings = replace(tiny_detector, size=size, regions=64, overlap=1.0, regions_a_label=64)
    detector, full = (Detector(s, OBJECTS, ATTRIBUTES) for s in (settings, replace(settings, size=64)))
    (found,) = detector.read({"a": picture(size=(size, size))})

    canvas = np.zeros((64, 64, 3))
    canvas[:size, :size] = (np.asarray(picture(size=(size, size))) / 255 - OPENAI_CLIP_MEAN) / OPENAI_CLIP_STD
    inside = torch.zeros(8, 8, dtype=torch.bool)
    inside[: size // 8, : size // 8] = True
    hidden = torch.nn.functional.pad(torch.where(inside.flatten(), 0, -torch.inf), (1, 0)).expand(
        1, 1, 65, 65
    )
    full.model.owlvit.vision_model.encoder.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": hidden}), with_kwargs=True
    )
    grid, _ = full.model.image_embedder(torch.tensor(canvas).float().permute(2, 0, 1)[None])
    patches = grid.flatten(1, 2)
    scores = (
        full.model.class_predictor(patches, full.object_queries)[0][0, inside.flatten()].sigmoid().amax(dim=1)
    )
    centre, extent = (full.model.box_predictor(patches, grid)[0, inside.flatten()] * 64 / size).chunk(
        2, dim=1
    )
    boxes = torch.cat([centre - extent / 2, centre + extent / 2], dim=1).clamp(0, 1)

    order = scores.argsort(descending=True)
    np.testing.assert_allclose(found.object_scores[:, 0], scores[order], atol=1e-3)
    np.testing.assert_allclose(np.sort(found.boxes, axis=0), np.sort(boxes, axis=0), atol=1e-4)
    np.testing.assert_allclose(found.boxes[0], boxes[order[0]], atol=1e-4)


def test_suppression_drops_overlaps_and_a_labels_surplus():
    boxes = np.array([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6], [7, 7, 8, 8], [0, 0, 1, 1], [8, 8, 9, 9]])
    scores, labels = np.array([0.8, 0.9, 0.7, 0.6, 0.5, 0.4]), np.array([0, 1, 1, 1, 2, 3])
    assert suppress(boxes, scores, labels, DetectorSettings(regions=3, regions_a_label=2)) == [1, 2, 4]


def test_a_size_off_the_patch_grid_is_refused(tiny_detector):
    with pytest.raises(InputError, match="multiple of 8"):
        Detector(replace(tiny_detector, size=30), OBJECTS, ATTRIBUTES)
