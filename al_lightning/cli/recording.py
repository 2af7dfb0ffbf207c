"""The command's own callback: it tests each round, and leaves the run's files."""

from pathlib import Path
from typing import Any, cast

import torch
import yaml
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from typing_extensions import override

from al_lightning import ActiveDataModule, Round
from al_lightning._files import write_whole
from al_lightning.callbacks.distributed import on_rank_zero
from al_lightning.cli.classifier import Classifier
from al_lightning.cli.task import Task
from al_lightning.features.embedding import evaluating
from al_lightning.labels.files.tables import table_bytes
from al_lightning.models.saved_model import save_model
from al_lightning.report import record
from al_lightning.report.curves import draw, grouped

_BATCH_SIZE = 256


class RunRecorder(Callback):
    def __init__(self, settings: dict[str, Any], task: Task, data: ActiveDataModule) -> None:
        self._settings, self._folder = settings, Path(settings["output_dir"])
        self._task, self._data = task, data
        self._written: set[int] = set()

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for logger in trainer.loggers:  # a logger that can't start fails before any label is bought
            logger.log_hyperparams(self._settings)

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            config = yaml.safe_dump(self._settings, sort_keys=False, allow_unicode=True)
            write_whole(self._folder / "config.yaml", config.encode())

    def round_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, float]:
        if self._task.test is None:
            return {}
        inputs, targets = self._task.test.tensors
        right = _logits(trainer, inputs).argmax(dim=1) == targets
        return {"test_acc": float(right.double().mean())}

    def on_round_end(self, trainer: Trainer, pl_module: LightningModule, last: Round) -> None:
        on_rank_zero(trainer, lambda: self._write_round(trainer, last))

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and self._written:
            picture = draw(grouped(record.find([self._folder])), "png")
            if picture is not None:
                write_whole(self._folder / "learning_curve.png", picture)

    def _write_round(self, trainer: Trainer, last: Round) -> None:
        task, model = self._task, cast(Classifier, trainer.lightning_module)
        job = self._data.al_link.job()
        save_model(
            self._folder / "model.pt",
            model.name,
            model.network,
            classes=task.classes,
            shape=task.inputs.shape[1:],
            backbone=task.backbone,
        )
        run = record.run_of(job, self._folder, self._settings, last.round)
        for row in run.rounds:  # those of earlier runs too, whose labels may be corrected
            if row.round not in self._written:
                record.write_examples(self._folder, row.round, *record.examples_of(job, row.round))
                self._written.add(row.round)
        record.write(run)
        if task.targets is None:
            self._write_predictions(trainer)

    def _write_predictions(self, trainer: Trainer) -> None:
        job, labels, rows = self._data.al_link.job(), self._data.labels, []
        confidences, guesses = _logits(trainer, self._task.inputs).softmax(dim=1).max(dim=1)
        for index, (guess, confidence) in enumerate(
            zip(guesses.tolist(), confidences.tolist(), strict=True)
        ):
            if index not in labels:
                text, file, _ = job.shown(job.ids[index])
                name = self._task.classes[guess]
                rows.append((job.ids[index], name, round(confidence, 4), file or text))
        shown = "file" if self._settings["data"]["name"] == "folder" else "text"
        content = table_bytes(("id", "prediction", "confidence", shown), rows)
        write_whole(self._folder / "predictions.csv", content)


def _logits(trainer: Trainer, inputs: Tensor) -> Tensor:
    model, precision = trainer.lightning_module, trainer.precision_plugin
    with evaluating(trainer), precision.forward_context():
        batches = (precision.convert_input(x).to(model.device) for x in inputs.split(_BATCH_SIZE))
        return torch.cat([model(batch).float().cpu() for batch in batches])
