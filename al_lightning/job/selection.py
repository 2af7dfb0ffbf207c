"""Choosing new examples to ask about, with the model's guess for each."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from al_lightning.features.embedding import Embedding
from al_lightning.job.pool_view import PoolView
from al_lightning.labels.records import QuestionRecord
from al_lightning.selectors import Pool, Selector
from al_lightning.selectors.base import scored_picks
from al_lightning.tasks.base import Guess


def new_questions(
    view: PoolView, selector: Selector, count: int, *, round_: int, seed: int
) -> list[QuestionRecord]:
    """At most ``count``, which keep away from the open ones."""
    ledger, ids = view.ledger, view.ledger.ids
    embedding, can_guess = view.for_selection(count)
    if embedding is None:
        return []
    pending = [ids.index(question.id) for question in ledger.pending()]
    pool = view.pool(embedding, ledger.training_labels(), pending)
    if not (size := min(count, len(pool.unlabeled))):
        return []
    if not view.scope.is_whole:
        pool.share = min(1.0, (len(pool.unlabeled) + len(pending)) / len(ledger.unlabeled()))
    (rows, scores), query = _checked_picks(selector, pool, size, seed), ledger.next_query()
    guesses = _guesses(view, embedding, rows) if can_guess else None
    return [
        QuestionRecord(ids[index], query, round_, score, guess, confidence, ranking=ranking)
        for index, score, (guess, confidence, ranking) in zip(
            embedding.indices[rows].tolist(), scores, guesses or [Guess()] * size, strict=True
        )
    ]


def latest_guesses(view: PoolView, ids: Sequence[str]) -> dict[str, Guess]:
    """What the latest model says about open questions that an earlier one has chosen."""
    (embedding, can_guess), known = view.for_selection(), view.ledger.ids
    indices = np.array([known.index(id_) for id_ in ids])
    if not (can_guess and embedding and len(held := indices[embedding.holds(indices)])):
        return {}
    guesses = _guesses(view, embedding, embedding.rows_of(held).tolist())
    return dict(zip(map(known.__getitem__, held.tolist()), guesses, strict=False))


def _guesses(view: PoolView, embedding: Embedding, rows: list[int]) -> list[Guess]:
    if embedding.outputs is None:
        return []
    return view.task.guesses(view.model.predict(embedding, rows))


def _checked_picks(
    selector: Selector, pool: Pool, count: int, seed: int
) -> tuple[list[int], list[float | None]]:
    picks = scored_picks(selector, pool, count, torch.Generator().manual_seed(seed))
    rows, scores = picks.rows.tolist(), picks.scores.tolist()
    are_rows = isinstance(rows, list) and all(type(row) is int for row in rows)
    if not (
        are_rows
        and len(rows) == len(set(rows)) == count
        and torch.isin(torch.tensor(rows), pool.unlabeled.cpu()).all()
    ):
        raise ValueError(
            f"{type(selector).__name__}.select must return {count} distinct unlabelled rows of the "
            f"pool, but returned {rows!r:.300}. No label was bought for them."
        )
    if picks.scores.shape != (count,):
        raise ValueError(
            f"{type(selector).__name__} must give one score for each of its {count} picks, but "
            f"gave the shape {list(picks.scores.shape)}. No label was bought for them."
        )
    return rows, [score if math.isfinite(score) else None for score in scores]
