"""A captioner from outside the package: a GRU that starts from the image's global feature."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import nn

from captionplan.data.vocabulary import BOS, PAD


class GruCaptioner(nn.Module):
    @dataclass
    class Config:
        width: int = 32

    def __init__(self, config, sizes):
        super().__init__()
        self.look = nn.Linear(sizes.global_feature, config.width)
        self.embed = nn.Embedding(sizes.vocabulary, config.width)
        self.gru = nn.GRU(config.width, config.width, batch_first=True)
        self.output = nn.Linear(config.width, sizes.vocabulary)

    def encode(self, regions, plans=None):
        return self.look(regions.global_feature).tanh()

    def word_logits(self, memory, captions):
        previous = F.pad(captions.words[:, :-1], (1, 0), value=BOS)
        states, _ = self.gru(self.embed(previous), memory[captions.image][None])
        return self.output(states[captions.words != PAD])

    def stepper(self, memory, max_words):
        return GruStepper(self, memory)


class GruStepper:
    def __init__(self, model, memory):
        self.model, self.state = model, memory[:, None]  # [rows, hypotheses, width]
        self.rows, self.device = len(memory), memory.device

    def step(self, words):
        _, state = self.model.gru(self.model.embed(words.reshape(-1, 1)), self.state.flatten(0, 1)[None])
        self.state = state.view(*words.shape, -1)
        return self.model.output(self.state)

    def keep(self, rows, parents):
        self.state = self.state[rows[:, None], parents]
