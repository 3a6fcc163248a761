"""A dataset's boxes, and the true plans that they give where they belong to a caption's phrases."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from captionplan.data.dataset import Boxes, CaptionedImage
from captionplan.data.oracle import Step
from captionplan.data.ragged import Ragged
from captionplan.data.readers.boxes import Thing, read_boxes
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.text.lexicon import Mention
from captionplan.text.tokens import tokenize
from captionplan.vision.features import FeatureFile
from captionplan.vision.ids import match, namings
from captionplan.vision.image import overlaps, with_union

LEAST_OVERLAP = 0.3  # of a region with a phrase's box, for it to stand for that phrase


def things_in(
    paths: Sequence[Path], features: FeatureFile, images: Sequence[CaptionedImage]
) -> list[list[Thing]]:
    """Each image's, as fractions. Where two files have one name in an image, the first counts."""
    things: list[list[Thing]] = [[] for _ in images]
    ours = [[str(image.id) for image in images], [features.ids[image.row] for image in images]]
    sizes = features.column("size")[:].tolist()
    for path in paths:
        boxed = read_boxes(path)
        rows = match(ours, namings(boxed))
        if all(row is None for row in rows):
            raise InputError(
                f"{path} has none of the captioned images. Its own are named like {boxed[0].id}."
            )
        for own, image, row in zip(things, images, rows, strict=True):
            if row is not None:
                known = {thing.name for thing in own}
                own += [
                    new for new in boxed[row].as_fractions(sizes[image.row], path) if new.name not in known
                ]
    say(f"{sum(map(bool, things))} of the {len(images)} images have boxes.")
    return things


def stored(things: Sequence[Sequence[Thing]]) -> Boxes:
    """Several captions may name one box."""
    names = sorted({thing.name for own in things for thing in own} - {""})
    number = {name: i for i, name in enumerate(names)}
    rows = [
        sorted({(number[thing.name], *box) for thing in own if thing.name for box in thing.boxes})
        for own in things
    ]
    values = np.array([box for own in rows for box in own], np.float32).reshape(-1, 5)
    return Boxes(names, Ragged.from_lengths(values, list(map(len, rows))))


def true_plans(
    regions: np.ndarray, captions: Sequence[Sequence[str]], things: Sequence[Thing]
) -> list[list[Step] | None]:
    """For each caption that is one of the annotated sentences, the free region that best fits each phrase."""
    by_sentence = defaultdict(list)
    for thing in things:
        by_sentence["".join(tokenize(thing.sentence))].append(thing)
    plans: list[list[Step] | None] = []
    for words in captions:
        if not (words and (phrases := by_sentence.get("".join(words)))):
            plans.append(None)
            continue
        taken: dict[int, Mention] = {}
        for thing in sorted(phrases, key=lambda thing: thing.first):
            fits = overlaps(regions, with_union(thing.boxes)).max(axis=1)
            fits[list(taken)] = 0
            if fits.max() >= LEAST_OVERLAP:
                start = len(tokenize(" ".join(thing.sentence.split()[: thing.first])))
                taken[int(fits.argmax())] = Mention(
                    start, min(start + len(tokenize(thing.words)), len(words)), {}
                )
        plans.append([Step(*step) for step in taken.items()])
    return plans


def agreement(true: Ragged, guessed: Ragged, captions: Sequence[int]) -> dict[str, float]:
    """How the plans that labels give compare with the true ones, over `captions`."""
    pairs = [(true[i].tolist(), guessed[i].tolist()) for i in captions if len(true[i])]
    steps = sum(len(own) for own, _ in pairs)
    return {
        "same_plan": sum(own == other for own, other in pairs) / max(len(pairs), 1),
        "same_first_step": sum(own[:1] == other[:1] for own, other in pairs) / max(len(pairs), 1),
        "steps_found": sum(len(set(own) & set(other)) for own, other in pairs) / max(steps, 1),
    }
