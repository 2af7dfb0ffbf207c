"""The pool as the latest model sees it, and what labels spread over it say."""

import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from al_lightning.callbacks import distributed
from al_lightning.callbacks.scope import SomeCandidates, WholePool
from al_lightning.callbacks.shares import Shares
from al_lightning.data.examples import Examples
from al_lightning.features.embedder import Embedder
from al_lightning.features.embedding import Embedding, joined
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import TRAIN
from al_lightning.propagation.prior import check_prior
from al_lightning.propagation.propagator import MAX_INPUT_SIZE, Propagator
from al_lightning.propagation.pseudo_labels import PseudoLabels
from al_lightning.selectors import Pool
from al_lightning.tasks import Task
from al_lightning.tasks.base import Target

_SAMPLE = 2048  # unlabelled examples that help to judge the labels


class PoolView:
    """Passes over the pool at most once for each model. Every rank must call every method.

    Embeddings exist on rank 0 alone. The other ranks get None, and hold their share of the
    features, which rank 0 can read while they wait in ``shares.serve``.

    Args:
        task: The task as the model knows it. The job's own changes with its classes.
        untrained: Puts the initial weights in place, and says whether they had to be.
        scope: Says which examples to embed.

    Attributes:
        trained_on: The labels that the model has learnt, or None while it is untrained.
        seconds: How long the latest model's passes have taken.
    """

    def __init__(
        self,
        trainer: Trainer,
        embedder: Embedder,
        job: Ledger,
        task: Task,
        untrained: Callable[[], AbstractContextManager[bool]],
        scope: WholePool,
    ) -> None:
        self.task, self.job, self.scope = task, job, scope
        self.shares, self.seconds = Shares(trainer, embedder), 0.0
        self.trained_on: Mapping[int, Target] | None = None
        self._trainer, self._embedder, self._untrained = trainer, embedder, untrained
        self._dropout_seed: int | None = None
        self._initial: Embedding | None = None
        self._embedded_initially = np.empty(0, dtype=np.int64)

    def prepare(self, examples: Examples, *, prior: Any, pseudo_labels: bool) -> None:
        """Called once, before any label is bought."""

    @property
    def is_outdated(self) -> bool:
        """Whether classes have been added or merged since the model was made."""
        return self.job.task.classes.identities != self.task.classes.identities

    def note_training(self, round_: int, labels: Mapping[int, Target], seed: int) -> None:
        self.trained_on, self.seconds, self._dropout_seed = labels, 0.0, seed
        self.scope.move_to(round_)

    def forget(self) -> None:
        """Free the embedding, since the model is about to change."""
        self.shares.clear()

    def embed(self, indices: np.ndarray, description: str) -> Embedding | None:
        """The rows of the ascending ``indices``. What the last pass held is not embedded again."""
        shares, started = self.shares, time.perf_counter()
        if len(new := indices[~np.isin(indices, shares.indices)]):
            if self.scope.is_whole:  # adding to the whole pool would copy it
                new = indices
                self.forget()
            shares.add(new, description, self._dropout_seed)
            self.seconds += time.perf_counter() - started
            self._warn_of_dropped(new)
        return _among(shares.embedding, indices)

    def whole(self) -> Embedding | None:
        """Every example in the scope that is not skipped."""
        whole = self.embed(self.scope.indices(), "Embedding the pool")
        return whole and whole.only(~np.isin(whole.indices, self.job.skipped()))

    def representative(self) -> tuple[Embedding | None, int | None]:
        """The labelled examples with all others, or with a uniform sample and the pool's size."""
        whole, job = self.whole(), self.job
        if (draw := self.scope.draw) is None:
            return whole, None
        labeled = list(job.labels())
        indices = np.union1d(draw.uniform, np.array(labeled, dtype=np.int64))
        return _among(whole, indices), len(labeled) + len(job.unlabeled())

    def trainable(self) -> Embedding | None:
        """The whole, less the audit, which neither selection nor training may see."""
        whole = self.whole()
        return whole and whole.only(~np.isin(whole.indices, self._audit()))

    def evidence(self, labels: Mapping[int, Target]) -> tuple[Pool, dict[str, int]] | None:
        """The labelled examples and a sample of the rest, as the untrained model sees them.

        Features that were trained on a label agree with it, so only these can judge it. The second
        result is the row of each labelled id.
        """
        if not self.task.has_one_class:
            return None
        labeled = np.array(list(labels), dtype=np.int64)
        indices = np.union1d(np.setdiff1d(self.scope.sample(_SAMPLE), self._audit()), labeled)
        if len(new := np.setdiff1d(indices, self._embedded_initially)):
            shares = Shares(self._trainer, self._embedder)
            with self._untrained():
                shares.add(new, "Checking the labels")
            self._keep_initial(shares, new)
            shares.clear()
        if self._initial is None or not self._initial.features.isfinite().all():
            return None
        embedding = self._initial.only(np.isin(self._initial.indices, indices))
        held = labeled[embedding.holds(labeled)]
        ids = map(self.job.ids.__getitem__, held.tolist())
        return self.pool(embedding, labels), dict(
            zip(ids, embedding.rows_of(held).tolist(), strict=True)
        )

    def predictions(self, embedding: Embedding, rows: Any) -> Any:
        """On rank 0. The pool pass keeps nothing of single tokens or pixels, so these run again."""
        if self.task.is_dense:
            return self._embedder.predict(embedding.indices[rows])
        assert embedding.outputs is not None
        return embedding.outputs[rows]

    def for_selection(self, count: int = 0) -> tuple[Embedding | None, bool]:
        """What the selector should see, and whether its outputs are good for a guess.

        If fewer than ``count`` of its rows are left to ask about, the scope is widened.
        """
        embedding = self.trainable()
        while self._lacks(embedding, count) and self.scope.widen():
            embedding = self.trainable()
        if self.trained_on is None and self.task.has_one_class:
            self._keep_sample()
        return embedding, self.trained_on is not None

    def remember(self) -> None:
        """Once the next query is chosen, note which of the other candidates look promising."""
        scope, labels = self.scope, self.trained_on or {}
        if not isinstance(scope, SomeCandidates) or not scope.is_new():
            return
        indices = np.union1d(scope.drawn().indices, np.array(list(labels), dtype=np.int64))
        embedding = self.embed(indices, "Embedding the pool")

        def note() -> None:
            if embedding is not None:
                scope.remember(self.pool(embedding, labels, scope.asked_next()), embedding.indices)

        self.shares.on_rank_zero(note)

    def forget_untrained(self) -> None:
        """The initial weights have been replaced."""
        self._initial, self._embedded_initially = None, self._embedded_initially[:0]

    def pseudo_labels(self, labels: Mapping[int, Target]) -> tuple[Any, dict[str, float]]:
        """The unlabelled examples to train on beside ``labels``, and figures to log about them."""
        return PseudoLabels.none(), {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def pool(self, embedding: Embedding, labels: Mapping[int, Target], pending: Any = ()) -> Pool:
        """On rank 0, ``embedding`` with those of the ``labels`` and ``pending`` that it holds."""
        held = np.array(list(labels), dtype=np.int64)[embedding.holds(list(labels))].tolist()
        waiting = np.array(pending, dtype=np.int64)[embedding.holds(pending)]
        return self.task.pool(
            embedding.features,
            embedding.outputs,
            embedding.rows_of(held).tolist(),
            [labels[index] for index in held],
            pending=embedding.rows_of(waiting).tolist(),
            disagreement=None if embedding.disagreement is None else embedding.disagreement[:, 0],
        )

    def _audit(self) -> list[int]:
        ids = self.job.ids
        return [ids.index(id_) for id_ in self.job.records.audit if id_ in ids]

    def _lacks(self, embedding: Embedding | None, count: int) -> bool:
        if self.scope.is_whole:
            return False
        job = self.job
        taken = [*job.labels(), *(job.ids.index(question.id) for question in job.pending())]
        left = 0 if embedding is None else int((~np.isin(embedding.indices, taken)).sum())
        return distributed.on_rank_zero(self._trainer, lambda: left < count)

    def _keep_sample(self) -> None:
        """What ``evidence`` would embed is in this pass, unless it had a checkpoint's weights."""
        sample = self.scope.sample(_SAMPLE)
        new = np.setdiff1d(sample[np.isin(sample, self.shares.indices)], self._embedded_initially)
        if len(new):
            with self._untrained() as was_trained:
                if not was_trained:
                    self._keep_initial(self.shares, new)

    def _keep_initial(self, shares: Shares, indices: np.ndarray) -> None:
        def add() -> None:
            part = _among(shares.embedding, indices)
            parts = [self._initial, part and part.gathered()]
            kept = [Embedding(each.indices, each.features, None) for each in parts if each]
            self._initial = joined(kept, torch.device("cpu"))

        shares.on_rank_zero(add)
        self._embedded_initially = np.union1d(self._embedded_initially, indices)

    def _warn_of_dropped(self, indices: np.ndarray) -> None:
        embedding = self.shares.embedding
        if embedding is not None and len(dropped := indices[~embedding.holds(indices)]):
            warnings.warn(
                f"The `collate_fn` drops {len(dropped)} examples, such as index {dropped[0]}, so "
                "they are not asked about.",
                stacklevel=2,
            )


def _among(embedding: Embedding | None, indices: np.ndarray) -> Embedding | None:
    return embedding and embedding.only(np.isin(embedding.indices, indices))


class PropagatedView(PoolView):
    """A view in which labels, and a prior, are spread to their neighbours.

    The propagator counts rows among ``_universe``: the examples of the pool that can be embedded.
    With candidates there is no pass over all of them, and its rows are the indices themselves.
    """

    def prepare(self, examples: Examples, *, prior: Any, pseudo_labels: bool) -> None:
        """Check the prior, and take the views that no label has shaped."""
        size, classes = self.job.ids.size, len(self.task.classes)
        prior = check_prior(prior, size=size, num_classes=classes)
        self._has_prior, self._serves = prior is not None, pseudo_labels
        self._guided: Embedding | None = None
        self._guided_for: np.ndarray | None = None
        self._universe: np.ndarray | None = None
        if not self.scope.is_whole:
            self._propagator = Propagator(prior=prior, pseudo_labels=pseudo_labels)
            return
        with self._untrained() as swapped:
            first = self.embed(np.asarray(self.job.pool), "Embedding the pool")
        first = self.shares.on_rank_zero(lambda: first and first.gathered(), share=False)
        if swapped:
            self.forget()
        if first is None:
            return
        self._universe = first.indices
        if prior is not None and len(first.indices) < size:
            prior = prior[torch.from_numpy(first.indices)]
        self._propagator = Propagator(prior=prior, pseudo_labels=pseudo_labels)
        if pseudo_labels:
            if (inputs := examples.small_inputs(first.indices, MAX_INPUT_SIZE)) is not None:
                self._propagator.add_view(inputs.to(first.features.device))
            self._propagator.add_view(first.features)

    def forget(self) -> None:
        super().forget()
        self._guided = self._guided_for = None

    def for_selection(self, count: int = 0) -> tuple[Embedding | None, bool]:
        embedding, is_trained = super().for_selection(count)
        if self._guided_for is not self.shares.indices:
            self.shares.on_rank_zero(lambda: self._guide(embedding and embedding.gathered()))
            self._guided_for = self.shares.indices
        if embedding is None:
            return None, False
        return _among(self._guided, embedding.indices), is_trained or self._has_prior

    def pseudo_labels(self, labels: Mapping[int, Target]) -> tuple[Any, dict[str, float]]:
        self.for_selection()  # so that a resumed run knows what an unbroken one would
        embedding = self.trainable()

        def spread() -> tuple[PseudoLabels, dict[str, float]]:
            assert embedding is not None
            pool = self.pool(self._as_learnt(embedding.gathered()), labels)
            pseudo = self._propagator.pseudo_labels(pool, self._rows(embedding.indices))
            if self._universe is not None:
                pseudo = pseudo._replace(indices=torch.from_numpy(self._universe)[pseudo.indices])
            figures = {"pseudo_labels": float(len(pseudo.indices))}
            if right := self._latest_guesses_right(labels):
                figures["pseudo_label_acc"] = sum(right) / len(right)
            return pseudo, figures if self._serves else {}

        return self.shares.on_rank_zero(spread)

    def state_dict(self) -> dict[str, Any]:
        return self._propagator.state_dict() if self._trainer.is_global_zero else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state and self._trainer.is_global_zero:
            self._propagator.load_state_dict(state)

    def _guide(self, embedding: Embedding | None) -> None:
        if embedding is not None:
            pool = self.pool(self._as_learnt(embedding), self.trained_on or {})
            guided = self._propagator.guide(pool, self._rows(embedding.indices))
            self._guided = embedding._replace(features=guided.features, outputs=guided.logits)

    def _latest_guesses_right(self, labels: Mapping[int, Target]) -> list[bool]:
        """The guesses were stored with the questions, so they outlast the run that made them."""
        job = self.job
        asked = [q for q in job.records.questions if q.purpose == TRAIN and q.id in job.ids]
        answered = [(q, labels[i]) for q in asked if (i := job.ids.index(q.id)) in labels]
        latest = max((q.round for q, _ in answered), default=0)
        return [
            job.task.target(q.guess) == label
            for q, label in answered
            if q.round == latest and q.guess is not None
        ]

    def _as_learnt(self, embedding: Embedding) -> Embedding:
        """An untrained model's outputs say nothing."""
        return embedding if self.trained_on is not None else embedding._replace(outputs=None)

    def _rows(self, indices: Any) -> torch.Tensor:
        rows = np.asarray(indices, np.int64)
        return torch.tensor(rows if self._universe is None else self._universe.searchsorted(rows))
