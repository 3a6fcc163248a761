"""What HS-PLAN can be given from the references, and how its plans are measured against them."""

import torch

from captionplan.data.batching import EVALUATION_BATCH, Batches, in_batches
from captionplan.data.dataset import Dataset
from captionplan.errors import NotThere
from captionplan.methods.base import Method
from captionplan.methods.hsplan.network import HSPlan
from captionplan.methods.hsplan.typed_plans import find_regions, reference_plan
from captionplan.methods.steps import PlanStep


def first_plan(dataset: Dataset, image: int) -> list[PlanStep]:
    """The regions that the image's first reference mentions."""
    return [PlanStep(region=region) for region in dataset.plans[dataset.captions_of(image)[0]].tolist()]


def two_things(model: Method[HSPlan], dataset: Dataset, image: int, reverse: bool) -> list[PlanStep] | None:
    """As if a person had typed them from a reference, or None if no reference has two."""
    regions = dataset.stored(image)
    names = reference_plan(regions, dataset.images[image].references, model.lexicon)
    typed = [PlanStep(" ".join(name)) for name in (names[::-1] if reverse else names)]
    try:
        return find_regions(typed, regions, model.checkpoint.kind, model.lexicon)[1] or None
    except NotThere:  # in reverse, one thing may take the only region that the other could have
        return None


@torch.no_grad()
def plan_order(model: Method[HSPlan], dataset: Dataset, images: list[int]) -> dict[str, float]:
    """The pointer's order against the references', beside ordering by the detector's confidence."""
    from captionplan.metrics.plan_order import PlanOrder  # torchmetrics is slow to import

    orders = {name: PlanOrder().to(model.device) for name in ("pointer", "confidence")}
    batches = Batches(dataset, model.checkpoint.scaling, model.recipe.data.max_words)
    for chosen in in_batches(images, EVALUATION_BATCH):
        batch = model.on_device(batches[chosen])
        orders["pointer"].update(model.network.rank(batch.regions), batch.plans)
        orders["confidence"].update(batch.regions.ranks, batch.plans)
    return {
        f"{name}_{key}": share.item()
        for name, order in orders.items()
        for key, share in order.compute().items()
    }
