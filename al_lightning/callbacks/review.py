"""What is measured of a trained round: its accuracy by the audit, and the labels to check again."""

import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from al_lightning.callbacks.pool_view import PoolView
from al_lightning.labels.records import Suspect
from al_lightning.robust import RobustLoss
from al_lightning.tasks.base import Target

_FEWEST_SUSPECTS, _MOST_SUSPECTS = 20, 1000


def noise_rate(module: nn.Module) -> dict[str, float]:
    """The share of wrong labels, as the module's ``RobustLoss`` estimates it, if it has one."""
    rates = [loss.estimated_noise_rate for loss in module.modules() if isinstance(loss, RobustLoss)]
    return {"noise_rate": statistics.fmean(rates)} if rates else {}


def estimate(view: PoolView) -> dict[str, float]:
    """The task's metric on the pool with its 95% interval, if any of an audit is answered."""
    job = view.job
    if job.task.classes.identities != view.task.classes.identities:
        return {}
    others = job.training_labels()
    audit = {index: label for index, label in job.labels().items() if index not in others}
    if not audit or (whole := view.whole()) is None or whole.outputs is None:
        return {}

    def by_row(labels: Mapping[int, Target]) -> dict[int, Target]:
        held = np.array(list(labels), dtype=np.int64)[whole.holds(list(labels))]
        return dict(zip(whole.rows_of(held).tolist(), map(labels.get, held.tolist()), strict=True))

    found = view.task.estimate(whole.outputs, by_row(audit), by_row(others))
    name = f"estimated_{view.task.metric}"
    return (
        {}
        if found is None
        else dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))
    )


def suspects(view: PoolView, labels: Mapping[int, Target]) -> tuple[list[Suspect], dict[str, Any]]:
    """The tenth of the labels that the model fits worst, and each class's lookalikes."""
    task, ids = view.task, view.job.ids
    embedding = view.embed(np.array(sorted(labels)), "Checking the labels")
    if embedding is None or embedding.outputs is None or not embedding.outputs.isfinite().all():
        return [], {}
    found, outputs = embedding.indices.tolist(), embedding.outputs.cpu()
    targets = [labels[index] for index in found]
    count = min(max(len(found) // 10, _FEWEST_SUSPECTS), _MOST_SUSPECTS, len(found))
    scores, rows = task.misfit(outputs, targets).topk(count)
    guesses = task.guesses(outputs[rows])
    worst = zip(rows.tolist(), scores.tolist(), guesses, strict=True)
    lookalikes = task.lookalikes(outputs, targets) if view.job.store is not None else {}
    return (
        [Suspect(ids[found[row]], score, guess.value) for row, score, guess in worst],
        {str(value): [ids[found[row]] for row in rows] for value, rows in lookalikes.items()},
    )
