"""Stage 1: the pointer network learns the oracle plans (HS-PLAN Eq 17)."""

from torch import Tensor

from captionplan.data.batch import Batch
from captionplan.methods.hsplan.network import HSPlan
from captionplan.metrics.plan_order import PlanOrder
from captionplan.stages.stage import Stage, StageSettings, Task
from captionplan.stages.totals import finished


class PointerStage(Stage[StageSettings]):
    seed_offset = 0
    skips_weights = False
    writes = False
    monitor = "val/plan_loss"
    trains = ("reconstruction", "pointer")
    model: HSPlan

    def __init__(self, model: HSPlan, settings: StageSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        assert model.pointer is not None
        self.order = PlanOrder()

    def loss(self, batch: Batch) -> Tensor:
        total = self.model.plan_loss(self.model.reconstruction(batch.regions), batch.regions, batch.plans)
        return batch.share.mean(total, batch.share.captions)

    def validate(self, batch: Batch) -> None:
        self.log_mean("plan_loss", self.loss(batch), batch.share.captions)
        self.order.update(self.model.rank(batch.regions), batch.plans)

    def scores(self) -> dict[str, float]:
        return {f"plan_{name}": share.item() for name, share in finished(self.order).items()}
