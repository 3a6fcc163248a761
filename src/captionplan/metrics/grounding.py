"""Grounding: whether a plan's steps have their boxes on the things that they name.

Only a step that names an annotated thing counts, and one with no box is a miss. It may match any of that
thing's boxes, or the box around them all.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from captionplan.data.readers.boxes import Box, Thing
from captionplan.metrics.chair import coco_classes
from captionplan.metrics.metric import Score, ScoredImage, Scores
from captionplan.runtime.errors import InputError
from captionplan.text.lexicon import singular
from captionplan.text.tokens import tokenize
from captionplan.vision.image import overlaps, with_union


class Grounding:
    """The shares of steps whose box has its centre on the thing, and that overlap it by half."""

    name = "Grounding"

    def __init__(self) -> None:
        self.needs = {"boxes"}

    def __call__(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
        if not any(image.plan for image in images):
            raise InputError("Grounding scores the boxes of plans, and these captions have no `plan`.")
        steps, pointing, overlapping = np.zeros((3, len(images)))
        for i, (caption, image) in enumerate(zip(captions, images, strict=True)):
            for box, things in _named(caption, image):
                steps[i] += 1
                if box is not None:
                    on, by_half = hits(_as_fractions(box, image), things)
                    pointing[i] += on
                    overlapping[i] += by_half
        if not steps.any():
            raise InputError("No step of the plans names a thing that has a box. Are these the right boxes?")
        return {
            "Pointing": Score.mean(pointing / steps.clip(min=1), weights=steps),
            "IoU-50": Score.mean(overlapping / steps.clip(min=1), weights=steps),
        }


def hits(box: Box, things: Sequence[Thing]) -> tuple[bool, bool]:
    """Whether its centre is in one of their boxes, and whether it overlaps one by half."""
    truth = np.vstack([with_union(thing.boxes) for thing in things])
    centre = np.add(box[:2], box[2:]) / 2
    is_on = ((truth[:, :2] <= centre) & (centre <= truth[:, 2:])).all(axis=1).any()
    return bool(is_on), bool(overlaps(np.array([box]), truth).max() >= 0.5)


def _named(caption: str, image: ScoredImage) -> Iterator[tuple[Box | None, list[Thing]]]:
    """A step names a class of COCO's as it does in its caption, where "dog" may be part of "hot dog"."""
    classes, things = coco_classes(), image.boxes or ()
    meant = {words[-1]: label for label, words in classes.spans(caption)}
    for label, box in image.plan or ():
        words = tokenize(label) or [""]
        own = meant.get(words[-1]) or (None if words[-1] in caption.lower() else classes.of(label))
        found = [
            thing
            for thing in things
            if (
                own == of if not thing.sentence and (of := classes.of(thing.name)) else _ends_in(words, thing)
            )
        ]
        if found:
            yield box, found


def _ends_in(words: Sequence[str], thing: Thing) -> bool:
    return singular(words[-1]) == singular(["", *tokenize(thing.name)][-1])


def _as_fractions(box: Box, image: ScoredImage) -> Box:
    if max(box) <= 1:
        return box
    if image.size is None:
        raise InputError(
            f"The plans' boxes are in pixels, and the size of {image.id} is not known. Give --photos."
        )
    return [edge / side for edge, side in zip(box, image.size * 2, strict=True)]
