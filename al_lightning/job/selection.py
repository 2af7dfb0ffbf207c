"""Choosing new examples to ask about, with the model's guess for each."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from al_lightning.features.embedding import Embedding
from al_lightning.job.bound_policy import Step
from al_lightning.job.labeler import Labeler, Piece
from al_lightning.job.pool_view import PoolView
from al_lightning.labels.records import AUDIT, CHECK, QuestionRecord
from al_lightning.selectors import Pool, Selector
from al_lightning.selectors.base import scored_picks
from al_lightning.tasks.base import Guess


def new_questions(
    view: PoolView, labeler: Labeler, selector: Selector, count: int, *, round_: int, seed: int
) -> list[QuestionRecord]:
    """At most ``count``, which keep away from the open ones."""
    ledger, (embedding, can_guess) = view.ledger, _for_selection(view, labeler, count)
    if embedding is None:
        return []
    rows, scores = _picks(view, embedding, selector, count, seed)
    guesses = _guesses(view, embedding, rows) if can_guess and rows else None
    query = ledger.next_query()
    return [
        QuestionRecord(ledger.ids[index], query, round_, score, guess, confidence, ranking=ranking)
        for index, score, (guess, confidence, ranking) in zip(
            embedding.indices[rows].tolist(), scores, guesses or [Guess()] * len(rows), strict=True
        )
    ]


def questions_of_step(
    view: PoolView, labeler: Labeler, selector: Selector, step: Step, *, round_: int, seed: int
) -> list[QuestionRecord]:
    """Those that a job with an error bound asks next."""
    ledger, ids, query = view.ledger, view.ledger.ids, view.ledger.next_query()
    scores: dict[int, float | None] = {}
    if len(step.shortlist) > step.picks:
        pending = [ids.index(q.id) for q in ledger.pending() if q.purpose != AUDIT]
        taken = np.array([*ledger.training_labels(), *pending], dtype=np.int64)
        embedding = view.embed(np.union1d(step.shortlist, taken), "Embedding the pool")
        if (embedding := _with_prior(view, labeler, embedding)) is not None:
            rows, found = _picks(view, embedding, selector, step.picks, seed)
            scores = dict(zip(embedding.indices[rows].tolist(), found, strict=True))
    # These are all that are left, or the model can't see them.
    lacking = step.shortlist[~np.isin(step.shortlist, [*scores])][: step.picks - len(scores)]
    scores |= dict.fromkeys([*lacking.tolist(), *step.direct])
    asked = {i: QuestionRecord(ids[i], query, round_, score) for i, score in scores.items()}
    for part, outputs in predictions(view, labeler, np.array(sorted(asked), dtype=np.int64)):
        doubts = view.task.error_odds(outputs).cpu().double().sigmoid().tolist()
        for index, own, doubt in zip(
            part.tolist(), view.task.guesses(outputs), doubts, strict=True
        ):
            asked[index] = asked[index]._replace(
                guess=own.value, confidence=own.confidence, ranking=own.ranking, probability=doubt
            )
    checks = [QuestionRecord(ids[index], query, round_, purpose=CHECK) for index in step.checks]
    return [*checks, *asked.values()]


def predictions(view: PoolView, labeler: Labeler, indices: np.ndarray) -> Iterable[Piece]:
    if not len(indices):
        return ()
    return labeler.pieces(indices, None if view.trained_on is None else view.scan(indices))


def latest_guesses(view: PoolView, labeler: Labeler, ids: Sequence[str]) -> dict[str, Guess]:
    """What the latest model says about open questions that an earlier one has chosen."""
    (embedding, can_guess), known = _for_selection(view, labeler), view.ledger.ids
    indices = np.array([known.index(id_) for id_ in ids])
    if not (can_guess and embedding and len(held := indices[embedding.holds(indices)])):
        return {}
    guesses = _guesses(view, embedding, embedding.rows_of(held).tolist())
    return dict(zip(map(known.__getitem__, held.tolist()), guesses, strict=False))


def _for_selection(
    view: PoolView, labeler: Labeler, count: int = 0
) -> tuple[Embedding | None, bool]:
    embedding, can_guess = view.for_selection(count)
    if view.spreads_prior:
        return embedding, can_guess
    return _with_prior(view, labeler, embedding), can_guess or labeler.has_prior


def _with_prior(view: PoolView, labeler: Labeler, embedding: Embedding | None) -> Embedding | None:
    if embedding is None or not labeler.has_prior:
        return embedding
    trained = None if view.trained_on is None else [embedding]
    outputs = torch.cat([logits for _, logits in labeler.pieces(embedding.indices, trained)])
    return embedding._replace(outputs=outputs.to(embedding.features.device))


def _picks(
    view: PoolView, embedding: Embedding, selector: Selector, count: int, seed: int
) -> tuple[list[int], list[float | None]]:
    """Rows of ``embedding``, and their scores."""
    ledger = view.ledger
    pending = [ledger.ids.index(question.id) for question in ledger.pending()]
    if view.is_outdated:  # the labels may not fit the model, so they are only kept away from
        pool = view.pool(embedding, {}, [*pending, *ledger.training_labels()])
    else:
        pool = view.pool(embedding, ledger.training_labels(), pending)
    if not (size := min(count, len(pool.unlabeled))):
        return [], []
    if not view.scope.is_whole:
        pool.share = min(1.0, (len(pool.unlabeled) + len(pending)) / len(ledger.unlabeled()))
    return _checked_picks(selector, pool, size, seed)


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
