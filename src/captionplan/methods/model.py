"""A checkpoint's network, ready to caption. `runs/loading.py` makes one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from captionplan import shipped
from captionplan.annotate.lexicon import Lexicon, singular
from captionplan.data.batch import Packed, Plans, Regions
from captionplan.data.checkpoint import Checkpoint
from captionplan.data.image import ImageFeatures
from captionplan.data.vocabulary import SPECIALS
from captionplan.decoding.banning import Banning
from captionplan.decoding.stepper import Stepper
from captionplan.errors import InputError
from captionplan.methods.settings import Recipe
from captionplan.models.captioner import Captioner
from captionplan.runtime.hardware import computing_in
from captionplan.runtime.ranks import CPU

if TYPE_CHECKING:
    from captionplan.methods.base import Method


@dataclass(frozen=True)
class TrainedModel:
    path: Path
    checkpoint: Checkpoint
    method: "Method"
    network: nn.Module
    device: torch.device = CPU

    @property
    def recipe(self) -> Recipe:
        """The checkpoint's, with any changes to how it searches."""
        return self.method.recipe

    def on(self, device: torch.device) -> Self:
        return replace(self, network=self.network.to(device), device=device)

    @contextmanager
    def computing(self) -> Iterator[None]:
        with torch.no_grad(), computing_in(self.recipe.precision, self.device):
            yield

    @property
    def name(self) -> str:
        return self.path.stem if self.path.parent == shipped.FOLDER else str(self.path)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.checkpoint.kind.objects, self.checkpoint.synonyms)

    @cached_property
    def forms(self) -> dict[str, list[int]]:
        """The ids of the vocabulary's words, by their singular."""
        forms = defaultdict(list)
        for i, word in list(enumerate(self.checkpoint.vocabulary.words))[len(SPECIALS) :]:
            forms[singular(word)].append(i)
        return dict(forms)

    @cached_property
    def roots(self) -> Tensor:
        """[V] each word's id, or that of the first of its forms."""
        first = {i: ids[0] for ids in self.forms.values() for i in ids}
        return self.on_device(
            torch.tensor([first.get(i, i) for i in range(len(self.checkpoint.vocabulary.words))])
        )

    def banning(self, stepper: Stepper, bans: Sequence[Sequence[str]]) -> Stepper:
        """The stepper without `bans`. One with a word that the model does not know cannot be broken."""
        if not bans:
            return stepper
        ids = [[self.forms.get(singular(word), []) for word in ban] for ban in bans]
        known = [ban for ban in ids if all(ban)]
        if self.forms.keys() <= {singular(ban[0]) for ban in bans if len(ban) == 1}:
            raise InputError("Every word that the model knows is banned. Ban fewer.")
        return Banning(stepper, known) if known else stepper

    @property
    def writes(self) -> bool:
        return not self.method.missing(self.checkpoint.trained_stages)

    def check_writes(self) -> None:
        if missing := self.method.missing(self.checkpoint.trained_stages):
            raise InputError(f"{self.path} cannot write captions yet. Train its {' and '.join(missing)} too.")

    def regions(self, images: Sequence[ImageFeatures]) -> Regions:
        return self.on_device(Regions.of(images, self.checkpoint.kind, self.checkpoint.scaling))

    def on_device(self, tensors: Any) -> Any:
        return apply_to_collection(tensors, (Tensor, Plans, Packed), lambda part: part.to(self.device))

    def stepper(self, regions: Regions, plans: Plans | None) -> Stepper:
        network = cast(Captioner, self.network)
        return network.stepper(network.encode(regions, plans), self.recipe.data.max_words)
