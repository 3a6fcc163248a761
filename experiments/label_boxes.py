"""Have OWL-ViT box more words than a dataset does: `python experiments/label_boxes.py DATASET PHOTOS OUT.tsv`.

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

FEWEST_PHOTOS = 3  # whose captions have a noun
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
    with out.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter="\t")
        table.writerow(["image", "class", "x1", "y1", "x2", "y2", "score"])
        for batch in track(in_batches(list(captions), detector.batch_size), "Photos", len(captions), len):
            found = detector.scores({photo: read_photo(photos[photo]) for photo in batch})
            for photo, boxes, scores in zip(batch, *found, strict=True):
                for number, (name, own) in enumerate(zip(names, scores.T, strict=True)):
                    is_named, best = name in named[photo], own.max()
                    if best < (NAMED if is_named else UNNAMED):
                        continue
                    if is_named or (name in labels and scores[own.argmax()].argmax() == number):
                        for at in suppress(boxes, own, own * 0, settings):
                            if own[at] >= NEAR_THE_BEST * best:
                                table.writerow([photo, name, *(f"{x:.3f}" for x in (*boxes[at], own[at]))])


if __name__ == "__main__":
    label(*map(Path, sys.argv[1:]))
