"""HS-PLAN: reconstruct the regions, order them, and write from that order.

Shapes: B images, N regions, S captions, R distinct (image, plan) pairs, D width, V vocabulary.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from captionplan.data.batch import Captions, Plans, Regions
from captionplan.models.captioner import RegionConfig, Sizes, TransformerConfig
from captionplan.models.hsplan.planner import (
    UNPLACED,
    OwnPlanner,
    Pointer,
    arbitrary_places,
    places,
    with_tail,
)
from captionplan.models.layers.regions import RegionProjection
from captionplan.models.layers.transformer import Dropout, Encoder, Writer, WriterStepper, sinusoids
from captionplan.runtime import hardware
from captionplan.runtime.errors import InputError
from captionplan.runtime.linear import Linear
from captionplan.runtime.settings import bounded
from captionplan.vision.image import NO_LABEL

# Semantic reconstruction (Eq 2-5): each region attends over its own label words.
# Shapes: B images, N regions, K label words a region, D width.


class LabelAttention(nn.Module):
    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(labels, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)  # or the unscaled Eq 3 starts saturated
        self.mix = Linear(width, width)

    def forward(self, visual: Tensor, labels: Tensor) -> Tensor:
        """What Eq 5 adds to `visual` [B, N, D], given `labels` [B, N, K]."""
        weights, words = self.attend(visual, labels)
        return self.mix((weights[..., None] * words).sum(dim=2)).relu()  # Eq 4

    def attend(self, visual: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Eq 3's weights [B, N, K], and the label words [B, N, K, D]."""
        absent = labels == NO_LABEL
        words = self.embedding(labels.masked_fill(absent, 0))
        similarity = (words * visual[:, :, None]).sum(dim=-1)
        # A finite floor, and zeroing afterwards, keep a region with no labels from giving NaN.
        similarity = similarity.masked_fill(absent, torch.finfo(similarity.dtype).min)
        return similarity.softmax(dim=-1).masked_fill(absent, 0), words


class Reconstruction(RegionProjection):
    """Without `use_labels` it is the plain projection of Table 3's base row."""

    def __init__(self, config: RegionConfig, sizes: Sizes, use_labels: bool) -> None:
        super().__init__(config, sizes)
        self.labels = LabelAttention(sizes.labels, config.width) if use_labels else None

    def forward(self, regions: Regions) -> Tensor:
        """The semantic features [B, N, D]."""
        if self.labels is None:
            return super().forward(regions)
        visual = self.visual(regions)
        return self.norm(visual + self.labels(visual, regions.labels))  # Eq 5

    def label_weights(self, regions: Regions) -> Tensor | None:
        """[B, N, K] what the paper's Figure 3 shows."""
        return None if self.labels is None else self.labels.attend(self.visual(regions), regions.labels)[0]


