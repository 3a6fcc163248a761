"""SGAE's first stage: each reference is rebuilt from its own graph, through the dictionary.

The graph comes from the reference's tree. A noun phrase's last word is an object, and its other words are
that object's attributes. A connector relates the first objects of its two sides, and one with nothing after
it, as in "a dog runs", is one more attribute.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from captionplan.data.batch import Batch
from captionplan.data.vocabulary import PAD
from captionplan.models.baselines.sgae import Autoencoder, SentenceGraphs
from captionplan.models.layers.regions import NONE
from captionplan.models.stages.captioner import log_likelihood
from captionplan.models.stages.stage import Stage, StageSettings
from captionplan.text.trees import Merge, Parse, Span

UNSAID = ("a", "an", "the", "is", "are")  # in a graph


class Graph(NamedTuple):
    objects: list[int]
    attributes: list[list[int]]
    edges: list[list[int]]
    predicates: list[list[int]]


def sentence_graph(words: Sequence[int], parse: Parse, unsaid: Collection[int]) -> Graph:
    def said(start: int, end: int) -> list[int]:
        return [word for word in words[start:end] if word not in unsaid]

    def first_object(start: int, end: int) -> int | None:
        return next((i for i, phrase in enumerate(parse.phrases) if start <= phrase.start < end), None)

    objects = [words[phrase.end - 1] for phrase in parse.phrases]
    graph = Graph(objects, [said(phrase.start, phrase.end - 1) for phrase in parse.phrases], [], [])
    for merge in parse.merges:
        left, right = first_object(*merge[:2]), first_object(*merge[2:])
        connector = said(merge.connector_start, merge.connector_end)
        if left is not None and right is not None:
            graph.edges.append([left, right])
            graph.predicates.append(connector)
        elif left is not None:
            graph.attributes[left] += connector
    return graph


class SentencesStage(Stage[StageSettings]):
    seed_offset = 7
    skips_weights = False
    reads_trees = True
    writes = False
    monitor = "val/sentence_loss"
    trains = ("sentences",)

    def loss(self, batch: Batch) -> Tensor:
        """A reference with no tree is left out. A share that has none takes a weightless one."""
        parses, owned = _parses(batch), batch.owns(batch.captions.image).tolist()
        own = [caption for caption in parses if owned[caption]]
        words = batch.captions.words[own or [0]]
        vocabulary = self.task.dataset.vocabulary.words
        unsaid = {vocabulary.index(word) for word in UNSAID if word in vocabulary}
        chosen = [parses[caption] for caption in own] or [Parse([Span(0, 1)], [])]
        graphs = [
            sentence_graph(row, parse, unsaid) for row, parse in zip(words.tolist(), chosen, strict=True)
        ]
        logits = cast(Autoencoder, self.model.sentences).rebuild(_as_tensors(graphs, self.device), words)
        total = -log_likelihood(logits, words[words != PAD]).sum()
        return batch.share.mean(total * bool(own), len(parses))

    def validate(self, batch: Batch) -> None:
        self.log_mean("sentence_loss", self.loss(batch), len(_parses(batch)))


def _parses(batch: Batch) -> dict[int, Parse]:
    assert batch.trees is not None
    parses: dict[int, Parse] = defaultdict(lambda: Parse([], []))
    for caption, start, end, _ in batch.trees.phrases.tolist():
        parses[caption].phrases.append(Span(start, end))
    for caption, *merge, _ in batch.trees.merges.tolist():
        if caption in parses:
            parses[caption].merges.append(Merge(*merge))
    return parses


def _as_tensors(graphs: Sequence[Graph], device: torch.device) -> SentenceGraphs:
    objects, attributes, edges, predicates = zip(*graphs, strict=True)
    parts = (
        _filled([[[word] for word in own] for own in objects], PAD)[..., 0],
        _filled(attributes, PAD),
        _filled(edges, NONE, depth=2),
        _filled(predicates, PAD),
    )
    return SentenceGraphs(*(torch.from_numpy(part).to(device) for part in parts))


def _filled(graphs: Sequence[list[list[int]]], fill: int, depth: int = 1) -> np.ndarray:
    depth = max([depth, *(len(row) for rows in graphs for row in rows)])
    grid = np.full((len(graphs), max(1, *map(len, graphs)), depth), fill)
    for slot, rows in zip(grid, graphs, strict=True):
        for cell, row in zip(slot, rows, strict=False):
            cell[: len(row)] = row
    return grid
