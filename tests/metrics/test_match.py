import numpy as np
import pytest
from PIL import Image

import captionplan
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.scoring import Scorer
from captionplan.runtime.errors import InputError
from captionplan.vision.features import FeatureFile, write_features
from captionplan.vision.image import FeatureKind, ImageFeatures
from captionplan.vision.siglip2 import TextTower, VisionTower

CAPTIONS = {1: "A  red wall .", 2: "the blue sky"}


@pytest.fixture
def photos(tmp_path, tiny_siglip, monkeypatch):
    monkeypatch.setattr("captionplan.metrics.match.MODEL", tiny_siglip)
    made = [Image.new("RGB", (40, 30), colour) for colour in ("red", "blue")]
    for image, photo in zip(CAPTIONS, made, strict=True):
        photo.save(tmp_path / f"{image:012d}.png")
    return made


def test_match_is_100_times_the_cosine_from_photos_or_from_stored_vectors(photos, tmp_path, tiny_siglip):
    vectors = VisionTower(tiny_siglip).embed(photos)
    cosines = (vectors * TextTower(tiny_siglip).embed(["a red wall", "the blue sky"])).sum(dim=1)
    found = captionplan.score(CAPTIONS, metrics="match", photos=tmp_path)
    assert found == {"Match": pytest.approx(100 * cosines.mean().item(), abs=0.01)}

    kind = FeatureKind({"name": "siglip2", "model": tiny_siglip}, 16, 16, [], [])
    regions = np.zeros((1, 16)), np.zeros((1, 4)), *np.zeros((4, 1, 0))
    stored = [ImageFeatures(str(i), np.zeros(2), 3 * own.numpy(), *regions) for i, own in enumerate(vectors)]
    write_features(tmp_path / "features.h5", kind, stored)
    images = [ScoredImage(row, file=FeatureFile(tmp_path / "features.h5"), row=row) for row in (0, 1)]
    card = Scorer(["Match"], images)(list(CAPTIONS.values()))
    assert card.image_scores["Match"] == pytest.approx((100 * cosines).tolist(), abs=0.1)
    assert "flatters" in card.scorer


def test_a_missing_photo_is_named(photos, tmp_path):
    with pytest.raises(InputError, match="lacks 1 of the 3 images: 7"):
        captionplan.score(CAPTIONS | {7: "a yak"}, metrics="match", photos=tmp_path)
