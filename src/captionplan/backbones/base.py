"""What a backbone is: the thing that turns photos into regions. See docs/backbones.md."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, TypeVar

from PIL import Image

from captionplan.data.image import FeatureKind, ImageFeatures
from captionplan.errors import InputError

S = TypeVar("S")

PHOTOS_A_BATCH = {"cpu": 4, "cuda": 64}


class Backbone(Protocol):
    """It may also have any of these:

    - `batch_size`, the most photos that `read` is given at once. It is 4 otherwise.
    - `shrink(photo)`, which gives a smaller photo for `read`, and runs while the network is busy.
    - `look_for(photo, thing)`, which gives one region and a score from 0 to 1, for a typed plan that names
      something with no label.
    """

    kind: FeatureKind

    def read(self, photos: Mapping[str, Image.Image]) -> Iterator[ImageFeatures]:
        """The regions of one batch of upright RGB photos, in their order and under their ids."""


def settings_of(kind: FeatureKind) -> dict[str, Any]:
    return {key: value for key, value in kind.source.items() if key != "name"}


def stored_settings(kind: FeatureKind, settings: type[S]) -> S:
    """A built-in backbone's, which a kind has to have in full."""
    stored, usual = settings_of(kind), vars(settings())
    if odd := [key for key in stored | usual if type(stored.get(key)) is not type(usual.get(key, ...))]:
        raise InputError(f"The model is damaged: {odd[0]} is missing or wrong in {kind}. Get it again.")
    return settings(**stored)
