"""Stage 1: the pointer network learns the oracle plans (HS-PLAN Eq 17)."""

from torch import Tensor

from captionplan.data.batch import Batch
from captionplan.metrics.plan_order import PlanOrder
from captionplan.models.hsplan.network import HSPlan
from captionplan.stages.stage import Stage, StageSettings, Task


class PointerStage(Stage[StageSettings]):
    monitor = "val/plan_loss"
    model: HSPlan

    def __init__(self, model: HSPlan, settings: StageSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        assert model.pointer is not None
        self.order = PlanOrder()
        model.encoder.requires_grad_(False)
        model.writer.requires_grad_(False)

    def loss(self, batch: Batch) -> Tensor:
        return self.model.plan_loss(self.model.reconstruction(batch.regions), batch.regions, batch.plans)

    def validation_step(self, batch: Batch) -> None:
        self.log_mean(self.monitor, self.loss(batch), len(batch.plans.image))
        self.order.update(self.model.rank(batch.regions), batch.plans)

    def on_validation_epoch_end(self) -> None:
        self.log_dict({f"val/plan_{name}": share.item() for name, share in self.order.compute().items()})
        self.order.reset()
