"""The pointer network (Eq 6-10), which puts regions in order.

Shapes: B images, N regions, S plans, M steps, D width. Choices are numbered 0 to N, where N is the stop
symbol of `prefix` plans.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Plans, Regions
from captionplan.data.packing import Packing
from captionplan.data.plans import NO_REGION
from captionplan.data.vocabulary import EOS, SPECIALS
from captionplan.decoding.beam import BeamSettings, best_captions
from captionplan.decoding.stepper import may_look
from captionplan.methods.hsplan.plans import UNPLACED, places, with_stop, with_tail
from captionplan.models.layers.decoder import Decoder
from captionplan.models.layers.encoder import Encoder, LayerSizes
from captionplan.runtime import hardware
from captionplan.runtime.linear import Linear

STEPS_SEARCHED = 4  # for other plans than the greedy one. Few captions name more things


class Pointer(nn.Module):
    def __init__(self, sizes: LayerSizes, depth: int, stops: bool) -> None:
        super().__init__()
        self.stops = stops
        self.encoder = Encoder(sizes, depth)
        self.decoder = Decoder(sizes, depth)
        self.edge = nn.Parameter(torch.randn(sizes.width))  # read first, and pointed at to stop
        self.bilinear = Linear(sizes.width, sizes.width, bias=False)  # W_p

    def log_likelihood(self, semantic: Tensor, regions: Regions, mentions: Plans) -> Tensor:
        """[S] each plan's log-probability, summed over its steps (Eq 17)."""
        stop = regions.mask.shape[1]
        whole = with_stop(mentions, stop) if self.stops else with_tail(mentions, regions)
        targets, image = whole.regions, whole.image
        (encoded, choices), mask = self._encode(semantic, regions.mask), regions.mask
        if hardware.runs_ahead(mask.device):
            encoded, choices, mask = (part.index_select(0, image) for part in (encoded, choices, mask))
            packing, image = (
                Packing.padded(len(targets), targets.shape[1], mask.device),
                torch.arange(len(mask), device=mask.device),
            )
        else:
            packing = Packing.of(targets != NO_REGION, image, len(encoded))
        plan, step = packing.sequence, packing.position

        previous, wanted = F.pad(targets, (1, 0), value=stop)[plan, step].clamp(min=0), targets[plan, step]
        inputs = choices.flatten(0, 1).index_select(0, image[plan] * (stop + 1) + previous)
        hidden = self.decoder(inputs, packing, encoded, mask)
        logits = packing.by_memory.pack(self._point(packing.by_memory.spread(hidden), choices))

        placed = places(targets, stop + 1)[plan]
        taken = (placed != UNPLACED) & (placed < step[:, None])
        allowed = F.pad(mask, (0, 1), value=self.stops)[image[plan]] & ~taken
        logits = logits.masked_fill(~allowed & (wanted != NO_REGION)[:, None], -torch.inf)
        losses = F.cross_entropy(logits, wanted, ignore_index=NO_REGION, reduction="none")
        return -losses.new_zeros(len(targets)).index_add(0, plan, losses)

    @torch.no_grad()
    def forward(self, semantic: Tensor, mask: Tensor, may_stop: bool = True) -> Plans:
        """The greedy plan for each image. Without `may_stop` it goes on to order every region."""
        images, stop = torch.arange(len(mask), device=mask.device), mask.shape[1]
        encoded, choices = self._encode(semantic, mask)
        cache = self.decoder.start(encoded, mask, steps=stop)
        allowed = F.pad(mask, (0, 1), value=self.stops and may_stop)
        choice = torch.full_like(images, stop)
        ended = torch.zeros_like(images, dtype=torch.bool)
        steps = []
        for step in range(1, stop + 1):
            hidden = self.decoder.step(choices[images, choice][:, None], cache)
            choice = self._point(hidden, choices)[:, 0].masked_fill(~allowed, -torch.inf).argmax(dim=1)
            ended |= (choice == stop) | ~allowed.any(dim=1)
            steps.append(choice.masked_fill(ended, NO_REGION))
            allowed.scatter_(1, choice[:, None], False)
            if self.stops and may_stop and may_look(step, mask.device) and ended.all():
                break
        return Plans(torch.stack(steps, dim=1), images)

    @torch.no_grad()
    def likeliest(self, semantic: Tensor, mask: Tensor, count: int) -> Tensor:
        """[B, count, M] each image's best plans by beam search, and empty ones where it has fewer."""
        settings = BeamSettings(count, length_penalty=1)
        steps = min(STEPS_SEARCHED, mask.shape[1] if self.stops else int(mask.sum(dim=1).min()))
        found = best_captions(_PointerStepper(self, semantic, mask, steps), settings, steps, count)
        return (found - len(SPECIALS)).clamp(min=NO_REGION)

    def _encode(self, semantic: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The encoded regions [B, N, D] (Eq 6), and the same with the edge symbol [B, N + 1, D]."""
        encoded = self.encoder(semantic, mask)
        return encoded, torch.cat([encoded, self.edge.expand(len(encoded), 1, -1)], dim=1)

    def _point(self, hidden: Tensor, choices: Tensor) -> Tensor:
        """Eq 10's logits [B, L, N + 1]. The scale is a constant folded out of W_p."""
        return (self.bilinear(hidden) @ choices.mT).float() * hidden.shape[-1] ** -0.5


class _PointerStepper:
    """The pointer as a decoder whose words are the regions, and whose end token is the stop symbol."""

    def __init__(self, pointer: Pointer, semantic: Tensor, mask: Tensor, steps: int) -> None:
        encoded, self.choices = pointer._encode(semantic, mask)
        self.pointer, self.cache = pointer, pointer.decoder.start(encoded, mask, steps)
        self.allowed = F.pad(mask, (0, 1), value=pointer.stops)[:, None]  # [B, hypotheses, N + 1]
        self.rows, self.device = len(mask), mask.device

    def step(self, words: Tensor) -> Tensor:
        stop, rows = self.choices.shape[1] - 1, torch.arange(len(words), device=self.device)
        chosen = torch.where(words < len(SPECIALS), stop, words - len(SPECIALS))
        self.allowed = self.allowed.scatter(
            2, chosen[..., None], (chosen == stop)[..., None] & self.pointer.stops
        )
        hidden = self.pointer.decoder.step(self.choices[rows[:, None], chosen], self.cache)
        pointed = self.pointer._point(hidden, self.choices).masked_fill(~self.allowed, -torch.inf)
        logits = F.pad(pointed[..., :stop], (len(SPECIALS), 0))
        logits[..., EOS] = pointed[..., stop]
        return logits

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        self.cache.keep(rows, parents)
        self.choices, self.allowed = self.choices[rows], self.allowed[rows[:, None], parents]
