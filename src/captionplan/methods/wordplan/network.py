"""The planner and the writer as one captioner. With `plan: none` it is a Transformer that is given no steps.

Shapes: B images, R plans, N regions, M steps, F feature width, D width.
"""

import torch
from torch import Tensor, nn

from captionplan.data.batch import Captions, Regions
from captionplan.data.plans import Plans
from captionplan.data.vocabulary import PAD
from captionplan.methods.wordplan.drafting import drafts
from captionplan.methods.wordplan.planner import Evidence, Planner, best_plans
from captionplan.methods.wordplan.settings import PickingSettings, WordPlanConfig
from captionplan.methods.wordplan.writer import Memory, PlanStepper, PlanWriter
from captionplan.models.captioner import Sizes
from captionplan.models.layers.dropout import Dropout
from captionplan.runtime.linear import Linear


class WordPlan(nn.Module):
    Config = WordPlanConfig
    stages = ("text", "planner", "captioner", "scst")

    mean: Tensor  # [F] of the regions. The planner reads them as stored, so they are standardised here
    spread: Tensor

    def __init__(self, config: WordPlanConfig, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.tuning, self.picking = config, config.tuning, PickingSettings()
        self.max_words = 20  # of a draft. Like `picking`, it is set from the recipe
        self.has_plan = config.plan != "none"
        self.writer = PlanWriter(config, sizes.vocabulary)
        self.planner = Planner(config.tuning, sizes.vocabulary)
        self.projection = nn.Sequential(
            Dropout(config.feature_dropout), Linear(sizes.features, config.width), nn.LayerNorm(config.width)
        )
        self.register_buffer("mean", torch.zeros(sizes.features))
        self.register_buffer("spread", torch.ones(sizes.features))

    def see(self, regions: Regions) -> Tensor:
        """[B, N, D]"""
        return self.projection((regions.features - self.mean) / self.spread)

    def remember(self, regions: Regions, plans: Tensor, image: Tensor) -> Memory:
        """A row for each of `plans` [R, M], with the regions of its `image` [R]."""
        return self.writer.remember(plans, self.see(regions)[image], regions.mask[image])

    @torch.no_grad()
    def evidence(self, regions: Regions, own: Tensor | None = None) -> Evidence:
        """For training photos, `own` [B, E, T] are their references, which are then kept out of it."""
        return self.evidence_for(self.planner(regions, leave_out=own is not None).sigmoid(), regions, own)

    def evidence_for(self, likely: Tensor, regions: Regions, own: Tensor | None = None) -> Evidence:
        """From the plan words' probabilities [B, W]."""
        library, count = self.planner.library, self.picking.retrieved
        if not library.statistics.present:
            return Evidence(library.by_word(likely), library.retrieve(likely, count, own))
        photos = self.see(regions), regions.mask
        found = drafts(self.writer, library, likely, count, self.max_words, photos)
        retrieved = library.weighted(found, likely.new_zeros(found.shape[:2]), likely, own)
        return Evidence(library.by_word(likely), retrieved)

    def no_plans(self, count: int) -> Tensor:
        return torch.full((count, 1), PAD, device=self.mean.device)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        """Unless it is given plans of words, each image gets the planner's best."""
        if plans is not None and plans.words is not None:
            return self.remember(regions, plans.words, plans.image)._replace(one_a_caption=True)
        own = self.no_plans(len(regions.mask))
        if self.has_plan:
            evidence = self.evidence(regions)
            own = best_plans(evidence, 1, self.picking.min_probability, self.tuning)[:, 0]
        return self.writer.remember(own, self.see(regions), regions.mask)

    def word_logits(self, memory: Memory, captions: Captions) -> Tensor:
        own = torch.arange(len(captions.words), device=captions.words.device)
        return self.writer(captions.words, own if memory.one_a_caption else captions.image, memory)

    def stepper(self, memory: Memory, max_words: int) -> PlanStepper:
        return PlanStepper(self.writer, memory, max_words)
