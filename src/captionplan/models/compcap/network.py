"""CompCap's three networks, which share no weights and are trained apart.

Shapes: L connectors, P phrases or pairs of them, T words, D width.
"""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Batch, Layout, Regions
from captionplan.data.vocabulary import EOS, PAD
from captionplan.models.captioner import Sizes
from captionplan.models.layers.phrase_classifier import PhraseClassifier, PhraseConfig, SpelledOutput, zipf
from captionplan.models.layers.transformer import Dropout, KeysValues, attend
from captionplan.runtime.linear import Linear, LSTMCell

# Cutting captions into spans and joining the pieces, as padded tensors.
# Shapes: S captions, P spans, T words.


def cut(batch: Batch, caption: Tensor, start: Tensor | int, end: Tensor | int) -> Tensor:
    """[P, T] the words from `start` up to `end` of each `caption` [P], where they stand."""
    words = batch.captions.words[caption]
    position = torch.arange(words.shape[1], device=words.device)[:, None]
    return words.masked_fill(((position < start) | (position >= end)).T | (words == EOS), PAD)


def joined(*pieces: Tensor) -> Tensor:
    """The pieces' words end to end, with all the padding moved to the right."""
    words = torch.cat(pieces, dim=1)
    return words.gather(1, (words == PAD).int().argsort(dim=1, stable=True))


def all_spans(batch: Batch) -> Tensor:
    """[P, 3] the caption, start and end of every noun phrase and every merged phrase, in order of image."""
    assert batch.trees is not None
    spans = torch.cat([batch.trees.phrases[:, :3], batch.trees.merges[:, [0, 1, 4]]])
    return spans[spans[:, 0].argsort(stable=True)]


def draw(owners: Tensor, wanted: Tensor, generator: torch.Generator) -> Tensor:
    """For each of `wanted`, a random position in the sorted `owners` that holds it."""
    first, after = (torch.searchsorted(owners, wanted, right=right) for right in (False, True))
    return first + (uniform(wanted, generator) * (after - first)).long().clamp(max=after - first - 1)


def uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(len(like), generator=generator).to(like.device)


# The phrase encoder (Figure 3): two LSTMs, the lower of which attends to the regions.
# Shapes: B images, N regions, P phrases, T words, U distinct (image, prefix) pairs at one step, D width.


class Scene(NamedTuple):
    whole: Tensor  # [B, D] v
    regions: Tensor  # [B, N, D] u
    mask: Tensor  # [B, N]


class SceneProjection(nn.Module):
    def __init__(self, sizes: Sizes, width: int, dropout: float) -> None:
        super().__init__()
        self.whole = nn.Sequential(Dropout(dropout), Linear(sizes.global_feature, width), nn.ReLU())
        self.regions = nn.Sequential(Dropout(dropout), Linear(sizes.features, width), nn.ReLU())

    def forward(self, regions: Regions) -> Scene:
        return Scene(self.whole(regions.global_feature), self.regions(regions.features), regions.mask)


class _Level(NamedTuple):
    parent: Tensor  # [U] a node of the level before
    word: Tensor  # [U]
    owner: Tensor  # [U] the image
    by_image: Layout


def _trie(words: Tensor, image: Tensor, images: int, vocabulary: int) -> tuple[list[_Level], Tensor]:
    """The levels, and [P] each phrase's last node, counting from 1. It is 0 for an empty phrase.

    This is worked out on the host, so that a GPU is waited for once and not at every word.
    """
    send = partial(Tensor.to, device=words.device, non_blocking=True)
    words, node, owner = words.cpu(), image.to("cpu", copy=True), torch.arange(images)
    levels, ends, count = [], torch.zeros_like(node), 1
    for column in words.T:
        if len(reading := (column != PAD).nonzero()[:, 0]) == 0:
            break
        edges, node[reading] = (node[reading] * vocabulary + column[reading]).unique(return_inverse=True)
        parent, word = edges // vocabulary, edges % vocabulary
        owner, ends[reading], count = owner[parent], count + node[reading], count + len(edges)
        layout = Layout.grouping(owner, images)
        levels.append(
            _Level(send(parent), send(word), send(owner), layout._replace(slots=send(layout.slots)))
        )
    return levels, send(ends)


