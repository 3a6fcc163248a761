"""What a part of your own is written against. docs/extending.md has an example of each.

These names are public, as those in `captionplan` are. Each is imported on first use, so that a metric needs
no torch, and a network no Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "vision.backbone": ["Backbone"],
    "data.batch": ["Batch", "Captions", "NO_REGION", "Plans", "Regions"],
    "vision.image": ["FeatureKind", "ImageFeatures"],
    "data.vocabulary": ["BOS", "EOS", "PAD"],
    "models.search.decoding": ["Decoding"],
    "models.search.stepper": ["Stepper", "word_log_probs"],
    "models.method": ["Method"],
    "metrics.metric": ["Metric", "Score", "ScoredImage"],
    "models.captioner": ["Network", "Planner", "Sizes"],
    "models.stages.captioner": ["CaptionerStage"],
    "models.stages.scst": ["SCSTStage"],
    "models.stages.stage": ["Stage", "StageSettings"],
}

if TYPE_CHECKING:
    from captionplan.data.batch import NO_REGION as NO_REGION
    from captionplan.data.batch import Batch as Batch
    from captionplan.data.batch import Captions as Captions
    from captionplan.data.batch import Plans as Plans
    from captionplan.data.batch import Regions as Regions
    from captionplan.data.vocabulary import BOS as BOS
    from captionplan.data.vocabulary import EOS as EOS
    from captionplan.data.vocabulary import PAD as PAD
    from captionplan.metrics.metric import Metric as Metric
    from captionplan.metrics.metric import Score as Score
    from captionplan.metrics.metric import ScoredImage as ScoredImage
    from captionplan.models.captioner import Network as Network
    from captionplan.models.captioner import Planner as Planner
    from captionplan.models.captioner import Sizes as Sizes
    from captionplan.models.method import Method as Method
    from captionplan.models.search.decoding import Decoding as Decoding
    from captionplan.models.search.stepper import Stepper as Stepper
    from captionplan.models.search.stepper import word_log_probs as word_log_probs
    from captionplan.models.stages.captioner import CaptionerStage as CaptionerStage
    from captionplan.models.stages.scst import SCSTStage as SCSTStage
    from captionplan.models.stages.stage import Stage as Stage
    from captionplan.models.stages.stage import StageSettings as StageSettings
    from captionplan.vision.backbone import Backbone as Backbone
    from captionplan.vision.image import FeatureKind as FeatureKind
    from captionplan.vision.image import ImageFeatures as ImageFeatures
else:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"captionplan.{home}"), name)
        raise AttributeError(f"module 'captionplan.extend' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
