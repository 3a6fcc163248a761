"""The weighted sums of scores that a stage is rewarded and chosen by, before it starts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from captionplan.data.dataset import Dataset
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.sources import Sources, objects_fingerprint
from captionplan.metrics.weighted_sum import WeightedSum
from captionplan.runtime.storage import fingerprint

CIDER = "cider"


@dataclass(frozen=True)
class ScoringSettings:
    """Where those metrics find what they need. A path is no part of a stage's id."""

    objects: str | None = None
    photos: str | None = None

    @property
    def sources(self) -> Sources:
        objects, photos = (Path(path).expanduser() if path else None for path in (self.objects, self.photos))
        return Sources(objects, photos, option="the recipe's scoring.{}")


def spell(settings: object, key: str, *keywords: str) -> None:
    """Give a setting its one spelling, so that `CIDEr` and `{cider: 1}` are the same stage.

    `key` is like scst.reward, and `keywords` are what it may be instead of a sum.
    """
    name = key.rpartition(".")[2]
    choice = getattr(settings, name)
    is_keyword = isinstance(choice, str) and choice.lower() in keywords
    object.__setattr__(settings, name, choice.lower() if is_keyword else str(WeightedSum.parse(key, choice)))


def objects_read(sums: Mapping[str, str], dataset: Dataset, sources: Sources) -> dict[str, str]:
    """What the sums add to a stage's id: a fingerprint of the objects that they read, if they do."""
    found = [objects_fingerprint(images) for _, _, images in _with_images(sums, dataset, sources)]
    return {"objects": fingerprint(found)} if any(found) else {}


def try_out(sums: Mapping[str, str], dataset: Dataset, sources: Sources) -> None:
    """So that a fault in a late stage's metrics shows before the first stage is trained."""
    for split, chosen, images in _with_images(sums, dataset, sources):
        chosen.prepare(images, as_reward=split == "train")


def _with_images(
    sums: Mapping[str, str], dataset: Dataset, sources: Sources
) -> Iterator[tuple[str, WeightedSum, list[ScoredImage]]]:
    for split, choice in sums.items():
        if choice != CIDER:
            chosen = WeightedSum.parse(split, choice)
            yield split, chosen, list(chosen.images(dataset, split, sources).values())
