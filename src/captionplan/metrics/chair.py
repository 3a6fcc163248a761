"""CHAIR (Rohrbach et al. 2018): how often captions name one of COCO's 80 classes that is not there.

What is there is the image's annotated classes, and those that its references name.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from captionplan.metrics.metric import Score, ScoredImage, Scores
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say

CLASSES = Path(__file__).with_name("coco_classes.txt")
NO_CLASS = "none"
REMEMBERED_IMAGES = 2**17  # COCO's training split, since a reward meets each image again and again

Name = tuple[str, ...]


class ClassNames:
    """Finds the classes that a text names."""

    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        """`names` has each class's other names."""
        singular = {_words(name): label for label, others in names.items() for name in (label, *others)}
        singular.pop((NO_CLASS,), None)
        plural = {_plural(name): label for name, label in singular.items()}
        self.classes = plural | singular
        self.longest = max(map(len, self.classes))

    def of(self, name: str) -> str | None:
        """The class that has this name."""
        label = self.classes.get(_words(name))
        return None if label == NO_CLASS else label

    def mentions(self, text: str) -> list[str]:
        """A class for each time that one is named."""
        return [label for label, _ in self.spans(text)]

    def spans(self, text: str) -> Iterator[tuple[str, Name]]:
        """The same, with the words that name it."""
        words, start = _words(text), 0
        while start < len(words):
            for length in range(self.longest, 0, -1):
                if label := self.classes.get(words[start : start + length]):
                    if label != NO_CLASS:
                        yield label, words[start : start + length]
                    break
            start += length


@cache
def coco_classes() -> ClassNames:
    names = {}
    for line in CLASSES.read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            label, _, others = line.partition(":")
            names[label] = others.split(",") if others else []
    return ClassNames(names)


class Chair:
    """CHAIR-s is the share of captions that name a class wrongly, and CHAIR-i the share of such mentions."""

    name = "CHAIR"

    def __init__(self, names: ClassNames | None = None) -> None:
        self.needs = {"references", "objects"}
        self.names = names or coco_classes()
        self._present = lru_cache(REMEMBERED_IMAGES)(self._find_present)

    def prepare(self, images: Sequence[ScoredImage]) -> None:
        annotated = {name for image in images for name in image.objects or ()}
        unknown = sorted(name for name in annotated if self.names.of(name) is None)
        if unknown and len(unknown) == len(annotated):
            raise InputError(
                f"CHAIR is for COCO's 80 classes, such as dog, and the objects are {some(unknown)}. "
                "Give the classes' names, with commas between them."
            )
        if unknown:
            say(f"CHAIR leaves out {len(unknown)} classes that are not among COCO's 80: {some(unknown)}.")

    def __call__(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
        named, wrong = np.zeros((2, len(captions)))
        for i, (caption, image) in enumerate(zip(captions, images, strict=True)):
            present = self._present(image.objects or frozenset(), tuple(image.references))
            mentions = self.names.mentions(caption)
            named[i] = len(mentions)
            wrong[i] = sum(label not in present for label in mentions)
        return {
            "CHAIR-s": Score.mean(wrong.clip(max=1), lower_is_better=True),
            "CHAIR-i": Score.mean(wrong / named.clip(min=1), weights=named, lower_is_better=True),
        }

    def _find_present(self, objects: frozenset[str], references: tuple[str, ...]) -> set[str | None]:
        referred_to = [label for reference in references for label in self.names.mentions(reference)]
        return {*map(self.names.of, objects), *referred_to}


def _words(text: str) -> Name:
    return tuple(re.findall(r"[^\W_]+", text.lower()))


def _plural(name: Name) -> Name:
    *others, last = name
    if re.search(r"[^aeiou]y$", last):
        return *others, f"{last[:-1]}ies"
    return *others, f"{last}es" if last.endswith(("s", "x", "ch", "sh")) else f"{last}s"
