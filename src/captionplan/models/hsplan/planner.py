"""What puts regions in order: the pointer network (Eq 6-10), fixed rules, or a user's planner."""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import NO_REGION, Packing, Plans, Regions
from captionplan.data.vocabulary import EOS, SPECIALS
from captionplan.models.captioner import Sizes
from captionplan.models.layers.transformer import Decoder, Encoder, LayerSizes
from captionplan.models.search.beam import BeamSettings, best_captions
from captionplan.models.search.stepper import may_look
from captionplan.runtime import hardware
from captionplan.runtime.errors import InputError
from captionplan.runtime.linear import Linear
from captionplan.runtime.plugins import resolve

# Plans as tensors: from a list of regions to a place for each region, and back.
# Shapes: S plans, M steps, B images, N regions.

UNPLACED = -1


def places(steps: Tensor, slots: int) -> Tensor:
    """[S, slots] the step at which `steps` [S, M] names each region, or UNPLACED."""
    table = steps.new_full((len(steps), slots + 1), UNPLACED)  # the spare column takes the padding
    order = torch.arange(steps.shape[1], device=steps.device).expand_as(steps)
    return table.scatter(1, steps.masked_fill(steps == NO_REGION, slots), order)[:, :slots]


def with_tail(plans: Plans, regions: Regions) -> Plans:
    """The paper's `full` form [S, N]: the unmentioned regions follow the mentioned, by confidence."""
    slots = regions.mask.shape[1]
    placed = places(plans.regions, slots)
    order = torch.where(placed == UNPLACED, slots + regions.ranks[plans.image], placed).argsort(dim=1)
    return plans.continued(order.masked_fill(~regions.mask[plans.image].gather(1, order), NO_REGION))


def with_stop(plans: Plans, stop: int) -> Plans:
    """The `prefix` form [S, M + 1] as the pointer writes it: the mentioned regions, and then `stop`."""
    lengths = (plans.regions != NO_REGION).sum(dim=1, keepdim=True)
    return plans.continued(F.pad(plans.regions, (0, 1), value=NO_REGION).scatter(1, lengths, stop))


def arbitrary_places(regions: Regions) -> Tensor:
    """[B, N] an order that means nothing, but is the same whenever an image is seen.

    Table 3's "position encoding without a plan" needs one: the stored order is often confidence order,
    which is a plan of sorts. This sorts regions by a hash of their features' bits.
    """
    bits = regions.features[..., :16].half().view(torch.int16).long()
    hashed = (bits * (2_654_435_761 + 2 * torch.arange(bits.shape[-1], device=bits.device))).sum(
        -1
    ) % 1_000_003
    slots = regions.mask.shape[1]
    keys = hashed.masked_fill(~regions.mask, 1_000_003) * (slots + 1) + regions.ranks
    return keys.argsort(dim=1).argsort(dim=1)


STAND_IN_PLANS = {"confidence": lambda regions: regions.ranks, "shuffled": arbitrary_places}


def stand_in(how: str, plans: Plans, regions: Regions) -> Plans:
    """Plans as long as the pointer's `plans`, one an image, that take the regions in another order."""
    order = STAND_IN_PLANS[how](regions).argsort(dim=1)[:, : plans.regions.shape[1]]
    return Plans(order.masked_fill(plans.regions == NO_REGION, NO_REGION), plans.image)


# The pointer network (Eq 6-10), which puts regions in order.
# Shapes: B images, N regions, S plans, M steps, D width. Choices are numbered 0 to N, where N is the stop
# symbol of `prefix` plans.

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


# A user's planner in the pointer's place. It scores regions, and the plan is those above 0, best first.
# Shapes: B images, N regions, S plans, M steps.


def find_planner(name: str) -> Any:
    if ":" not in name:
        raise InputError(f"model.planner is {name!r}. Give `your.module:name`, as in docs/extending.md.")
    found = resolve("model.planner", name, {})
    if not callable(found) or (isinstance(found, type) and not learns(found)):
        raise InputError(f"{name} is not a planner. Give a function of `regions`, or an nn.Module's class.")
    return found


def learns(planner: Any) -> bool:
    return isinstance(planner, type) and issubclass(planner, nn.Module)


class OwnPlanner(nn.Module):
    def __init__(self, name: str, sizes: Sizes, stops: bool) -> None:
        super().__init__()
        self.name, self.stops, found = name, stops, find_planner(name)
        self.learns = learns(found)
        if self.learns and list(inspect.signature(found.__init__).parameters)[1:2] in ([], ["args"]):
            raise InputError(f"{name} needs an __init__(self, sizes). See docs/extending.md.")
        self.planner = found(sizes) if self.learns else found
        if self.learns and not list(self.parameters()):
            raise InputError(f"{name} has no weights to learn. Write it as a plain function of `regions`.")

    def scores(self, regions: Regions) -> Tensor:
        scores = self.planner(regions)
        if not (isinstance(scores, Tensor) and scores.shape == regions.mask.shape):
            raise InputError(f"{self.name} has to give a tensor [images, regions], with a score for each.")
        if not scores.is_floating_point() or scores[regions.mask].isnan().any():
            raise InputError(f"{self.name} has to give floating-point scores, and no NaN or list of regions.")
        return scores.float().masked_fill(~regions.mask, -torch.inf)

    @torch.no_grad()
    def forward(self, regions: Regions, may_stop: bool = True) -> Plans:
        scores, order = self.scores(regions).sort(dim=1, descending=True, stable=True)
        ended = ~(scores > 0) if self.stops and may_stop else ~regions.mask.gather(1, order)
        return Plans(order.masked_fill(ended, NO_REGION), torch.arange(len(order), device=order.device))

    def log_likelihood(self, semantic: Tensor, regions: Regions, mentions: Plans) -> Tensor:
        """[S] under Plackett and Luce: each step is a softmax over what is left, where stopping scores 0."""
        if not self.learns:
            return semantic.new_zeros(len(mentions.image))
        if inspect.ismethod(getattr(self.planner, "loss", None)):
            if (losses := self.planner.loss(regions, mentions)).shape != mentions.image.shape:
                raise InputError(
                    f"{self.name}.loss has to give one number for each plan, and not their mean."
                )
            return -losses
        stop = regions.mask.shape[1]
        targets = (with_stop(mentions, stop) if self.stops else with_tail(mentions, regions)).regions
        scores = F.pad(self.scores(regions), (0, 1), value=0 if self.stops else -torch.inf)[mentions.image]
        placed, steps = (
            places(targets, stop + 1)[:, None],
            torch.arange(targets.shape[1], device=scores.device),
        )
        taken = (placed != UNPLACED) & (placed < steps[:, None])  # [S, M, N + 1]
        logits = torch.where(taken, -torch.inf, scores[:, None]).masked_fill(
            targets[..., None] == NO_REGION, 0
        )
        return -F.cross_entropy(logits.mT, targets, ignore_index=NO_REGION, reduction="none").sum(dim=1)
