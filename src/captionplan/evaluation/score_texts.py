"""`captionplan.score`: captions that are in memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from captionplan.errors import InputError, some
from captionplan.ingest.captions.row import without_markup
from captionplan.ingest.objects import class_name
from captionplan.metrics.catalogue import choose_metrics
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.scoring import Scorer
from captionplan.metrics.sources import Sources
from captionplan.progress import say

AnyPath = str | PathLike[str]


def score(
    captions: Sequence[str] | Mapping[Any, str],
    references: Sequence[Sequence[str]] | Mapping[Any, Sequence[str]] | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    objects: AnyPath | Sequence[Collection[str]] | Mapping[Any, Collection[str]] | None = None,
    photos: AnyPath | Sequence[AnyPath] | Mapping[Any, AnyPath] | None = None,
) -> dict[str, float]:
    """Scores times 100, for one caption an image. Give lists in one order, or mappings by image.

    `metrics` is as for the `score` command. One that cannot run is reported on standard error and left out.
    With mappings, `objects` and `photos` may also be a file and a folder, as for that command.
    """
    if isinstance(captions, str):
        raise InputError("Give the captions and the references as two lists, or as two mappings.")
    captions = captions if isinstance(captions, Mapping) else list(captions)
    ids = list(captions) if isinstance(captions, Mapping) else list(range(len(captions)))
    texts = list(captions.values()) if isinstance(captions, Mapping) else captions
    if not texts:
        raise InputError("There are no captions to score.")
    truths: list[list[str]] = [[] for _ in texts]
    if references is not None:
        truths = list(map(_listed, _for_each(captions, references, "references")))
        if not all(truths):
            raise InputError(
                f"Each caption needs its references. There are {len(texts)} and {sum(map(bool, truths))}."
            )
    if not all(isinstance(text, str) for own in (texts, *truths) for text in own):
        raise InputError("Each caption and reference has to be a string. For a Result, give its `.caption`.")
    images = [
        ScoredImage(image, list(map(without_markup, own))) for image, own in zip(ids, truths, strict=True)
    ]

    sources = Sources(_path(captions, objects, "objects"), _path(captions, photos, "photos"), option="`{}`")
    if objects is not None and sources.objects is None:
        classes = [
            frozenset(map(class_name, _listed(own))) for own in _for_each(captions, objects, "objects")
        ]
        images = [replace(image, objects=own) for image, own in zip(images, classes, strict=True)]
    if photos is not None and sources.photos is None:
        paths = [Path(own).expanduser() for own in _for_each(captions, photos, "photos")]
        images = [replace(image, photo=own) for image, own in zip(images, paths, strict=True)]

    chosen = choose_metrics(metrics if isinstance(metrics, str | None) else ",".join(metrics))
    scorer = Scorer(chosen, images, sources)
    found = scorer(list(map(without_markup, texts)))
    for name in found.unavailable.keys() - scorer.unavailable.keys():
        say(f"{name} is left out: {found.unavailable[name]}")
    return found.scores


def _for_each(captions: Collection[Any], given: Any, what: str) -> list[Any]:
    """What was given for each caption, in the captions' order."""
    if isinstance(given, str) or isinstance(captions, Mapping) != isinstance(given, Mapping):
        raise InputError(f"Give the captions and the {what} as two lists, or as two mappings.")
    if isinstance(given, Mapping):
        if strangers := [image for image in captions if image not in given]:
            raise InputError(f"There are no {what} for {some(list(map(repr, strangers)))}.")
        return [given[image] for image in captions]
    if len(found := list(given)) != len(captions):
        raise InputError(f"Each caption needs its {what}. There are {len(captions)} and {len(found)}.")
    return found


def _listed(own: Any) -> list[str]:
    if isinstance(own, str):
        return [own]
    return [] if own is None else list(own)


def _path(captions: Collection[Any], given: object, what: str) -> Path | None:
    if not isinstance(given, str | PathLike):
        return None
    if not isinstance(captions, Mapping):
        raise InputError(f"`{what}` is a path, so give the captions as a mapping from each image's id.")
    return Path(given).expanduser()
