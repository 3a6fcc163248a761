"""`gallery`: one page that draws what one or two models make of some images."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from captionplan.data.storage import written_whole
from captionplan.errors import InputError
from captionplan.metrics.scoring import image_scores
from captionplan.pipeline.caption import Described, Describer
from captionplan.pipeline.drawing import backdrop, panel
from captionplan.pipeline.outputs import check_gallery_out
from captionplan.pipeline.steering import UNSTEERED, Steering
from captionplan.pipeline.subjects import Stored, Subjects
from captionplan.progress import track
from captionplan.reports.cards import Card, gallery_page


def gallery(
    runs: Sequence[Path], subjects: Subjects, out: Path, limit: int, steering: Steering = UNSTEERED
) -> None:
    """Where there are references, the first run's `limit` worst images come worst first."""
    if len(runs) > 2:
        raise InputError(f"A gallery shows one run, or two side by side, not {len(runs)}.")
    check_gallery_out(out)
    describers, references = list(map(Describer, runs)), subjects.references
    for describer in describers:
        describer.check(steering)
    made = [describer(subjects.pictures(describer), 1, steering) for describer in describers]
    scored = len(references) > 1 and all(references)
    scores = [_scores(own, references) for own in made] if scored else []
    order = sorted(range(len(references)), key=lambda i: scores[0][i] if scores else i)[:limit]

    def card(i: int) -> Card:
        picture, panels = made[0][i].picture, []
        for run, (describer, own) in enumerate(zip(describers, made, strict=True)):
            score = scores[run][i] if scores else None
            panels.append(panel(describer.model, own[i].picture.regions, own[i].results[0], score))
        return Card(
            str(picture.id), backdrop(picture, describers[0].model.checkpoint.kind), panels, references[i]
        )

    cards = list(map(card, track(order, "Drawing", len(order))))
    title = f"Captions by {' and '.join(describer.model.name for describer in describers)}"
    page = gallery_page(cards, title, list(_notes(describers, subjects, scores, len(order))))
    with written_whole(out) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _scores(made: Sequence[Described], references: Sequence[Sequence[str]]) -> list[float]:
    return image_scores([own.results[0].caption for own in made], references)["CIDEr-D"]


def _notes(
    describers: Sequence[Describer], subjects: Subjects, scores: list[list[float]], shown: int
) -> Iterator[str]:
    total = len(subjects.references)
    if isinstance(subjects, Stored):
        dataset = subjects.dataset
        splits = sorted({dataset.images[image].split for image in subjects.images})
        named = " and ".join(f"{'made-up ' * dataset.is_made_up(split)}{split}" for split in splits)
        yield f"{total} of the {named} images of {dataset.reference['name']}, each above its references."
        for describer in describers:
            if seen := describer.model.checkpoint.has_seen(dataset, subjects.images):
                yield f"Not held out: {describer.model.name} was trained on {len(seen)} of them."
    if scores:
        means = " and ".join(f"{fmean(own):.1f}" for own in scores)
        yield f"Worst first, by the CIDEr-D of {describers[0].model.name}. Over them all it is {means}."
    if shown < total:
        yield f"Only the first {shown} of {total} are drawn."
    if any(describer.model.recipe.plans for describer in describers):
        yield (
            "Point at a word, a box or a step to see what it is linked to. A dotted word is not in the plan. "
            "The bars are a region's weights over its label words."
        )
