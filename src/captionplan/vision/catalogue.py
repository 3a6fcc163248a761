"""Finding a backbone: by the name that a user gives, or by the kind of features that a model reads."""

from pathlib import Path
from typing import Any

import torch

from captionplan.runtime.errors import InputError
from captionplan.runtime.plugins import resolve, vouch
from captionplan.vision import found_regions, owlvit, siglip2
from captionplan.vision.backbone import Backbone, OwnBackbone, OwnSettings
from captionplan.vision.image import FeatureKind
from captionplan.vision.labels import ATTRIBUTES, OBJECTS, read_labels

Settings = owlvit.DetectorSettings | siglip2.WindowSettings | found_regions.RegionSettings | OwnSettings

BUILT_IN = {
    owlvit.SOURCE: owlvit.DetectorSettings,
    siglip2.SOURCE: siglip2.WindowSettings,
    found_regions.SOURCE: found_regions.RegionSettings,
}


def choose(name: str, size: int | None = None, regions: int | None = None) -> Settings:
    """The settings that `extract`'s flags stand for."""
    vouch(name)
    found = resolve("--backbone", name, BUILT_IN)
    flags: dict[str, Any] = {"size": size, "regions": regions}
    given = {flag: value for flag, value in flags.items() if value is not None}
    if found is owlvit.DetectorSettings:
        return owlvit.DetectorSettings(**given)
    if found is found_regions.RegionSettings and size is None:
        return found_regions.RegionSettings(**given)
    if given:
        raise InputError(
            f"--{next(iter(given))} is for `--backbone owlvit`. Give that, or leave it out for {name}."
        )
    return siglip2.WindowSettings() if found is siglip2.WindowSettings else OwnSettings(name)


def build(settings: Settings, labels: Path | None = None, device: torch.device | None = None) -> Backbone:
    if isinstance(settings, OwnSettings):
        if labels:
            raise InputError(f"--labels is for owlvit and siglip2. {settings.name} has its own in its kind.")
        return OwnBackbone(settings.name, device)
    objects, attributes = read_labels(labels or OBJECTS), read_labels(ATTRIBUTES)
    if isinstance(settings, siglip2.WindowSettings):
        return siglip2.Windows(settings, objects, attributes, device)
    if isinstance(settings, found_regions.RegionSettings):
        return found_regions.FoundRegions(settings, objects, attributes, device)
    return owlvit.Detector(settings, objects, attributes, device)


def for_kind(kind: FeatureKind) -> Backbone | None:
    """The backbone that makes more features of `kind`. Imported and synthetic features have none."""
    name = kind.source["name"]
    if name == owlvit.SOURCE:
        return owlvit.Detector.for_kind(kind)
    if name == siglip2.SOURCE:
        return siglip2.Windows.for_kind(kind)
    if name == found_regions.SOURCE:
        return found_regions.FoundRegions.for_kind(kind)
    if ":" not in name:
        return None
    backbone = OwnBackbone(name)
    if backbone.kind != kind:
        raise InputError(
            f"The model reads features from {kind}, but that backbone now makes {backbone.kind}. "
            "Put the class back as it was, or extract and train again."
        )
    return backbone
