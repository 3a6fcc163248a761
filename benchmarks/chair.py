"""Scores CHAIR with our list of class names and with its authors', and says how far the two agree.

Theirs is `data/synonyms.txt` in their repository: a line for each class, with commas between its names.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from captionplan.data.readers.captions import gather
from captionplan.metrics.chair import Chair, ClassNames
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.sources import Sources

ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")


def their_names(path: Path) -> ClassNames:
    """With the rules that their code adds, by which "baby elephant" and "passenger jet" name no person."""
    lines = [line.split(",") for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    names = {label.strip(): [name for name in others if name.strip()] for label, *others in lines}
    for animal in ANIMALS:
        names[animal] += [f"baby {animal}", f"adult {animal}"]
    names["airplane"].append("passenger jet")
    names["train"].append("passenger train")
    names["toilet"].append("toilet seat")
    # Their code makes each word singular, where ours adds regular plurals to the list.
    names["person"] += ["men", "women", "gentlemen", "policemen"]
    names["knife"].append("knives")
    return ClassNames(names | {"none": ["baby animal", "adult animal", "baby cub", "adult cub"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="in COCO's format")
    for flag in ("--references", "--objects", "--their-list"):
        parser.add_argument(flag, type=Path, required=True)
    options = parser.parse_args()

    ours, theirs = Chair(), Chair(their_names(options.their_list))
    known = [ScoredImage(image.id, image.references) for image in gather([options.references])]
    by_id = {image.id: image for image in Sources(options.objects).supply([ours], known)}
    print("| captions | CHAIR-s | with their list | CHAIR-i | with their list | same verdict |")
    for path in options.results:
        results = json.loads(path.read_text(encoding="utf-8"))
        job = [entry["caption"] for entry in results], [by_id[entry["image_id"]] for entry in results]
        both = ours(*job), theirs(*job)
        figures = [f"{100 * scores[name].value:.1f}" for name in ("CHAIR-s", "CHAIR-i") for scores in both]
        agreement = np.equal(*(scores["CHAIR-s"].per_image for scores in both)).mean()
        print(f"| {path.stem} | {' | '.join(figures)} | {agreement:.1%} |")


if __name__ == "__main__":
    main()