class PhraseEncoder(nn.Module):
    def __init__(self, vocabulary: int, width: int, dropout: float, shortcut: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.dropout = Dropout(dropout)
        self.attention_lstm = LSTMCell(3 * width, width)
        self.query = Linear(width, width)
        self.language_lstm = LSTMCell(2 * width, width)
        self.nothing = nn.Parameter(torch.zeros(width))  # the missing side of a prefix or a suffix
        self.shortcut = Linear(3 * width, width) if shortcut else None
        self.norm = nn.LayerNorm(width)

    def forward(self, scene: Scene, words: Tensor, image: Tensor) -> Tensor:
        """z [P, D] for `words` [P, T], which are padded on the right, of the images `image` [P].

        An image's phrases are nested in one another and mostly begin alike, so each distinct prefix is
        read once: the states form a trie, which grows by one level a step.
        """
        source = KeysValues(scene.regions[:, None], scene.regions[:, None])
        state = scene.whole.new_zeros(len(scene.mask), 4 * len(self.nothing))  # [U, 4D] h and c of both LSTMs
        levels, ends = _trie(words, image, len(scene.mask), self.embedding.num_embeddings)
        outputs = [self.nothing[None]]
        for parent, word, owner, by_image in levels:
            low, low_cell, high, high_cell = state.index_select(0, parent).chunk(4, dim=1)
            inputs = [self.dropout(self.embedding(word)), scene.whole.index_select(0, owner), high]
            low, low_cell = self.attention_lstm(torch.cat(inputs, dim=1), (low, low_cell))
            seen = by_image.pack(attend(by_image.spread(self.query(low)), source, scene.mask))
            high, high_cell = self.language_lstm(torch.cat([seen, low], dim=1), (high, high_cell))
            state = torch.cat([low, low_cell, high, high_cell], dim=1)
            outputs.append(high)
        encodings = torch.cat(outputs).index_select(0, ends)
        if self.shortcut is not None:
            encodings = encodings + self.shortcut(self._outline(words, (words != PAD).sum(dim=1)))
        return self.dropout(self.norm(encodings))

    def _outline(self, words: Tensor, lengths: Tensor) -> Tensor:
        """[P, 3D] the first, last and mean word. They give number and head, which LSTMs learn slowly."""
        words = F.pad(words, (0, 1), value=PAD)
        last = words.gather(1, (lengths[:, None] - 1).clamp(min=0))[:, 0]
        mean = F.embedding_bag(words, self.embedding.weight, padding_idx=PAD)
        return torch.cat([self.embedding(words[:, 0]), self.embedding(last), mean], dim=1)


class Connector(nn.Module):
    """The C-module. Its last class is the negative one: the two phrases do not join."""

    def __init__(self, config: PhraseConfig, sizes: Sizes) -> None:
        super().__init__()
        assert sizes.inventory is not None
        width, self.negative = config.width, len(sizes.inventory.connectors)
        self.scene = SceneProjection(sizes, width, config.feature_dropout)
        self.left = PhraseEncoder(sizes.vocabulary, width, config.dropout, config.shortcuts)
        self.right = PhraseEncoder(sizes.vocabulary, width, config.dropout, config.shortcuts)
        # Eq 1 as printed is linear, and so could not relate the left phrase to the right.
        self.head = nn.Sequential(Linear(2 * width, width), nn.GELU(), Linear(width, width), nn.GELU())
        classes, prior = [*sizes.inventory.connectors, ()], F.pad(zipf(self.negative), (0, 1), value=1)
        self.output = SpelledOutput(width, classes, sizes.vocabulary, prior.log(), config.shortcuts)

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Eq 1's logits [P, L + 1], from the two encoders' outputs [P, D]."""
        return self.output(self.head(torch.cat([left, right], dim=1)))


class Completeness(nn.Module):
    """The E-module."""

    def __init__(self, config: PhraseConfig, sizes: Sizes) -> None:
        super().__init__()
        self.scene = SceneProjection(sizes, config.width, config.feature_dropout)
        self.encoder = PhraseEncoder(sizes.vocabulary, config.width, config.dropout, config.shortcuts)
        self.output = Linear(config.width, 1)

    def forward(self, scene: Scene, words: Tensor, image: Tensor) -> Tensor:
        """Eq 3's logits [P] for `words` [P, T]."""
        return self.output(self.encoder(scene, words, image))[:, 0]


class CompCap(nn.Module):
    """Each part has the name of the stage that trains it."""

    Config = PhraseConfig
    stages = ("phrases", "connector", "completeness")

    def __init__(self, config: PhraseConfig, sizes: Sizes) -> None:
        super().__init__()
        self.phrases = PhraseClassifier(config, sizes)
        self.connector = Connector(config, sizes)
        self.completeness = Completeness(config, sizes)
