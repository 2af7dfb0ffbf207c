"""The pool as the latest model sees it, and what labels spread over it say."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from al_lightning.callbacks import distributed
from al_lightning.data.examples import Examples
from al_lightning.features.embedding import Embedder, Embedding, joined
from al_lightning.labels.job import LabelingJob
from al_lightning.labels.records import AUDIT
from al_lightning.propagation.prior import check_prior
from al_lightning.propagation.propagator import MAX_INPUT_SIZE, Propagator
from al_lightning.propagation.pseudo_labels import PseudoLabels
from al_lightning.selectors import Pool
from al_lightning.tasks import Task
from al_lightning.tasks.base import Target

_SAMPLE = 2048  # unlabelled examples that help to judge the labels


class PoolView:
    """Passes over the pool at most once for each model. Every rank must call every method.

    Embeddings exist on rank 0 alone. The other ranks get None.

    Args:
        task: The task as the model knows it. The job's own changes with its classes.
        untrained: Puts the initial weights in place, and says whether they had to be.

    Attributes:
        trained_on: The labels that the model has learnt, or None while it is untrained.
    """

    def __init__(
        self,
        trainer: Trainer,
        embedder: Embedder,
        job: LabelingJob,
        task: Task,
        untrained: Callable[[], AbstractContextManager[bool]],
    ) -> None:
        self.task, self.job = task, job
        self.trained_on: Mapping[int, Target] | None = None
        self._trainer, self._embedder, self._untrained = trainer, embedder, untrained
        self._embedding: Embedding | None = None
        self._initial: Embedding | None = None
        self._embedded = self._embedded_initially = np.empty(0, dtype=np.int64)

    def prepare(self, examples: Examples, *, prior: Any, pseudo_labels: bool) -> None:
        """Called once, before any label is bought."""

    @property
    def is_outdated(self) -> bool:
        """Whether classes have been added or merged since the model was made."""
        return self.job.task.classes.identities != self.task.classes.identities

    def forget(self) -> None:
        """Free the embedding, since the model is about to change."""
        self._embedding, self._embedded = None, self._embedded[:0]

    def embed(self, indices: np.ndarray, description: str) -> Embedding | None:
        """The rows of the ascending ``indices``, from the last pass if it held them all."""
        if not np.isin(indices, self._embedded).all():
            self.forget()
            self._embedding = self._embed(indices, description)
            self._embedded = indices
        return self._embedding and self._embedding.only(np.isin(self._embedding.indices, indices))

    def whole(self) -> Embedding | None:
        """Every example that is not skipped."""
        labeled = np.array(list(self.job.labels()), dtype=np.int64)
        return self.embed(np.union1d(self.job.unlabeled(), labeled), "Embedding the pool")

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
        pool, labeled = self.job.pool, np.array(list(labels), dtype=np.int64)
        places = np.random.default_rng(0).choice(len(pool), min(len(pool), _SAMPLE), replace=False)
        sample = np.setdiff1d([pool[place] for place in places.tolist()], self._audit())
        indices = np.union1d(sample, labeled)
        if len(new := np.setdiff1d(indices, self._embedded_initially)):
            with self._untrained():
                part = distributed.embed(self._trainer, self._embedder, new, "Checking the labels")
            parts = [each._replace(outputs=None) for each in (self._initial, part) if each]
            self._initial = joined(parts, torch.device("cpu"))
            self._embedded_initially = np.union1d(self._embedded_initially, new)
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

    def for_selection(self) -> tuple[Embedding | None, bool]:
        """What the selector should see, and whether its outputs are good for a guess."""
        return self.trainable(), self.trained_on is not None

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
        )

    def _audit(self) -> list[int]:
        job = self.job
        asked = (q.id for q in job.records.questions if q.purpose == AUDIT and q.id in job.ids)
        return list(map(job.ids.index, asked))

    def _embed(self, indices: np.ndarray, description: str) -> Embedding | None:
        embedding = distributed.embed(self._trainer, self._embedder, indices, description)
        if embedding is not None and len(embedding.indices) < len(indices):
            dropped = np.setdiff1d(indices, embedding.indices)
            warnings.warn(
                f"The `collate_fn` drops {len(dropped)} examples, such as index {dropped[0]}, so "
                "they are not asked about.",
                stacklevel=2,
            )
        return embedding


class PropagatedView(PoolView):
    """A view in which labels, and a prior, are spread to their neighbours.

    The propagator counts rows among ``_universe``: the examples of the pool that can be embedded.
    """

    def prepare(self, examples: Examples, *, prior: Any, pseudo_labels: bool) -> None:
        """Check the prior, and take the views that no label has shaped."""
        size, classes = self.job.ids.size, len(self.task.classes)
        prior = check_prior(prior, size=size, num_classes=classes)
        self._has_prior, self._serves = prior is not None, pseudo_labels
        self._guided: Embedding | None = None
        self._is_guided = False
        with self._untrained() as swapped:
            first = self.embed(np.asarray(self.job.pool), "Embedding the pool")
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
        self._guided, self._is_guided = None, False

    def for_selection(self) -> tuple[Embedding | None, bool]:
        embedding = self.trainable()
        if not self._is_guided:
            distributed.on_rank_zero(self._trainer, lambda: self._guide(embedding))
            self._is_guided = True
        if embedding is None or self._guided is None:
            return None, False
        guided = self._guided.only(np.isin(self._guided.indices, embedding.indices))
        return guided, self.trained_on is not None or self._has_prior

    def pseudo_labels(self, labels: Mapping[int, Target]) -> tuple[Any, dict[str, float]]:
        self.for_selection()  # so that a resumed run knows what an unbroken one would
        embedding = self.trainable()

        def spread() -> tuple[PseudoLabels, dict[str, float]]:
            assert embedding is not None
            pool = self.pool(self._as_learnt(embedding), labels)
            pseudo = self._propagator.pseudo_labels(pool, self._rows(embedding.indices))
            pseudo = pseudo._replace(indices=torch.from_numpy(self._universe)[pseudo.indices])
            new = [i for i in labels if i not in (self.trained_on or ())]
            new = np.array(new, dtype=np.int64)[embedding.holds(new)].tolist()
            expected = self._propagator.predicted(self._rows(new))
            right = (expected == torch.tensor([labels[i] for i in new]))[expected >= 0]
            figures = {"pseudo_labels": float(len(pseudo.indices))}
            if len(right):
                figures["pseudo_label_acc"] = float(right.double().mean())
            return pseudo, figures if self._serves else {}

        return distributed.on_rank_zero(self._trainer, spread)

    def state_dict(self) -> dict[str, Any]:
        return self._propagator.state_dict() if self._trainer.is_global_zero else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state and self._trainer.is_global_zero:
            self._propagator.load_state_dict(state)

    def _guide(self, embedding: Embedding | None) -> None:
        if embedding is not None:
            pool = self.pool(self._as_learnt(embedding), self.trained_on or {})
            guided = self._propagator.guide(pool, self._rows(embedding.indices))
            self._guided = Embedding(embedding.indices, guided.features, guided.logits)

    def _as_learnt(self, embedding: Embedding) -> Embedding:
        """An untrained model's outputs say nothing."""
        return embedding if self.trained_on is not None else embedding._replace(outputs=None)

    def _rows(self, indices: Any) -> torch.Tensor:
        return torch.from_numpy(np.searchsorted(self._universe, np.asarray(indices, np.int64)))
