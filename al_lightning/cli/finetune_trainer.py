"""The Trainer behind ``al-lightning finetune``."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler
from typing_extensions import override

from al_lightning.models.finetune import BATCH_SIZE, Finetuner, finetune_steps
from al_lightning.tasks.base import Target


class Training(NamedTuple):
    """With None, ``steps`` goes by the number of labels, and ``lr`` by the backbone."""

    steps: int | None = None
    lr: float | None = None
    batch_size: int = BATCH_SIZE
    seed: int = 0
    has_bar: bool = True


class _Module(LightningModule):
    """A batch holds positions among ``labeled``."""

    def __init__(
        self, model: Finetuner, labeled: Sequence[tuple[str, Target]], steps: int, lr: float | None
    ) -> None:
        super().__init__()
        self.model, self._labeled, self._steps, self._lr = model, labeled, steps, lr

    @override
    def training_step(self, batch: list[int]) -> Tensor:
        loss = self.model.loss(*zip(*map(self._labeled.__getitem__, batch), strict=True))
        if not loss.isfinite():
            raise ValueError("The loss isn't finite, so nothing has changed. Give a lower `--lr`.")
        self.log("loss", loss, prog_bar=True, batch_size=len(batch))
        return loss

    @override
    def configure_optimizers(self) -> Any:
        optimizer, schedule = self.model.optimizer(self._steps, self._lr)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def train(model: Finetuner, labeled: Sequence[tuple[str, Target]], training: Training) -> None:
    """On the backbone's device. All passes over the labels are one epoch, and so one bar."""
    size, device = min(training.batch_size, len(labeled)), model.backbone.device
    steps = training.steps or finetune_steps(len(labeled), training.batch_size)
    torch.manual_seed(training.seed)
    positions: Any = range(len(labeled))
    order = RandomSampler(positions, num_samples=steps * size)
    trainer = Trainer(
        accelerator=device.type,
        devices=1 if device.index is None or device.type == "cpu" else [device.index],
        max_epochs=1,
        gradient_clip_val=1.0,
        logger=False,
        callbacks=[TQDMProgressBar()] if training.has_bar else [],
        enable_progress_bar=training.has_bar,
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    batches = DataLoader(positions, size, sampler=order, collate_fn=list)
    trainer.fit(_Module(model, labeled, steps, training.lr), batches)
    model.finish()
