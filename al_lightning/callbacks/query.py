"""Between two rounds: choosing the next questions, and getting their answers."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer

from al_lightning.callbacks import distributed
from al_lightning.callbacks.checkpoint import derive_seed, seed_all
from al_lightning.callbacks.distributed import SharedJob
from al_lightning.callbacks.pool_view import PoolView
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import AUDIT, RELABEL, TRAIN, QuestionRecord
from al_lightning.oracles.base import Backlog, Oracle, ask, questions_of
from al_lightning.selectors import Pool, Selector
from al_lightning.selectors.base import scored_picks
from al_lightning.tasks.base import Guess

# An oracle that skips everything is broken, once it has done so this often in a row.
_FRUITLESS_QUERIES, _FRUITLESS_SKIPS = 3, 15
_FRUITLESS_OPINIONS = 4  # more of them than useful ones, and the oracle has no second opinions


class QueryPlan(NamedTuple):
    selector: Selector
    budget: int
    query_size: int
    seed: int
    audit: int
    relabel: bool
    candidates: int | None


class Queries:
    """Every rank takes the same steps on the same records, and rank 0 alone selects and asks.

    Attributes:
        ending: What to tell the user, once ``next_round`` has found none.
        waiting: Whether that is because answers are outstanding.
    """

    def __init__(
        self,
        trainer: Trainer,
        shared: SharedJob,
        oracle: Oracle,
        view: PoolView,
        plan: QueryPlan,
    ) -> None:
        self._trainer, self._shared, self._job = trainer, shared, shared.job
        self._oracle, self._view, self._plan = oracle, view, plan
        self.ending: str | None = None
        self.waiting = False

    def check_budget(self) -> None:
        """Refuse what the budget would run into later, and warn of one that can't be met."""
        selector, budget, query_size, _, audit, relabel, candidates = self._plan
        labeled = len(self._job.labels())
        available = labeled + len(self._job.unlabeled())
        if audit and audit >= available:
            raise ValueError(
                f"`audit={audit}` leaves none of the pool of {available} to train on. Lower it."
            )
        if labeled < (most := min(budget, available)) and hasattr(selector, "check_limits"):
            size = min(query_size, most - labeled)
            seen = available if candidates is None else min(available, most + candidates)
            selector.check_limits(labels=most, query_size=size, pool_size=seen)
        if audit > (most := available - len(self._job.training_labels())):
            warnings.warn(
                f"The audit gets {most} of its {audit} examples, since all others have labels that "
                "are trained on. To measure the model, take some out of the starting labels.",
                stacklevel=2,
            )
        if budget > available and not relabel:
            warnings.warn(
                f"The budget of {budget} labels is larger than the pool of {available}. "
                "The run will stop when the pool is empty.",
                stacklevel=2,
            )
        elif budget < labeled:
            warnings.warn(
                f"The budget of {budget} counts all labels, and there are {labeled} already. "
                "They are all trained on, and none is bought.",
                stacklevel=2,
            )

    def next_round(self, trained: int) -> int | None:
        """The first round after ``trained`` that has new labels, bought now if need be.

        Returns None if there is to be none.
        """
        self.ending, self.waiting = None, False
        fruitless: list[int] = []
        has_guessed = False
        while not self._is_terminated():
            labeled = len(self._job.labels()) if fruitless else 0
            self._shared.update(self._ask)
            if self.classes_have_changed():
                return None
            arrivals = {n: ids for n, ids in self._job.arrivals().items() if n > trained}
            backlog = self._backlog(fresh=sum(map(len, arrivals.values())))
            if fruitless and (backlog.open or backlog.fresh or len(self._job.labels()) > labeled):
                fruitless.clear()
            self._check_skips(fruitless)
            if self._has_unasked():
                continue
            if posed := self._draw_audit(trained + 1) or self._pose(trained + 1, backlog):
                fruitless.append(posed)
            elif not (backlog.open and self._on_rank_zero(self._oracle.wait, backlog)):
                self.waiting = bool(backlog.open)
                if self.waiting:
                    self.ending = distributed.on_rank_zero(self._trainer, self._instructions)
                return min(arrivals, default=None)
            if not has_guessed:
                self._update_guesses(trained)
                has_guessed = True
        return None

    def begin(self, number: int) -> bool:
        """Close round ``number`` to further answers. Returns whether the model can train on it."""
        self._shared.update(lambda job: job.begin_round(number))
        return not self.classes_have_changed()

    def classes_have_changed(self) -> bool:
        names = self._job.task.classes.names
        if changed := self._view.is_outdated:
            self.waiting = False
            self.ending = (
                f"The classes are now {names!s:.300}. Run again with those as `classes`, and a "
                f"model with {len(names)} logits. Every answer is kept."
            )
        return changed

    def _backlog(self, *, fresh: int) -> Backlog:
        due = self._due()
        audit = sum(question.purpose == AUDIT for question in due)
        return Backlog(len(due), fresh, self._plan.query_size, audit)

    def _room(self) -> int:
        """What is left of the budget, which counts answers if an example may have several."""
        job, spent = self._job, len(self._job.labels())
        if self._plan.relabel:
            spent += sum(len(cast[1:]) for id_, cast in job.tally().votes.items() if id_ in job.ids)
        return max(self._plan.budget - spent, 0)

    def _due(self) -> list[QuestionRecord]:
        """The open questions that the budget allows. Starting labels are owed whatever it is."""
        job = self._job
        start = job.examples.start if job.examples else ()
        starting: list[QuestionRecord] = []
        others: list[QuestionRecord] = []
        for question in job.pending():
            is_owed = job.ids.index(question.id) in start and question.purpose != RELABEL
            (starting if is_owed else others).append(question)
        return starting + others[: max(self._room() - len(starting), 0)]

    def _ask(self, job: Ledger) -> None:
        job.refresh()
        self._asked = {(question.id, question.query) for question in self._due()}
        ask(self._oracle, job, self._due())

    def _has_unasked(self) -> bool:
        """Whether skips have made room for questions that the budget had held back."""
        return distributed.on_rank_zero(
            self._trainer, lambda: any((q.id, q.query) not in self._asked for q in self._due())
        )

    def _instructions(self) -> str:
        return self._oracle.instructions(questions_of(self._job, self._due()))

    def _draw_audit(self, round_: int) -> int:
        """Store the questions that the audit lacks, before any is chosen by a model."""
        job, plan = self._job, self._plan
        if not plan.audit:
            return 0
        values, pending = job.values(), job.pending()
        drawn = [id_ for id_ in job.records.audit if id_ in job.ids]
        usable = sum(values.get(id_) is not None for id_ in drawn)
        usable += sum(question.purpose == AUDIT for question in pending)
        if (count := min(plan.audit - usable, self._room() - len(pending))) <= 0:
            return 0

        def draw(job: Ledger) -> int:
            from al_lightning.quality.audit import draw_audit

            taken = [job.ids.index(id_) for id_ in (*drawn, *(q.id for q in pending))]
            free, query = job.unlabeled(), job.next_query()
            free = free[~np.isin(free, taken)]
            seed = derive_seed(plan.seed, "audit", len(drawn))
            places, chance = draw_audit(len(free), count, seed=seed)
            ids = [job.ids[index] for index in free[places].tolist()]
            job.pose(
                [
                    QuestionRecord(id_, query, round_, purpose=AUDIT, probability=chance)
                    for id_ in ids
                ]
            )
            return len(ids)

        return self._shared.update(draw)

    def _pose(self, round_: int, backlog: Backlog) -> int:
        """Select and store as many questions as the oracle wants, and return how many."""
        job, plan, view = self._job, self._plan, self._view
        pending = [job.ids.index(question.id) for question in job.pending()]
        count = min(self._on_rank_zero(self._oracle.demand, backlog), self._room() - len(pending))
        if count <= 0:
            return 0
        labels, unlabeled = job.training_labels(), len(job.unlabeled())
        seed = derive_seed(plan.seed, "query", round_, len(labels) + unlabeled)
        seed_all(seed, self._trainer.strategy.root_device)
        embedding, can_guess = view.for_selection(count)
        evidence = view.evidence(labels) if plan.relabel and labels else None
        if self._is_terminated():
            return 0

        def pose(job: Ledger) -> int:
            query = job.next_query()
            again = self._second_opinions(*evidence, count) if evidence else []
            questions = [QuestionRecord(id_, query, round_, purpose=RELABEL) for id_ in again]
            pool = embedding and view.pool(embedding, labels, pending)
            if embedding and pool and (size := min(count - len(again), len(pool.unlabeled))):
                if not view.scope.is_whole:
                    pool.share = min(1.0, (len(pool.unlabeled) + len(pending)) / unlabeled)
                rows, scores = _checked_picks(plan.selector, pool, size, seed)
                guesses = [Guess()] * size
                if can_guess and embedding.outputs is not None:
                    guesses = view.task.guesses(view.predictions(embedding, rows))
                questions += [
                    QuestionRecord(
                        job.ids[i], query, round_, score, guess, confidence, ranking=ranking
                    )
                    for i, score, (guess, confidence, ranking) in zip(
                        embedding.indices[rows].tolist(), scores, guesses, strict=True
                    )
                ]
            job.pose(questions)
            return len(questions)

        posed = self._shared.update(pose, serve=view.shares.serve)
        if not posed and not pending:
            self.ending = "The pool is empty, so the run ends here."
        return posed

    def _update_guesses(self, trained: int) -> None:
        """Let round ``trained``'s model guess again at the open questions that earlier ones chose.

        The questions keep their first guess, and the store's ``guesses`` has the latest.
        """
        job, view = self._job, self._view
        older = [q for q in job.pending() if q.purpose == TRAIN and q.round <= trained]
        if not distributed.on_rank_zero(self._trainer, lambda: bool(older and job.store)):
            return
        embedding, can_guess = view.for_selection()

        def note(job: Ledger) -> None:
            if not (can_guess and embedding and embedding.outputs is not None and job.store):
                return
            indices = np.array([job.ids.index(question.id) for question in older])
            if len(held := indices[embedding.holds(indices)]):
                rows = embedding.rows_of(held).tolist()
                guesses = view.task.guesses(view.predictions(embedding, rows))
                ids = map(job.ids.__getitem__, held.tolist())
                job.store.note(guesses=dict(zip(ids, guesses, strict=True)))

        self._shared.update(note, serve=view.shares.serve)

    def _second_opinions(self, pool: Pool, rows: dict[str, int], count: int) -> list[str]:
        """The labelled ids that are worth asking someone else about, in place of new examples."""
        job, tally = self._job, self._job.tally()
        asked = {
            id_: [q for q in job.records.asked.get(id_, ()) if q.purpose == RELABEL] for id_ in rows
        }
        voters = {id_: [vote.annotator for vote in tally.votes[id_]] for id_ in rows}
        # A second opinion that added no vote is pending, was skipped, or came from the same person.
        spent = {id_ for id_ in rows if asked[id_] and len(voters[id_]) <= len(asked[id_])}
        everyone = {name for names in voters.values() for name in names}
        if len(everyone) == 1 and None not in everyone:  # nothing shows yet that there is another
            count = 0 if spent else 1
        elif 2 * len(spent) > _FRUITLESS_OPINIONS + sum(map(len, asked.values())):
            count = 0
        closed = [
            row
            for id_, row in rows.items()
            if id_ in spent
            or id_ in tally.corrected
            or not self._oracle.can_ask_again(job.ids.index(id_), voters[id_])
        ]
        if count == 0 or len(closed) == len(rows):
            return []
        ids = {row: id_ for id_, row in rows.items()}
        again = self._view.task.second_opinions(pool, tally.table(rows), count, closed)
        return [ids[row] for row in again]

    def _check_skips(self, fruitless: list[int]) -> None:
        if len(fruitless) >= _FRUITLESS_QUERIES and sum(fruitless) >= _FRUITLESS_SKIPS:
            raise RuntimeError(
                f"The oracle skipped all {sum(fruitless)} examples of its last {len(fruitless)} "
                "queries, by answering None. If that is a fault in it, mend it, and return the "
                "skips to the pool with `al-lightning labels reopen "
                f"{self._shared.store or 'STORE'}`. Otherwise run again with the same store."
            )

    def _is_terminated(self) -> bool:
        """After a SIGTERM, a kill may come at any moment, and what is asked then may be lost."""
        return distributed.on_any_rank(self._trainer, self._trainer.received_sigterm)

    def _on_rank_zero(self, method: Callable[[Backlog], int], backlog: Backlog) -> int:
        return distributed.on_rank_zero(self._trainer, lambda: method(backlog))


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
