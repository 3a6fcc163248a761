"""Match: the cosine between a photo and its caption in SigLIP 2's space. It reads no references.

It is not CLIPScore, which has another network, a prompt, a factor of 2.5 and a floor at 0.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from captionplan.metrics.metric import Score, ScoredImage, Scores
from captionplan.runtime.progress import track
from captionplan.vision.image import FeatureKind

if TYPE_CHECKING:
    from captionplan.vision.siglip2 import TextTower, VisionTower

T = TypeVar("T")

MODEL = "google/siglip2-base-patch16-224"  # whatever the backbone's default, so that scores stay comparable
PHOTOS_A_BATCH, TEXTS_A_BATCH = 16, 256
LONG_WORK = 500  # photos or captions. Fewer show no progress, since training has its own bar
SCALE = "100 times the cosine between the photo and the caption in SigLIP 2"


class Match:
    name = "Match"
    about = f"Match is {SCALE}, and flatters a model that reads SigLIP's features or was trained for Match"

    def __init__(self) -> None:
        self.needs = {"photos"}
        self._photo_vectors: dict[Path | None, np.ndarray] = {}

    def reads_stored(self, kind: FeatureKind | None) -> bool:
        """Whether features of this kind hold the whole-photo vector, so that no photo is needed."""
        return (
            kind is not None
            and kind.source["name"] in ("siglip2", "siglip2-regions")
            and kind.source.get("model") == MODEL
        )

    def prepare(self, images: Sequence[ScoredImage]) -> None:
        """Fetch the weights, so that a failure comes before the long work."""
        self._text_tower.embed(["a photo"])

    def __call__(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
        texts = [" ".join(caption.lower().split()).rstrip(" .") for caption in captions]
        vectors: dict[str, np.ndarray] = {}
        for batch in _batches(list(dict.fromkeys(texts)), TEXTS_A_BATCH, "Embedding captions"):
            vectors.update(zip(batch, self._text_tower.embed(batch).numpy(), strict=True))
        pairs = zip(texts, self._image_vectors(images), strict=True)
        return {self.name: Score.mean([float(vectors[text] @ photo) for text, photo in pairs])}

    def _image_vectors(self, images: Sequence[ScoredImage]) -> list[np.ndarray]:
        if self.reads_stored(images[0].feature_kind):
            return list(map(_stored_vector, images))
        from captionplan.vision.photos import read_photo

        known = self._photo_vectors
        new = list(dict.fromkeys(cast(Path, image.photo) for image in images if image.photo not in known))
        for batch in _batches(new, PHOTOS_A_BATCH, "Embedding photos"):
            tower = self._vision_tower
            vectors = tower.embed([tower.shrink(read_photo(path)) for path in batch])
            known.update(zip(batch, vectors.numpy(), strict=True))
        return [known[image.photo] for image in images]

    @cached_property
    def _text_tower(self) -> "TextTower":
        from captionplan.vision.siglip2 import TextTower  # torch waits until it is needed

        return TextTower(MODEL)

    @cached_property
    def _vision_tower(self) -> "VisionTower":
        from captionplan.vision.siglip2 import VisionTower

        return VisionTower(MODEL)


def _batches(items: list[T], size: int, description: str) -> Iterable[list[T]]:
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    return track(batches, description, len(items), len) if len(items) > LONG_WORK else batches


def _stored_vector(image: ScoredImage) -> np.ndarray:
    assert image.file is not None
    vector = image.file.column("global_feature")[image.row].astype(np.float32)
    return vector / np.linalg.norm(vector)
