"""What the LSTM captioners share: additive attention, and writing by repeating one step."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Captions
from captionplan.data.vocabulary import BOS
from captionplan.models.captioner import BasicConfig, Sizes
from captionplan.models.layers.transformer import Dropout
from captionplan.runtime.linear import Linear, round_rows

# Additive attention (Bahdanau et al. 2015), as the LSTM captioners use it.
# Shapes: H hypotheses, N regions, D width.


class Source(NamedTuple):
    keys: Tensor  # [H, N, D / 2]
    values: Tensor  # [H, N, D]
    mask: Tensor  # [H, N]


class AdditiveAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = Linear(width, width // 2)
        self.query = Linear(width, width // 2, bias=False)
        self.score = Linear(width // 2, 1, bias=False)

    def source(self, values: Tensor, mask: Tensor) -> Source:
        keys = self.key(values)
        return Source(keys, values.to(keys.dtype), mask)

    def forward(self, query: Tensor, source: Source) -> Tensor:
        """[H, D] the regions' weighted mean."""
        scores = self.score((source.keys + self.query(query)[:, None]).tanh()).mT
        return (scores.masked_fill(~source.mask[:, None], -torch.inf).softmax(dim=-1) @ source.values)[:, 0]


# The captioner protocol for any network that writes by repeating one step.
# A subclass gives `encode` and `step`. Teacher forcing and decoding both run that step, so they agree.
# Shapes: B images, H hypotheses, S captions, T words, D width, V vocabulary.

Tensors = tuple[Tensor, ...]


class Memory(NamedTuple):
    """Every tensor has a row for each image."""

    scene: Tensors  # what each step reads
    state: Tensors  # what the first step starts from


class Recurrent(nn.Module):
    def __init__(self, config: BasicConfig, sizes: Sizes) -> None:
        super().__init__()
        self.width = config.width
        self.embedding = nn.Embedding(sizes.vocabulary, config.width)
        nn.init.normal_(self.embedding.weight, std=config.width**-0.5)  # and scaled up on use, as in `Writer`
        self.dropout = Dropout(config.dropout)
        # An LSTM's output starts near 0, and without the norm the first epochs go on growing it.
        self.output = nn.Sequential(
            nn.LayerNorm(config.width), self.dropout, Linear(config.width, sizes.vocabulary)
        )

    def step(self, word: Tensor, scene: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        """From the last word's embedding [H, D] to what predicts the next [H, D], and the new state."""
        raise NotImplementedError

    def zeros(self, images: int, count: int) -> Tensors:
        return (self.embedding.weight.new_zeros(images, self.width),) * count

    def embed(self, words: Tensor) -> Tensor:
        return self.dropout(self.embedding(words) * self.width**0.5)

    def predict(self, output: Tensor) -> Tensor:
        """From what `step` gives to logits."""
        return self.output(output)

    def word_logits(self, memory: Memory, captions: Captions) -> Tensor:
        return self.predict(self.unrolled(memory, captions))

    def unrolled(self, memory: Memory, captions: Captions) -> Tensor:
        """What `step` gives for each real word. The longest captions come first, so the ended are cut off."""
        lengths = captions.lengths()
        real = torch.arange(captions.words.shape[1]) < lengths[:, None]
        order = lengths.argsort(descending=True, stable=True)
        # A step takes a few captions that have ended too, so that its shapes are few.
        counts = [min(round_rows(live), len(real)) for live in real.sum(dim=0).tolist()]
        taken = torch.arange(len(real)) < torch.tensor(counts)[:, None]
        places = (taken.flatten().cumsum(0) - 1).view(taken.shape).T[order.argsort()][real]
        order, places, time, place = (
            index.to(captions.words.device, non_blocking=True)
            for index in (order, places, *taken.nonzero().T)
        )

        scene, state = (_rows(part, captions.image[order]) for part in memory)
        previous = self.embed(F.pad(captions.words, (1, 0), value=BOS)[order[place], time])
        outputs = []
        for word in previous.split([count for count in counts if count]):
            if len(word) < len(state[0]):
                scene, state = (tuple(tensor[: len(word)] for tensor in part) for part in (scene, state))
            output, state = self.step(word, scene, state)
            outputs.append(output)
        return torch.cat(outputs).index_select(0, places)

    def stepper(self, memory: Memory, max_words: int) -> "RecurrentStepper":
        return RecurrentStepper(self, memory)


class RecurrentStepper:
    def __init__(self, model: Recurrent, memory: Memory) -> None:
        self.model, (self.scene, self.state) = model, memory
        self.rows, self.device = len(self.state[0]), self.state[0].device
        self.shape = torch.Size([self.rows, 1])

    def step(self, words: Tensor) -> Tensor:
        output, self.state = self.model.step(self.model.embed(words.flatten()), self.scene, self.state)
        return self.model.predict(output).unflatten(0, words.shape)

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        kept = (rows[:, None] * self.shape[1] + parents).flatten()
        self.state = _rows(self.state, kept)
        if parents.shape != self.shape:  # a row's hypotheses all have the same scene
            self.scene, self.shape = _rows(self.scene, kept), parents.shape


def _rows(tensors: Tensors, rows: Tensor) -> Tensors:
    return tuple(tensor.index_select(0, rows) for tensor in tensors)
