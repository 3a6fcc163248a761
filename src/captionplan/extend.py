"""What a part of your own is written against. docs/extending.md has an example of each.

These names are public, as those in `captionplan` are. Each is imported on first use, so that a metric needs
no torch, and a network no Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "backbones.base": ["Backbone"],
    "data.batch": ["Batch", "Captions", "Regions"],
    "data.image": ["FeatureKind", "ImageFeatures"],
    "data.plans": ["NO_REGION", "Plans"],
    "data.vocabulary": ["BOS", "EOS", "PAD"],
    "decoding.own": ["Decoding"],
    "decoding.stepper": ["Stepper", "word_log_probs"],
    "methods.base": ["Method"],
    "metrics.metric": ["Metric", "Score", "ScoredImage"],
    "models.captioner": ["Network", "Sizes"],
    "models.planner": ["Planner"],
    "stages.captioner": ["CaptionerStage"],
    "stages.scst": ["SCSTStage"],
    "stages.stage": ["Stage", "StageSettings"],
}

if TYPE_CHECKING:
    from captionplan.backbones.base import Backbone as Backbone
    from captionplan.data.batch import Batch as Batch
    from captionplan.data.batch import Captions as Captions
    from captionplan.data.batch import Regions as Regions
    from captionplan.data.image import FeatureKind as FeatureKind
    from captionplan.data.image import ImageFeatures as ImageFeatures
    from captionplan.data.plans import NO_REGION as NO_REGION
    from captionplan.data.plans import Plans as Plans
    from captionplan.data.vocabulary import BOS as BOS
    from captionplan.data.vocabulary import EOS as EOS
    from captionplan.data.vocabulary import PAD as PAD
    from captionplan.decoding.own import Decoding as Decoding
    from captionplan.decoding.stepper import Stepper as Stepper
    from captionplan.decoding.stepper import word_log_probs as word_log_probs
    from captionplan.methods.base import Method as Method
    from captionplan.metrics.metric import Metric as Metric
    from captionplan.metrics.metric import Score as Score
    from captionplan.metrics.metric import ScoredImage as ScoredImage
    from captionplan.models.captioner import Network as Network
    from captionplan.models.captioner import Sizes as Sizes
    from captionplan.models.planner import Planner as Planner
    from captionplan.stages.captioner import CaptionerStage as CaptionerStage
    from captionplan.stages.scst import SCSTStage as SCSTStage
    from captionplan.stages.stage import Stage as Stage
    from captionplan.stages.stage import StageSettings as StageSettings
else:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"captionplan.{home}"), name)
        raise AttributeError(f"module 'captionplan.extend' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
