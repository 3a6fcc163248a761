"""Times the scorer against pycocoevalcap's tokenizer, BLEU, ROUGE-L and CIDEr, turn about in one run.

With no files it draws 5,000 synthetic scenes. pycocoevalcap's tokenizer needs Java.
"""

import argparse
import json
import shutil
import statistics
import time
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from captionplan.data.readers.captions import gather
from captionplan.data.synthetic import scenes
from captionplan.metrics import overlap
from captionplan.metrics.catalogue import DEFAULT_METRICS
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.scoring import Scorer
from captionplan.text import tokens


def ours(captions: list[str], references: list[list[str]]) -> dict[str, float]:
    tokens._words.cache_clear()
    overlap._tokenized.cache_clear()
    return Scorer(DEFAULT_METRICS, [ScoredImage(i, own) for i, own in enumerate(references)])(captions).scores


def theirs(captions: list[str], references: list[list[str]]) -> dict[str, float]:
    truths, written = (
        PTBTokenizer().tokenize({i: [{"caption": text} for text in own] for i, own in enumerate(texts)})
        for texts in (references, [[caption] for caption in captions])
    )
    scores = {f"BLEU-{n}": x for n, x in enumerate(Bleu().compute_score(truths, written, verbose=0)[0], 1)}
    scores["ROUGE-L"] = Rouge().compute_score(truths, written)[0]
    scores["CIDEr-D"] = Cider().compute_score(truths, written)[0]
    return {name: 100 * value for name, value in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--references", type=Path)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not shutil.which("java"):
        print("pycocoevalcap's tokenizer needs `java` on PATH, so scoring is not timed.")
        return
    if options.references and options.results:
        known = {image.id: image.references for image in gather([options.references])}
        results = json.loads(options.results.read_text())
        job = [entry["caption"] for entry in results], [known[entry["image_id"]] for entry in results]
    else:
        drawn = [scene.captions for scene in scenes(5000, seed=0)]
        job = [own[0] for own in drawn[1:] + drawn[:1]], drawn

    seconds: dict[str, list[float]] = {"ours": [], "theirs": []}
    scores = {}
    for _ in range(options.rounds):
        for scorer in (ours, theirs):
            started = time.perf_counter()
            scores[scorer] = scorer(*job)
            seconds[scorer.__name__].append(time.perf_counter() - started)
    fast, slow = map(statistics.median, seconds.values())
    gap = max(abs(value - scores[theirs][name]) for name, value in scores[ours].items())
    print(
        f"{len(job[0])} images: {fast:.2f} s against pycocoevalcap's {slow:.2f} s, {slow / fast:.1f} times "
        f"as fast. The scores differ by at most {gap:.1g} points."
    )


if __name__ == "__main__":
    main()
