"""The LightningModule that the command trains."""

from typing import Any, cast

from lightning.pytorch import LightningModule
from torch import Tensor
from typing_extensions import override

from al_lightning.callbacks.lightning_internals import Limits, set_limits
from al_lightning.models.learner import Learner

_LOG_EVERY = 50  # steps, which is how often the Trainer writes to its loggers


class LearnerModule(LightningModule):
    """If it ``grows``, a round's length goes by its labels, and not by the Trainer's limit."""

    def __init__(self, learner: Learner, *, grows: bool = False) -> None:
        super().__init__()
        self.learner, self._grows = learner, grows

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return self.learner(inputs)

    def embed(self, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return self.learner.embed(batch[0])

    def on_round_start(self) -> None:
        data = cast(Any, self.trainer).datamodule
        targets = data.al_targets
        votes = data.al_link.snapshot().votes_on(targets.labels)
        self.learner.start(targets.labels, votes, len(targets.pseudo.indices) > 0)
        if self._grows:
            self.learner.steps = steps = self.learner.round_steps(
                len(targets.labels), data.batch_size
            )
            set_limits(self.trainer, Limits(max_steps=self.global_step + steps))

    @override
    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        loss = self.learner.loss(*batch)
        if (self.global_step + 1) % _LOG_EVERY == 0:  # logging costs as much as a small step
            self.log("train_loss", loss)
        return loss

    @override
    def configure_optimizers(self) -> Any:
        optimizer, schedule = self.learner.optimizer(self.trainer.estimated_stepping_batches)
        if schedule is None:
            return optimizer
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]
