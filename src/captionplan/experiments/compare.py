"""`compare`: several systems' results files, each against the first."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from captionplan.data.readers.columns import NO_FIELDS, Fields
from captionplan.experiments.score import Coverage, References
from captionplan.metrics.bootstrap import Contrast, contrasts
from captionplan.metrics.catalogue import choose_metrics
from captionplan.metrics.scoring import Scorer
from captionplan.metrics.sources import NO_SOURCES, Sources
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say

FEW_IMAGES = 30


@dataclass(frozen=True)
class System:
    results: str
    scores: dict[str, float]  # times 100
    differences: dict[str, Contrast]  # from the first system, which has none


@dataclass(frozen=True)
class Compared(Coverage):
    systems: list[System]
    unavailable: dict[str, str]
    scorer: str
    lower_is_better: list[str]


def compare(
    references: Path | None,
    results: Sequence[Path],
    metrics: str | None = None,
    sources: Sources = NO_SOURCES,
    fields: Fields = NO_FIELDS,
    split_characters: bool = False,
) -> Compared:
    """On the images that every file has a caption for."""
    if len(results) < 2:
        raise InputError("Give two results files or more. For one, use `captionplan score`.")
    truth = References.of(references, results, fields, chosen := choose_metrics(metrics))
    files = [truth.captions_in(path, fields) for path in results]
    fields.check_found()
    shared = _shared(results, files)
    coverage = truth.coverage(shared)
    plans = [truth.plans_in(path) if sources.boxes else {} for path in results]
    scorer = Scorer(chosen, [truth.images[at] for at in shared], sources, split_characters)
    measured = [
        scorer.measured([captions[at] for at in shared], [own.get(at) for at in shared])
        for captions, own in zip(files, plans, strict=True)
    ]
    unavailable = {name: reason for _, own in measured for name, reason in own.items()}
    names = [name for name in measured[0][0] if all(name in own for own, _ in measured)]
    found = [{name: own[name] for name in names} for own, _ in measured]
    cards = [scorer.card(own, unavailable) for own in found]
    systems = zip(
        map(str, results), [card.scores for card in cards], contrasts(found, len(shared)), strict=True
    )
    return Compared(
        **asdict(coverage),
        systems=[System(*system) for system in systems],
        unavailable=unavailable,
        scorer=cards[0].scorer,
        lower_is_better=cards[0].lower_is_better,
    )


def _shared(paths: Sequence[Path], files: Sequence[dict[int, str]]) -> list[int]:
    shared = sorted(set(files[0]).intersection(*files[1:]))
    if len(shared) < 2:
        raise InputError(
            f"The results files have {len(shared)} images in common, which is too few to compare."
        )
    for path, captions in zip(paths, files, strict=True):
        if extra := len(captions) - len(shared):
            say(f"{path}: left out {extra} images that another of the files has no caption for.")
    if len(shared) < FEW_IMAGES:
        say(f"Warning: on {len(shared)} images, the intervals and p-values are unreliable.")
    return shared
