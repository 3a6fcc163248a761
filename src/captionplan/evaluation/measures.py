"""What `evaluate` measures of any model's captions besides their scores."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from captionplan.annotate.lexicon import singular
from captionplan.data.dataset import Dataset
from captionplan.data.tokenizer import tokenize
from captionplan.methods.base import Method
from captionplan.methods.captions import Caption
from captionplan.metrics.diversity import diversity
from captionplan.metrics.endings import BadEndings
from captionplan.metrics.scoring import cider_of_each


def measure_diversity(
    results: Sequence[Sequence[Caption]], model: Method, dataset: Dataset, images: list[int]
) -> dict[str, float]:
    training = (tokenize(text) for i in dataset.split("train") for text in dataset.images[i].references)
    learnt = chain(training, model.learnt_text(dataset))
    captions = [[result.words for result in own] for own in results]
    measures = diversity(captions, learnt, model.checkpoint.vocabulary)
    if (most := max(map(len, results))) > 1:
        references = [dataset.images[i].references for i in images]
        ranks = [[own[min(rank, len(own) - 1)].caption for own in results] for rank in range(most)]
        scores = np.array([cider_of_each(texts, references) for texts in ranks])
        measures["captions_an_image"] = sum(map(len, results)) / len(results)
        measures["oracle_best_cider"] = float(scores.max(axis=0).mean())
    return measures


def measure_held_out(
    captions: dict[int, str], words: Sequence[str], dataset: Dataset, split: str
) -> dict[str, float]:
    """How often a caption has one of `words` that a reference has, and how often where no reference does."""
    there = set(dataset.naming(words, split))
    named = wrongly = 0
    for image, caption in captions.items():
        written = {singular(word) for word in tokenize(caption) if word in words}
        seen = {singular(word) for text in dataset.images[image].references for word in tokenize(text)}
        named += bool(written & seen)
        wrongly += bool(written - seen)
    return {"images": len(there), "named": named / max(len(there), 1), "wrongly": wrongly / len(captions)}


def measure_bad_endings(captions: Sequence[str]) -> float:
    metric = BadEndings()
    metric.update([tokenize(caption) for caption in captions])
    return metric.compute().item()
