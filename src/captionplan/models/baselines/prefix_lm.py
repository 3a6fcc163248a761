"""A frozen pretrained language model that reads the image as a prefix, as in ClipCap (Mokady et al. 2021).

It uses the dataset's words, each as the mean of its pieces' embeddings, so every search serves it.
Shapes: B images, P prefix length, S captions, T words, R rows, C hypotheses a row, D its width, V vocabulary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Captions, Plans, Regions
from captionplan.data.vocabulary import BOS, EOS, PAD, UNK
from captionplan.models.captioner import BasicConfig, Sizes
from captionplan.runtime.settings import bounded
from captionplan.vision import pretrained

SPELT = {PAD: " ", BOS: " Caption:", EOS: ".", UNK: " something"}


@dataclass(frozen=True)
class PrefixConfig(BasicConfig):
    language_model: str = "HuggingFaceTB/SmolLM2-135M"  # or a folder
    prefix: int = bounded(4, 1, 64)  # vectors


class PrefixLM(nn.Module):
    Config = PrefixConfig

    embeddings: Tensor  # [V, D]

    def __init__(self, config: PrefixConfig, sizes: Sizes) -> None:
        super().__init__()
        frozen = pretrained.load("AutoModel", config.language_model, dtype=torch.float32)
        self._frozen = [frozen.eval().requires_grad_(False)]  # in a list, so that no checkpoint stores it
        tokenizer, table = pretrained.tokenizer(config.language_model), frozen.get_input_embeddings().weight
        texts = [SPELT.get(i, f" {word}") for i, word in enumerate(sizes.words)]
        pieces = tokenizer(texts, add_special_tokens=False).input_ids
        words = torch.stack([table[own or [0]].mean(dim=0) for own in pieces])
        self.register_buffer("embeddings", words, persistent=False)
        width, self.spread = table.shape[1], float(table.std())
        self.mapping = nn.Sequential(
            nn.Dropout(config.feature_dropout),
            nn.Linear(sizes.global_feature, config.width),
            nn.GELU(),
            nn.Linear(config.width, config.prefix * width),
            nn.Unflatten(1, (config.prefix, width)),
        )
        self.adapter, self.bias = nn.Linear(width, width), nn.Parameter(torch.zeros(len(words)))
        nn.init.zeros_(self.adapter.weight)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._frozen[0]._apply(fn)
        return super()._apply(fn, recurse)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Tensor:
        """[B, P, D]"""
        return self.spread * self.mapping(regions.global_feature)

    def read(self, inputs: Tensor, cache: Any = None, remember: bool = False) -> tuple[Tensor, Any]:
        # The cache goes by its place, since its keyword depends on transformers' version.
        output = self._frozen[0](None, None, None, cache, inputs_embeds=inputs, use_cache=remember)
        return output.last_hidden_state, output.past_key_values

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states + self.adapter(states) / states.shape[-1] ** 0.5, self.embeddings, self.bias)

    def word_logits(self, memory: Tensor, captions: Captions) -> Tensor:
        words = self.embeddings[F.pad(captions.words[:, :-1], (1, 0), value=BOS)]
        states, _ = self.read(torch.cat([memory[captions.image].to(words), words], dim=1))
        return self.logits(states[:, memory.shape[1] :][captions.words != PAD])

    def stepper(self, memory: Tensor, max_words: int) -> "PrefixStepper":
        return PrefixStepper(self, memory)


class PrefixStepper:
    @torch.no_grad()
    def __init__(self, network: PrefixLM, prefix: Tensor) -> None:
        self.network, self.rows, self.device = network, len(prefix), prefix.device
        self.cache, self.hypotheses = network.read(prefix.float(), remember=True)[1], 1

    @torch.no_grad()
    def step(self, words: Tensor) -> Tensor:
        if words.shape[1] != self.hypotheses:
            self.keep(torch.arange(len(words), device=self.device), torch.zeros_like(words))
        states, self.cache = self.network.read(
            self.network.embeddings[words.reshape(-1, 1)], self.cache, True
        )
        return self.network.logits(states).view(*words.shape, -1)

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        self.cache.reorder_cache((rows[:, None] * self.hypotheses + parents).flatten())
        self.hypotheses = parents.shape[1]
