"""Measures the locator against people's boxes: `python benchmarks/locating.py DATASET BOXES`.

DATASET has SigLIP 2's patches. It asks for every annotated thing that a reference names, where `evaluate
--metrics grounding` scores a model's own steps. It also clicks each thing that fills a tenth of its photo.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch

from captionplan.data.dataset import Dataset
from captionplan.data.readers.boxes import Box, Thing
from captionplan.metrics.chair import coco_classes
from captionplan.metrics.grounding import Grounding, hits
from captionplan.metrics.sources import Sources, images_of
from captionplan.models.captions import Picture
from captionplan.models.wordplan.locating import Locating
from captionplan.text.lexicon import singular
from captionplan.training.loading import load_method
from captionplan.vision.owlvit import Detector, DetectorSettings
from captionplan.vision.photos import find_photos, read_photo

LARGE = 0.1
Finder = Callable[[Picture, Sequence[str]], list[Box]]


def named(things: Sequence[Thing], references: Sequence[str]) -> dict[str, list[Thing]]:
    """By name. A phrase is named by its own sentence."""
    classes, found = {own for text in references for own in coco_classes().mentions(text)}, defaultdict(list)
    for thing in things:
        if thing.sentence or coco_classes().of(thing.name) in classes:
            found[thing.name].append(thing)
    return found


def is_right(word: str, x: float, y: float, things: Sequence[Thing]) -> bool:
    """Whether it names something that is annotated at that point."""
    there = [own.name for own in things for a, b, c, d in own.boxes if a <= x <= c and b <= y <= d]
    return singular(word) in there or coco_classes().of(word) in set(map(coco_classes().of, there)) - {None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("boxes", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--images", type=int)
    parser.add_argument(
        "--locator", type=Path, help="a run with a locator stage, in place of the shipped one"
    )
    parser.add_argument("--only", nargs="+", help="names, such as those that were held out of its training")
    parser.add_argument("--owlvit", type=Path, metavar="PHOTOS", help="score OWL-ViT too, at its full size")
    options = parser.parse_args()
    dataset, model = Dataset.load(options.dataset), load_method(Path("wordplan"), only_to_caption=True)
    chosen = dataset.split(options.split)[: options.images]
    images = Sources(boxes=options.boxes).supply([Grounding()], images_of(dataset, chosen))
    locating = (
        Locating(model, load_method(options.locator).network.locator) if options.locator else model.locating
    )
    asked = [
        {
            name: own
            for name, own in named(image.boxes, image.references).items()
            if name in (options.only or [name])
        }
        for image in images
    ]
    finders: dict[str, Finder] = {
        "the locator": lambda picture, names: locating.find(picture, names).best()[0][:, 0].tolist(),
        "a central box": lambda _, names: [(0.15, 0.15, 0.85, 0.85)] * len(names),
    }
    if options.owlvit:
        photos, labels = find_photos(options.owlvit), sorted({name for own in asked for name in own})
        detector = Detector(replace(DetectorSettings(), size=768), labels, ["plain"])

        def detected(picture: Picture, names: Sequence[str]) -> list[Box]:
            (boxes,), (scores,) = detector.scores({"": read_photo(photos[picture.regions.id])})
            return [boxes[scores[:, labels.index(name)].argmax()].tolist() for name in names]

        finders["OWL-ViT"] = detected

    results, clicks = defaultdict(list), []
    for number, image, wanted in zip(chosen, images, asked, strict=True):
        (picture,) = model.pictures(dataset, [number])
        for system, find in finders.items() if wanted else ():
            for box, things in zip(find(picture, list(wanted)), wanted.values(), strict=True):
                # Each of Entities' phrases is scored apart, against its own boxes.
                results[system] += [hits(box, [thing]) for thing in things]
        large = {
            tuple(box)
            for own in image.boxes
            for box in own.boxes
            if (box[2] - box[0]) * (box[3] - box[1]) >= LARGE
        }
        for a, b, c, d in [] if options.only else sorted(large):
            point = (a + c) / 2, (b + d) / 2
            clicks.append(
                [
                    is_right(locating.at(picture, own)[0].label, *point, image.boxes)
                    for own in (point, (a, b, c, d))
                ]
            )
    for system, own in results.items():
        pointing, by_half = map(fmean, zip(*own, strict=True))
        print(
            f"{system}: of {len(own)} things, it points at {pointing:.1%}, and overlaps {by_half:.1%} by half"
        )
    if clicks:
        by_point, by_box = map(fmean, zip(*clicks, strict=True))
        print(f"Of {len(clicks)} large things, a click names {by_point:.1%} rightly, and a box {by_box:.1%}")


if __name__ == "__main__":
    with torch.no_grad():
        main()
