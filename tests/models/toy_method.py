"""A method from outside the package: point at the region that a caption opens with, and then write.

A recipe names it as `model.name: tests.models.toy_method:FirstThing`.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import nn

from captionplan.data.batch import NO_REGION, Plans
from captionplan.models.baselines.transformer import Memory, Transformer
from captionplan.models.captions import PlanStep
from captionplan.models.method import Method
from captionplan.models.stages.captioner import CaptionerStage
from captionplan.models.stages.stage import Stage


class Network(Transformer):
    stages = ("opening", "captioner")

    def __init__(self, config, sizes):
        super().__init__(config, sizes)
        self.opening = nn.Linear(sizes.features, 1)
        self.mark = nn.Parameter(torch.randn(config.width))

    def opening_logits(self, regions):
        return self.opening(regions.features)[..., 0].masked_fill(~regions.mask, -torch.inf)

    def plan(self, regions):
        return Plans(
            self.opening_logits(regions).argmax(dim=1, keepdim=True), torch.arange(len(regions.mask))
        )

    def encode(self, regions, plans=None):
        """One row for each plan, with a mark on its first region."""
        plans = self.plan(regions) if plans is None else plans
        states, mask = super().encode(regions)
        is_first = torch.arange(mask.shape[1]) == plans.regions[:, :1]
        return Memory(states[plans.image] + is_first[..., None] * self.mark, mask[plans.image])

    def word_logits(self, memory, captions):
        return self.writer(captions.words, torch.arange(len(captions.words)), *memory)


class OpeningStage(Stage):
    writes = False
    monitor = "val/opening_loss"
    trains = ("opening",)

    def loss(self, batch):
        log_probs = self.model.opening_logits(batch.regions)[batch.plans.image].log_softmax(dim=1)
        total = F.nll_loss(log_probs, batch.plans.regions[:, 0], ignore_index=NO_REGION, reduction="sum")
        return batch.share.mean(total, batch.share.captions)

    def validate(self, batch):
        self.log_mean("opening_loss", self.loss(batch), batch.share.captions)


class FirstThing(Method):
    network = Network
    stages: ClassVar = {"opening": OpeningStage, "captioner": CaptionerStage}
    oracles = ("opening",)

    def plan(self, regions, request):
        return self.network.plan(regions)

    def oracle(self, dataset, images, name):
        return [PlanStep(region=int(dataset.plans[dataset.captions_of(image)[0]][0])) for image in images]

    def caption(self, pictures, request):
        if not request.oracle:
            return super().caption(pictures, request)
        plans = Plans(
            torch.tensor([[picture.given.region] for picture in pictures]), torch.arange(len(pictures))
        )
        return self.write([picture.regions for picture in pictures], request, plans)

    def measure(self, dataset, given, captions, request):
        firsts = [dataset.plans[dataset.captions_of(image)[0]][0] for image in given]
        right = sum(int(own.plan[0].region == first) for own, first in zip(captions, firsts, strict=True))
        return {"opening": {"right": right / len(captions)}}
