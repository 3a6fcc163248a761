"""Stage 4: SCST, on plans that were made without the photo's own captions, as a new photo's are."""

import torch
from torch.nn.utils.rnn import pad_sequence

from captionplan.data.batch import Batch
from captionplan.data.vocabulary import PAD
from captionplan.methods.wordplan.network import WordPlan
from captionplan.methods.wordplan.planner import best_plans
from captionplan.methods.wordplan.writer import Memory
from captionplan.stages.scst import SCSTStage


class PlannedSCSTStage(SCSTStage):
    model: WordPlan

    def memory(self, batch: Batch) -> Memory:
        network, share, (words, image) = self.model, batch.share, batch.captions
        if not network.has_plan:
            return network.encode(batch.regions)
        references = pad_sequence(list(words.split(image.bincount().tolist())), True, PAD)
        evidence = network.evidence(batch.regions, references)
        plans = best_plans(
            evidence, network.tuning.scst_plans, network.picking.min_probability, network.tuning
        )
        chosen = torch.randint(plans.shape[1], (share.images,), generator=self.generator)
        chosen = chosen[share.first_image :][: len(plans)].to(self.device)
        images = torch.arange(len(plans), device=self.device)
        return network.remember(batch.regions, plans[images, chosen], images)
