"""The audit: a uniform sample that is kept out of training, and measures the model."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from al_lightning.job.plan import derive_seed
from al_lightning.job.pool_view import PoolView
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import AUDIT, QuestionRecord
from al_lightning.quality.audit import draw_audit
from al_lightning.tasks.base import Target


def lacking_questions(
    ledger: Ledger, size: int, *, room: int, round_: int, seed: int
) -> list[QuestionRecord]:
    """At most ``room`` questions that bring the audit to its ``size``. A skip is replaced."""
    ids, values, pending = ledger.ids, ledger.values(), ledger.pending()
    drawn = [id_ for id_ in ledger.records.audit if id_ in ids]
    usable = sum(values.get(id_) is not None for id_ in drawn)
    usable += sum(question.purpose == AUDIT for question in pending)
    if (count := min(size - usable, room)) <= 0:
        return []
    free, query = ledger.unlabeled(), ledger.next_query()
    free = free[~np.isin(free, [ids.index(id_) for id_ in (*drawn, *(q.id for q in pending))])]
    places, chance = draw_audit(len(free), count, seed=derive_seed(seed, "audit", len(drawn)))
    return [
        QuestionRecord(ids[index], query, round_, purpose=AUDIT, probability=chance)
        for index in free[places].tolist()
    ]


def estimate(view: PoolView) -> dict[str, float]:
    """The task's metric on the pool with its 95% interval, if any of an audit is answered."""
    ledger = view.ledger
    if view.is_outdated:
        return {}
    others, audit = ledger.training_labels(), ledger.audit_labels()
    whole, size = view.representative() if audit else (None, None)
    if whole is None or whole.outputs is None:
        return {}

    def by_row(labels: Mapping[int, Target]) -> dict[int, Target]:
        held = np.array(list(labels), dtype=np.int64)[whole.holds(list(labels))]
        return dict(zip(whole.rows_of(held).tolist(), map(labels.get, held.tolist()), strict=True))

    outputs = partial(view.model.predict, whole)
    found = view.task.estimate(outputs, by_row(audit), by_row(others), pool_size=size)
    name = f"estimated_{view.task.metric}"
    return (
        {}
        if found is None
        else dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))
    )