@dataclass(frozen=True)
class HSPlanConfig(TransformerConfig):
    # The three parts that Table 3 removes.
    reconstruction: bool = True
    plan: Literal["prefix", "full", "none"] = "prefix"
    position_encoding: bool = True

    pointer_layers: int = bounded(2, 1, 48)  # in its encoder, and in its decoder
    planner: str = ""  # a user's, as `module:name`, in the pointer's place
    guessed_plans: bool = (
        False  # whether it learns the plans that labels give, though the dataset has true ones
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.planner and self.plan == "none":
            raise InputError("model.plan=none leaves model.planner nothing to do. Take one of them out.")


class Memory(NamedTuple):
    states: Tensor  # [R, N, D], in stored order: a plan reaches the encoder only as position encodings
    mask: Tensor  # [R, N]
    plan_rows: Tensor | None  # [S] the row of each given plan; None where the rows are the images
    shared: bool = True  # or else each plan has a row of its own, in order


class HSPlan(nn.Module):
    Config = HSPlanConfig
    stages = ("pointer", "captioner", "joint", "scst")

    def __init__(self, config: HSPlanConfig, sizes: Sizes) -> None:
        super().__init__()
        if not sizes.labels and (config.reconstruction or config.plan != "none"):
            raise InputError(
                "HS-PLAN needs labelled regions, and these features have no labels. Run "
                "`captionplan prepare` with the tagger, or set model.reconstruction=false model.plan=none."
            )
        self.config = config
        layer = config.layer
        self.reconstruction = Reconstruction(config, sizes, use_labels=config.reconstruction)
        self.dropout = Dropout(config.dropout)
        self.encoder = Encoder(layer, config.encoder_layers)
        self.writer = Writer(layer, config.decoder_layers, sizes.vocabulary, attention_on_attention=True)
        # Made last, so that under one seed the other parts start the same with and without it.
        stops = config.plan == "prefix"
        self.pointer: Pointer | OwnPlanner | None = None
        if config.planner:
            self.pointer = OwnPlanner(config.planner, sizes, stops)
        elif config.plan != "none":
            self.pointer = Pointer(layer, config.pointer_layers, stops)

    def plan_loss(self, semantic: Tensor, regions: Regions, oracle: Plans) -> Tensor:
        """Eq 17, summed over steps and plans."""
        assert self.pointer is not None
        return -self.pointer.log_likelihood(semantic, regions, oracle).sum()

    def plan(self, regions: Regions, may_stop: bool = True) -> Plans:
        """The plan that `encode` follows for each image when it is given none."""
        return self.plan_semantic(self.reconstruction(regions), regions, may_stop)

    def plan_semantic(self, semantic: Tensor, regions: Regions, may_stop: bool = True) -> Plans:
        if isinstance(self.pointer, OwnPlanner):
            return self.pointer(regions, may_stop)
        assert self.pointer is not None
        return self.pointer(semantic, regions.mask, may_stop)

    def likeliest_plans(self, regions: Regions, count: int) -> Tensor:
        assert isinstance(self.pointer, Pointer)
        return self.pointer.likeliest(self.reconstruction(regions), regions.mask, count)

    def rank(self, regions: Regions) -> Tensor:
        """[B, N] each region's place when the pointer has to order them all."""
        return places(self.plan(regions, may_stop=False).regions, regions.mask.shape[1])

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        return self.encode_semantic(self.reconstruction(regions), regions, plans)

    def encode_semantic(self, semantic: Tensor, regions: Regions, plans: Plans | None) -> Memory:
        """The order-sensitive encoder (Eq 11-14) over reconstructed regions [B, N, D]."""
        mask, slots = regions.mask, regions.mask.shape[1]
        if not self.config.position_encoding:
            return Memory(self.encoder(self.dropout(semantic), mask), mask, None)
        plan_rows, shared = None, True
        if self.pointer is None:
            placed = arbitrary_places(regions)
        elif plans is None:
            placed = places(self.plan_semantic(semantic, regions).regions, slots)
        else:
            plans = with_tail(plans, regions) if self.config.plan == "full" else plans
            # An image's captions often have the same plan. Finding out would mean waiting for a GPU.
            shared = not hardware.runs_ahead(mask.device)
            plans, plan_rows = (
                plans.unique() if shared else (plans, torch.arange(len(plans.image), device=mask.device))
            )
            semantic, mask = semantic.index_select(0, plans.image), mask[plans.image]
            placed = places(plans.regions, slots)
        steps = torch.arange(UNPLACED, slots, device=mask.device)
        encodings = sinusoids(steps, self.config.width) * (steps != UNPLACED)[:, None]
        states = self.encoder(self.dropout(semantic) + encodings[placed - UNPLACED], mask)
        return Memory(states, mask, plan_rows, shared)

    def word_logits(self, memory: Memory, captions: Captions) -> Tensor:
        states, mask, plan_rows, shared = memory
        if plan_rows is not None and shared:
            return self.writer(captions.words, plan_rows, states, mask)
        packing = captions.packing(len(mask))
        return self.writer.packed(
            captions.words, packing if shared else packing.with_own_rows(), states, mask
        )

    def stepper(self, memory: Memory, max_words: int) -> WriterStepper:
        rows = slice(None) if memory.plan_rows is None else memory.plan_rows
        return WriterStepper(self.writer, memory.states[rows], memory.mask[rows], max_words)
