from dataclasses import replace

import numpy as np
import pytest

from captionplan.runtime.errors import InputError
from captionplan.vision.backbone import OwnBackbone
from captionplan.vision.catalogue import for_kind
from tests.samples import picture
from tests.vision.quadrants import BOXES, NAME, Quadrants


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "another"}, "one ImageFeatures a photo"),
        ({"features": np.zeros((0, 3))}, "a row for each region"),
        ({"features": np.zeros((4, 5))}, r"`features` of shape \(4, 5\), not \(4, 3\)"),
        ({"object_ids": np.zeros(4), "object_scores": np.zeros(4)}, "`object_ids` of shape"),
        ({"global_feature": np.full(3, np.nan)}, "NaN"),
        ({"boxes": BOXES * 224}, "not fractions"),
        ({"object_ids": np.full((4, 1), 3)}, "outside its kind's 3 labels"),
    ],
)
def test_what_a_backbone_gets_wrong_is_named(monkeypatch, change, message):
    read = Quadrants.read
    monkeypatch.setattr(
        Quadrants, "read", lambda *given: [replace(image, **change) for image in read(*given)]
    )
    with pytest.raises(InputError, match=message):
        list(OwnBackbone(NAME).read({"a": picture()}))


def test_a_kind_finds_its_class_again_unless_that_has_changed(monkeypatch):
    kind = OwnBackbone(NAME).kind
    assert for_kind(kind).kind.source == {"name": NAME, "version": 1}
    monkeypatch.setattr(Quadrants, "kind", replace(kind, source={"version": 2}))
    with pytest.raises(InputError, match=r"version 1.*now makes.*version 2"):
        for_kind(kind)
