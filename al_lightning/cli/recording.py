"""The callback of the command: it tests each round, and leaves the run's files."""

import base64
import io
from collections import Counter
from pathlib import Path
from typing import Any, cast

import yaml
from lightning.pytorch import LightningModule, Trainer
from typing_extensions import override

from al_lightning._files import write_whole
from al_lightning.callbacks import ActiveLearning, Round, ranks
from al_lightning.callbacks.rounds import Rounds
from al_lightning.cli.classifier import Classifier
from al_lightning.cli.task import Task
from al_lightning.data import ActiveDataModule
from al_lightning.data.display import thumbnail
from al_lightning.labels.tables import table_bytes
from al_lightning.models.saved_model import save_model
from al_lightning.report import record
from al_lightning.report.curves import draw, grouped
from al_lightning.selectors import Selector


class RecordedLearning(ActiveLearning):
    """``task`` must be set before the fit. It comes late so that bad options are refused early."""

    task: Task

    def __init__(self, selector: Selector, *, settings: dict[str, Any], **options: Any) -> None:
        super().__init__(selector, **options)
        self._settings, self._folder = settings, Path(settings["output_dir"])
        self._shown: set[int] = set()

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        for logger in trainer.loggers:  # a logger that can't start fails before any label is bought
            logger.log_hyperparams(self._settings)
        if trainer.is_global_zero:
            config = yaml.safe_dump(self._settings, sort_keys=False, allow_unicode=True)
            write_whole(self._folder / "config.yaml", config.encode())

    @override
    def _measure(self, rounds: Rounds) -> dict[str, float]:
        test = self.task.test
        embedding = test and rounds.embedder(range(len(test)), "Testing", dataset=test)
        if not test or not embedding or embedding.logits is None:
            return {}
        right = embedding.logits.argmax(dim=1).cpu() == test.tensors[1]
        return {"test_acc": float(right.double().mean())}

    @override
    def _publish(self, rounds: Rounds, trained: bool) -> None:
        super()._publish(rounds, trained)
        if not trained:
            return
        if self.task.targets is None:
            self._write_predictions(rounds)
        ranks.on_rank_zero(rounds.trainer, lambda: self._write_round(rounds))

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and self._shown:
            picture = draw(grouped(record.find([self._folder])), "png")
            if picture is not None:
                write_whole(self._folder / "learning_curve.png", picture)

    def _write_round(self, rounds: Rounds) -> None:
        data, model = rounds.data, cast(Classifier, rounds.trainer.lightning_module)
        save_model(
            self._folder / "model.pt",
            model.name,
            model.network,
            classes=self.task.classes,
            shape=self.task.inputs.shape[1:],
            backbone=self.task.backbone,
        )
        for entry in rounds.history:  # those of earlier runs too, whose labels may be corrected
            if entry.round not in self._shown:
                record.write_examples(self._folder, entry.round, *self._examples(data, entry))
                self._shown.add(entry.round)
        counts = Counter(data._labels_up_to(rounds.history[-1].round).values())
        run = record.Run(
            self._folder,
            self._settings,
            {name: counts[number] for number, name in enumerate(self.task.classes)},
            [record.Row(r.round, r.labeled, len(r.queried), r.metrics) for r in rounds.history],
        )
        record.write(run)

    def _examples(
        self, data: ActiveDataModule, entry: Round
    ) -> tuple[list[record.Example], list[record.Example]]:
        ledger, labels, classes = data._ledger(), data.labels, self.task.classes

        def examples(indices: list[int], rows: list[Any]) -> list[record.Example]:
            guesses = {row.id: classes[row.guess] for row in rows if row.guess is not None}
            found = []
            for index in [index for index in indices if index in labels][: record.MOST_SHOWN]:
                id_, shown = data._ids[index], data._bound_source.display(index)
                image = None
                if (picture := thumbnail(shown)) is not None:
                    picture.save(content := io.BytesIO(), "WEBP", lossless=picture.width < 64)
                    image = base64.b64encode(content.getvalue()).decode()
                text = shown.text and shown.text[: record.LONGEST_TEXT]
                found.append(
                    record.Example(id_, classes[labels[index]], guesses.get(id_), text, image)
                )
            return found

        suspects = ledger.results[entry.round].suspects
        return examples(entry.queried, ledger.questions), examples(entry.suspects, suspects)

    def _write_predictions(self, rounds: Rounds) -> None:
        data, labels = rounds.data, rounds.data.labels
        rest = [index for index in range(len(self.task.inputs)) if index not in labels]
        embedding, rows = rounds.embedder(rest, "Predicting"), []
        if embedding is not None and embedding.logits is not None:
            confidences, guesses = embedding.logits.float().softmax(dim=1).max(dim=1)
            for index, guess, confidence in zip(
                rest, guesses.tolist(), confidences.tolist(), strict=True
            ):
                text, file, _ = data._bound_source.display(index)
                name = self.task.classes[guess]
                rows.append((data._ids[index], name, round(confidence, 4), file or text))
        shown = "file" if self._settings["data"]["name"] == "folder" else "text"
        content = table_bytes(("id", "prediction", "confidence", shown), rows)
        ranks.on_rank_zero(
            rounds.trainer, lambda: write_whole(self._folder / "predictions.csv", content)
        )
