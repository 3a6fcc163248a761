"""Have OWL-ViT box more words: `python experiments/label_boxes.py DATASET PHOTOS OUT.tsv`.

It looks in the training photos for their captions' nouns, and for the default labels. `prepare --boxes` reads
the table. Its boxes are model-labelled.
"""

import csv
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from captionplan.data.batching import in_batches
from captionplan.data.dataset import Dataset
from captionplan.runtime.progress import track
from captionplan.text.lexicon import Lexicon, likely_nouns, singular
from captionplan.text.tokens import tokenize
from captionplan.vision.labels import OBJECTS, read_labels
from captionplan.vision.owlvit import Detector, DetectorSettings, suppress
from captionplan.vision.photos import find_photos, read_photo

FEWEST_PHOTOS, FEWEST_FOUND = 3, 5  # whose captions have a noun, and in which it gets a box
# The detector would box whatever stands out. These are left out, as is "baseball", which is mostly the sport.
NOT_THINGS = {"couple of", *"""
air back background base baseball bottom bunch center corner dark end fenced foreground game grassy group item
line little lot match middle open photo photograph picture pitch place polar public row school selfie several
show side stop stunt trick video view wild winter
""".split()}  # fmt: skip  # noqa: SIM905
NAMED, UNNAMED = 0.04, 0.2  # the least score of a thing that a caption names, and of any other
NEAR_THE_BEST = 0.6  # the share of the best box's score that another needs


def label(data: Path, folder: Path, out: Path) -> None:
    dataset, photos = Dataset.load(data), find_photos(folder)
    training = [dataset.images[i] for i in dataset.split("train")]
    captions = {dataset.features.ids[own.row]: list(map(tokenize, own.references)) for own in training}
    nouns, labels = likely_nouns([words for own in captions.values() for words in own]), read_labels(OBJECTS)
    lexicon, named = Lexicon(labels), {}
    for photo, own in captions.items():
        named[photo] = set()
        for words in own:
            spans = [(start, end) for start, end, _ in lexicon.mentions(words)]
            inside = {at for start, end in spans for at in range(start, end)}
            named[photo] |= {" ".join(map(singular, words[start:end])) for start, end in spans}
            named[photo] |= {singular(w) for at, w in enumerate(words) if w in nouns and at not in inside}
    counts = Counter(name for own in named.values() for name in own)
    names = sorted({*labels, *(name for name, count in counts.items() if count >= FEWEST_PHOTOS)})

    settings = replace(DetectorSettings(), overlap=0.3, regions=4, regions_a_label=4)
    detector = Detector(settings, names, ["plain"])
    rows = []
    for batch in track(in_batches(list(captions), detector.batch_size), "Photos", len(captions), len):
        found = detector.scores({photo: read_photo(photos[photo]) for photo in batch})
        for photo, boxes, scores in zip(batch, *found, strict=True):
            for number, (name, own) in enumerate(zip(names, scores.T, strict=True)):
                is_plain = name in labels and scores[own.argmax()].argmax() == number
                if own.max() >= (NAMED if name in named[photo] else UNNAMED if is_plain else 2):
                    kept = [
                        at
                        for at in suppress(boxes, own, own * 0, settings)
                        if own[at] >= NEAR_THE_BEST * own.max()
                    ]
                    rows += [[photo, name, *(f"{x:.3f}" for x in (*boxes[at], own[at]))] for at in kept]
    write(rows, out)


def write(rows: list[list[str]], out: Path) -> None:
    found_in = Counter(name for _, name in {(photo, name) for photo, name, *_ in rows})
    with out.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter="\t")
        table.writerow(["image", "class", "x1", "y1", "x2", "y2", "score"])
        table.writerows(row for row in rows if found_in[row[1]] >= FEWEST_FOUND and row[1] not in NOT_THINGS)


if __name__ == "__main__":
    label(*map(Path, sys.argv[1:]))
