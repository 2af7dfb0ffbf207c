"""What is measured of a trained round: its accuracy by the audit, and the labels to check again."""

import statistics
from collections.abc import Mapping
from functools import partial

import numpy as np
from torch import nn

from al_lightning.callbacks.pool_view import PoolView
from al_lightning.labels.records import Suspect, Verdict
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
    if view.is_outdated:
        return {}
    others, audit = job.training_labels(), job.audit_labels()
    whole, size = view.representative() if audit else (None, None)
    if whole is None or whole.outputs is None:
        return {}

    def by_row(labels: Mapping[int, Target]) -> dict[int, Target]:
        held = np.array(list(labels), dtype=np.int64)[whole.holds(list(labels))]
        return dict(zip(whole.rows_of(held).tolist(), map(labels.get, held.tolist()), strict=True))

    outputs = partial(view.predictions, whole)
    found = view.task.estimate(outputs, by_row(audit), by_row(others), pool_size=size)
    name = f"estimated_{view.task.metric}"
    return (
        {}
        if found is None
        else dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))
    )


def suspects(view: PoolView, labels: Mapping[int, Target], round_: int) -> list[Suspect]:
    """The tenth of the labels that are likeliest to be wrong, less those that were checked."""
    if (evidence := view.evidence(labels)) is None or view.is_outdated:
        return []
    (pool, rows), tally = evidence, view.job.tally(round_)
    judged = zip(rows, view.task.suspicion(pool, tally.table(rows)), strict=True)
    found = [Suspect(id_, *verdict) for id_, verdict in judged if id_ not in tally.corrected]
    count = min(max(len(rows) // 10, _FEWEST_SUSPECTS), _MOST_SUSPECTS)
    return sorted(found, key=lambda suspect: -suspect.score)[:count]


def lookalikes(view: PoolView, labels: Mapping[int, Target]) -> dict[str, list[str]]:
    """For each class, the ids with another label that the model finds likeliest to be of it."""
    if not view.task.has_one_class:
        return {}
    embedding = view.embed(np.array(sorted(labels)), "Checking the labels")
    if embedding is None or embedding.outputs is None or not embedding.outputs.isfinite().all():
        return {}
    indices = embedding.indices.tolist()
    found = view.task.lookalikes(embedding.outputs.cpu(), [labels[index] for index in indices])
    ids = view.job.ids
    return {str(value): [ids[indices[row]] for row in rows] for value, rows in found.items()}


def verdicts(view: PoolView, round_: int) -> list[Verdict]:
    """The disputes that the features decide otherwise than they stand."""
    job = view.job
    tally = job.tally(round_)
    if not tally.disputed or (evidence := view.evidence(job.training_labels(round_))) is None:
        return []
    (pool, rows), values, target = evidence, job.values(round_), job.task.target
    return [
        Verdict(id_, value, round_, len(tally.votes[id_]))
        for id_, value in tally.settle(rows, pool.features).items()
        if target(value) != target(values[id_])
    ]
