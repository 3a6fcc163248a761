"""From captioned images to a dataset: words, vocabulary, oracle plans and merges."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from captionplan.data.boxes import stored, true_plans
from captionplan.data.dataset import CaptionedImage, Coverage, Dataset, ExtraText, Parses
from captionplan.data.oracle import Step, measure_coverage, oracle_plans
from captionplan.data.ragged import Ragged
from captionplan.data.readers.boxes import Thing
from captionplan.data.tag_labels import Wanted
from captionplan.data.vocabulary import SPECIALS, Vocabulary
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say, track
from captionplan.text.lexicon import Lexicon, Relation
from captionplan.text.tokens import by_character, is_unsplit, tokenize
from captionplan.text.trees import Tree, letters, mine, to_brackets
from captionplan.vision.features import FeatureFile


class TreeSource(Protocol):
    name: str

    def parse(self, captions: Sequence[str]) -> Iterator[Tree | None]:
        """A tree for each caption in turn, or None."""


def write_dataset(
    folder: Path,
    features: FeatureFile,
    images: list[CaptionedImage],
    min_count: int,
    synonyms: Sequence[Relation] = (),
    source: TreeSource | None = None,
    tags: Wanted | None = None,
    made_up: Sequence[str] = (),
    text: Sequence[Sequence[str]] = (),
    relations: Ragged | None = None,
    things: Sequence[Sequence[Thing]] = (),
) -> Coverage | None:
    if is_unsplit([reference for image in images for reference in image.references]):
        say("The captions have no spaces between their words, so they are learnt a character at a time.")
        images = [replace(image, references=list(map(_spaced, image.references))) for image in images]
        text = [by_character(" ".join(line)).split() for line in text]
    words = [[list(map(sys.intern, tokenize(text))) for text in image.references] for image in images]
    captions = [caption for own in words for caption in own]
    splits = [image.split for image in images for _ in image.references]
    training = [i for i, split in enumerate(splits) if split == "train"]
    vocabulary = _vocabulary([captions[i] for i in training], min_count)
    references = [reference for image in images for reference in image.references]
    text = _without(text, [words for words, split in zip(captions, splits, strict=True) if split != "train"])
    parses, trees = _parse(source, references, captions) if source else (None, [])
    if tags is not None:
        from captionplan.data.tagging import tag  # only this needs torch

        features = tag(folder, features, images, words, tags)

    lexicon = Lexicon(features.kind.objects, synonyms)
    guessed: list[list[Step]] = []
    true: list[list[Step] | None] = []
    for i, image in enumerate(track(images, "Aligning captions", len(images))):
        regions = features.labels(image.row)
        guessed += oracle_plans(regions, words[i], lexicon)
        true += true_plans(regions.boxes, words[i], things[i] if things and regions.boxes.any() else [])
    plans = [other if own is None else own for own, other in zip(true, guessed, strict=True)]
    has_true = any(true)
    ids = {word: i for i, word in enumerate(vocabulary.words)}
    coverage = measure_coverage([captions[i] for i in training], [plans[i] for i in training])
    Dataset(
        folder=folder,
        features=features,
        vocabulary=vocabulary,
        images=images,
        tokens=Ragged.of([[ids.setdefault(word, len(ids)) for word in caption] for caption in captions]),
        plans=_regions(plans),
        mention_words=_last_words(plans),
        guessed_plans=_regions(guessed) if has_true else None,
        guessed_words=_last_words(guessed) if has_true else None,
        boxes=stored(things) if any(things) else None,
        coverage=coverage if features.kind.labelled else None,
        parses=parses,
        made_up=list(made_up),
        synonyms=list(synonyms),
        text=ExtraText.write(folder, text) if text else None,
        relations=relations,
    ).save(trees)
    return coverage if features.kind.labelled else None


def _regions(plans: Sequence[Sequence[Step]]) -> Ragged:
    return Ragged.of([[step.region for step in plan] for plan in plans])


def _last_words(plans: Sequence[Sequence[Step]]) -> Ragged:
    return Ragged.of([[step.mention.end - 1 for step in plan] for plan in plans])


def _spaced(caption: str) -> str:
    return " ".join(by_character(caption).split())


def _without(text: Sequence[Sequence[str]], held_out: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """The lines that are none of the `held_out` captions, whatever their case, punctuation and spacing."""
    if not text:
        return text

    def key(words: Sequence[str]) -> str:
        return letters(unicodedata.normalize("NFKC", " ".join(words)).casefold())

    scored = set(map(key, held_out))
    kept = [line for line in text if key(line) not in scored]
    if dropped := len(text) - len(kept):
        say(f"Dropped {dropped} of the text's {len(text)} lines, which are validation or test captions.")
    return kept


def _parse(source: TreeSource, references: list[str], captions: list[list[str]]) -> tuple[Parses, list[str]]:
    mined, brackets = [], []
    for tree, words in zip(
        track(source.parse(references), "Parsing", len(references)), captions, strict=True
    ):
        mined.append(mine(tree, words))
        brackets.append(to_brackets(tree) if tree else "")
    parses = Parses.of(source.name, mined)
    if not parses.usable.any():
        raise InputError(
            f"No caption has a tree with a noun phrase from {source.name}. "
            "Check that it is for these captions, in English, with Penn Treebank tags."
        )
    return parses, brackets


def _vocabulary(captions: list[list[str]], min_count: int) -> Vocabulary:
    counts = Counter(word for words in captions for word in words if word not in SPECIALS)
    frequent = sorted((w for w, count in counts.items() if count >= min_count), key=lambda w: (-counts[w], w))
    if not frequent:
        raise InputError(f"No word appears {min_count} times in the training captions. Lower --min-count.")
    return Vocabulary([*SPECIALS, *frequent])
