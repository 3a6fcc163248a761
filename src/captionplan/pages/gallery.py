"""`gallery`: one page that draws what one or two models make of some images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from captionplan.data.readers.columns import NO_FIELDS, Fields
from captionplan.inference.model import Model, Prediction
from captionplan.inference.subjects import Photos, Stored, Subjects
from captionplan.metrics.scoring import cider_of_each
from captionplan.models.request import UNSTEERED, Request
from captionplan.pages.cards import Card, backdrop, gallery_page
from captionplan.pages.systems import System, open_systems, predict_with_each
from captionplan.runtime.errors import InputError
from captionplan.runtime.privacy import run_names, shared_ids, short_names
from captionplan.runtime.progress import say, track
from captionplan.runtime.storage import check_gallery_out, write_text
from captionplan.text.tokens import as_text
from captionplan.vision.photos import read_photo


def gallery(
    runs: Sequence[Path],
    subjects: Subjects,
    out: Path,
    limit: int,
    request: Request = UNSTEERED,
    fields: Fields = NO_FIELDS,
) -> None:
    """Where there are references, the first run's `limit` worst images come worst first."""
    if len(runs) > 2:
        raise InputError(f"A gallery shows one run, or two side by side, not {len(runs)}.")
    check_gallery_out(out)
    models, subjects = open_systems(runs, subjects, fields)
    requests = _dealt(request, models)
    tried = subjects.first(limit) if isinstance(subjects, Photos) else subjects
    ids, (tried, unread) = shown_ids(tried), _readable(tried)
    made = predict_with_each(models, tried, requests)
    captioned = {own[0].picture.id for own in made}
    names = run_names(runs)
    dropped = [ids[image] for image in tried.ids if image not in captioned]
    scored = isinstance(subjects, Stored) and len(made) > 1
    scores = [_scores(own) for own in zip(*made, strict=True)] if scored else []
    order = sorted(range(len(made)), key=lambda i: scores[0][i] if scores else i)[:limit]

    def card(i: int) -> Card:
        picture, kind = made[i][0].picture, models[0].kind
        panels = [
            replace(
                model.draw(own.picture, own.results[0], asked),
                model=names[run],
                score=scores[run][i] if scores else None,
            )
            for run, (model, own, asked) in enumerate(zip(models, made[i], requests, strict=True))
        ]
        return Card(ids[picture.id], backdrop(picture, kind), panels, list(map(as_text, picture.references)))

    cards = list(map(card, track(order, "Drawing", len(order))))
    title = f"Captions by {' and '.join(names)}"
    notes = [*_steering(request, dropped), *_notes(models, names, subjects, scores, len(order))]
    if unread:
        notes.append(f"These photos cannot be read: {', '.join(ids[image] for image in unread)}.")
    write_text(out, gallery_page(cards, title, notes))


def _readable(subjects: Subjects) -> tuple[Subjects, list[str | int]]:
    """Without the photos that cannot be read, and their ids. A stored image is still drawn, as outlines."""
    kept, unread = {}, list[str | int]()
    for key, path in subjects.photos.items():
        try:
            read_photo(path)
            kept[key] = path
        except InputError as fault:
            say(f"Skipped: {fault}")
            unread.append(key if isinstance(subjects, Photos) else subjects.dataset.images[int(key)].id)
    if isinstance(subjects, Photos) and not kept:
        raise InputError("None of the photos can be read.")
    return replace(subjects, photos=kept), unread  # type: ignore[arg-type]


def shown_ids(subjects: Subjects) -> dict[str | int, str]:
    """What a page may call each image. A photo's id is the path that it was given by."""
    ids = subjects.ids
    names = short_names(map(str, ids)) if isinstance(subjects, Photos) else {}
    return {image: names.get(str(image), str(shared)) for image, shared in shared_ids(ids).items()}


def _steering(request: Request, dropped: Sequence[str]) -> Iterator[str]:
    if request.plan:
        yield f"Steered: the plan {' > '.join(map(str, request.plan))} was typed."
    if request.phrases:
        yield f"Steered: the phrases {as_text(', '.join(map(' '.join, request.phrases)))} were typed."
    if dropped:
        yield f"Left out, since a thing in the plan was not found there: {', '.join(dropped)}."


def _dealt(request: Request, models: Sequence[System]) -> list[Request]:
    """Each option goes to the models that take it. What none can take is refused."""
    taken = {option for model in models for option in model.options}
    dealt = []
    for model in models:
        dealt.append(request.without(taken - model.options))
        model.check(dealt[-1])
    return dealt


def _scores(made: Sequence[Prediction]) -> list[float]:
    captions = [own.results[0].caption for own in made]
    return cider_of_each(captions, [own.picture.references for own in made])


def _notes(
    models: Sequence[System],
    names: Sequence[str],
    subjects: Subjects,
    scores: list[list[float]],
    shown: int,
) -> Iterator[str]:
    total = len(subjects)
    if isinstance(subjects, Stored):
        dataset = subjects.dataset
        splits = sorted({dataset.images[image].split for image in subjects.images})
        named = " and ".join(splits)
        yield f"{total} of the {named} images of {dataset.reference['name']}, each above its references."
        if any(map(dataset.is_made_up, splits)):
            yield "The dataset came with no such split, so `prepare` drew one at random."
        for name, own in zip(names, models, strict=True):
            if isinstance(own, Model) and (seen := own.method.checkpoint.has_seen(dataset, subjects.images)):
                yield f"Not held out: {name} was trained on {len(seen)} of them."
    if scores:
        means = " and ".join(f"{fmean(own):.1f}" for own in scores)
        yield f"Worst first, by the first run's CIDEr-D. Over the {len(scores[0])} captioned it is {means}."
    if shown < total:
        yield f"Only {shown} of the {total} are drawn."
    if any("plan" in model.options for model in models):
        yield (
            "Point at a word, a box or a step to see what it is linked to. A dotted word is not in the plan. "
            "Any bars under a step are its region's weights over its label words."
        )
