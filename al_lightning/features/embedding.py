"""A pass of the user's model over the pool, with no side effect on its training."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from al_lightning.features.batches import FieldPath, attention_mask, field_at, leaves
from al_lightning.features.collation import Part
from al_lightning.features.head import find_head, find_loss, label_path, mentions
from al_lightning.selectors.remote_rows import RemoteRows, gathered
from al_lightning.tasks import Task
from al_lightning.tasks.base import Loss

Embed = Callable[[LightningModule, Any], tuple[Tensor, Tensor | None]]
# For each kind of item, the dimensions of features and of logits, and which holds the classes.
_FORMS = {
    "example": (2, 1, "two matrices with a row"),
    "token": (3, 2, "two tensors [examples, tokens, ...] with an entry"),
    "pixel": (4, 1, "two tensors [examples, ..., rows, columns] with an entry"),
}


class Embedding(NamedTuple):
    """A row of features, and of the model's outputs, for each of the ascending ``indices``."""

    indices: np.ndarray
    features: Tensor
    outputs: Tensor | None

    def rows_of(self, indices: Any) -> np.ndarray:
        return np.searchsorted(self.indices, np.asarray(indices, dtype=np.int64))

    def holds(self, indices: Any) -> np.ndarray:
        return np.isin(np.asarray(indices, dtype=np.int64), self.indices)

    def only(self, keep: np.ndarray) -> "Embedding":
        """The rows that the mask ``keep`` marks. Nothing is copied if that is all of them."""
        if keep.all():
            return self
        rows = torch.from_numpy(np.flatnonzero(keep)).to(self.features.device)
        outputs = None if self.outputs is None else self.outputs[rows]
        own: Any = self.features
        features: Any = own.only(keep) if isinstance(own, RemoteRows) else own[rows]
        return Embedding(self.indices[keep], features, outputs)

    def gathered(self) -> "Embedding":
        """With the features that other ranks hold."""
        return self._replace(features=gathered(self.features))


class PoolLoaders(Protocol):
    def pool_loader(self, indices: np.ndarray) -> DataLoader:
        """Yields a list of ``Part`` for each ``batch_size`` of ``indices``."""

    def first_batch(self) -> tuple[Part, FieldPath | None]:
        """A few examples, read anew, and where in their batch the labels are."""


class Embedder:
    """Runs the model as validation would. ``probe`` must be called first.

    Args:
        embed: The user's function, if the head is not to be looked for.
        prepare: Takes a batch to the device, through the same hooks as a training batch.

    Attributes:
        task: Decides what is kept of each batch.
        progress: Is told how many batches of a pass are done, and of how many.
    """

    def __init__(
        self,
        trainer: Trainer,
        loaders: PoolLoaders,
        embed: Embed | None,
        prepare: Callable[[Any], Any],
        task: Task,
    ) -> None:
        self.task = task
        self._trainer, self._loaders, self._prepare = trainer, loaders, prepare
        self.progress: Callable[[int, int], None] = lambda done, total: None
        self._embed: Any = embed and partial(embed, trainer.lightning_module)

    def probe(self) -> int | None:
        """Find the head on a first small batch, and return how many outputs it has."""
        (first, path), (second, _) = (self._loaders.first_batch() for _ in range(2))
        if _differ(first.batch, second.batch):
            warnings.warn(
                "The pool's examples differ from one read to the next, so selection would see "
                "random augmentations of them. Pass the examples without augmentation as "
                "`query_view`.",
                stacklevel=2,
            )
        self._path = path
        with evaluating(self._trainer):
            if self._embed is None:
                module, batch = self._trainer.lightning_module, self._prepare(first.batch)
                self._embed = find_head(module, batch, first.size, path, self.task)
            _, outputs, _ = self._run(second)
        return None if outputs is None else outputs.shape[_FORMS[self.task.item][1]]

    def loss(self, *words: str) -> Loss:
        """The model's loss. With ``words``, its step is run only if its code names one of them."""
        module = self._trainer.lightning_module
        if words and not mentions(module, words):
            return Loss()
        part, path = self._loaders.first_batch()
        with evaluating(self._trainer):
            return find_loss(module, self._prepare(part.batch), path, self.task)

    def predict(self, indices: np.ndarray) -> list[Any]:
        """The task's prediction for each of a few examples that have been embedded."""
        loader, found = self._loaders.pool_loader(indices), [None] * len(indices)
        assert loader.batch_size is not None
        with evaluating(self._trainer):
            for start, parts in zip(range(0, len(indices), loader.batch_size), loader, strict=True):
                for part in parts:
                    _, outputs, where = self._run(part)
                    assert outputs is not None
                    predicted = self.task.predictions(outputs, where)
                    for row, each in zip(part.rows or range(part.size), predicted, strict=True):
                        if row >= 0:
                            found[start + row] = each
        return found

    def __call__(
        self, indices: np.ndarray, description: str, device: torch.device
    ) -> Embedding | None:
        """Embed the ascending ``indices``, less any that the collate function drops."""
        loader = self._loaders.pool_loader(indices)
        assert loader.batch_size is not None
        whole, found = None, np.zeros(len(indices), dtype=bool)
        with evaluating(self._trainer):
            for number, parts in enumerate(_with_progress(self._trainer, loader, description)):
                start = number * loader.batch_size
                for part in parts:
                    values = self._embed_part(part)
                    whole = whole or _empty(indices, *values, device)
                    rows: Any = slice(start, start + part.size)
                    if part.rows is not None:
                        positions, first = np.unique(part.rows, return_index=True)
                        rows, kept = start + positions[positions >= 0], first[positions >= 0]
                        values = values[0][kept], None if values[1] is None else values[1][kept]
                    _fill(whole, rows, *values)
                    found[rows] = True
                self.progress(number + 1, len(loader))
        return whole and whole.only(found)

    def _embed_part(self, part: Part) -> tuple[Tensor, Tensor | None]:
        features, outputs, where = self._run(part)
        if outputs is None:
            return features, None
        return self.task.summarize(features, outputs, where)

    def _run(self, part: Part) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The features and outputs of a batch, and which of its tokens or pixels take a label."""
        batch, size, task = self._prepare(part.batch), part.size, self.task
        path = label_path(batch, self._path)
        marks = _label_marks(batch, path) if task.is_dense else []  # a step may pop the labels
        with self._trainer.precision_plugin.forward_context():
            result = self._embed(batch)
        pair: Any = result if isinstance(result, tuple | list) and len(result) == 2 else (0, 0)
        (features, outputs), (dimensions, _, form) = pair, _FORMS[task.item]
        if isinstance(outputs, Tensor) and outputs.shape == (size,):
            outputs = outputs.unsqueeze(1)
        given = (features,) if outputs is None and not task.is_dense else (features, outputs)
        if not all(
            isinstance(m, Tensor) and m.ndim == dimensions and len(m) == size for m in given
        ):
            got = result if isinstance(result, tuple | list) else [result]
            raise ValueError(
                f"`embed` must return (features, logits), {form} for each of the batch's {size} "
                f"examples, but gave {[getattr(p, 'shape', type(p)) for p in got]}."
            )
        if task.item != "token":
            return features, outputs, next((m for m in marks if m.ndim > 2), None)
        where = torch.ones_like(outputs[..., 0], dtype=torch.bool)
        for mark in marks:  # a packed sequence comes back without the padding at its end
            if mark.ndim == 2 and mark.shape[1] >= where.shape[1]:
                where &= mark[:, : where.shape[1]].to(where.device)
        return features, outputs, where


def _label_marks(batch: Any, path: FieldPath) -> list[Tensor]:
    """Where the batch's labels are not ignored, and where its attention mask is on."""
    labels, attended = field_at(batch, path), attention_mask(batch, path[0])
    marks = [labels >= 0] if isinstance(labels, Tensor) else []
    return marks + ([attended != 0] if isinstance(attended, Tensor) else [])


@contextmanager
def evaluating(trainer: Trainer) -> Iterator[None]:
    module = trainer.lightning_module
    with ExitStack() as stack:
        for layer in module.modules():  # one by one, so that frozen layers stay frozen
            stack.callback(setattr, layer, "training", layer.training)
        module.eval()
        # Transfer hooks look at the stage to decide whether to augment.
        stack.callback(setattr, trainer.state, "stage", trainer.state.stage)
        trainer.validating = True
        for name in ("log", "log_dict"):  # a step that we run must log nothing
            stack.enter_context(overridden(module, name, lambda *args, **kwargs: None))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def overridden(instance: object, name: str, value: Any) -> Iterator[None]:
    """Hide a method of ``instance`` behind ``value``, and leave no trace afterwards."""
    own = vars(instance)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        own.pop(name, None)
        own.update(before)


def _empty(
    indices: np.ndarray, features: Tensor, outputs: Tensor | None, device: torch.device
) -> Embedding:
    """With room for ``indices``, in rows like the given ones."""

    def empty(like: Tensor) -> Tensor:
        return like.new_empty((len(indices), like.shape[1]), device=device)

    return Embedding(indices, empty(features), None if outputs is None else empty(outputs))


def joined(parts: list[Embedding], device: torch.device) -> Embedding | None:
    """One embedding from several that have no index in common."""
    if not parts:
        return None
    indices = np.sort(np.concatenate([part.indices for part in parts]))
    whole = _empty(indices, parts[0].features, parts[0].outputs, device)
    for part in parts:
        _fill(whole, whole.rows_of(part.indices), part.features, part.outputs)
    return whole


def _fill(whole: Embedding, rows: Any, features: Tensor, outputs: Tensor | None) -> None:
    for target, values in ((whole.features, features), (whole.outputs, outputs)):
        if target is not None and values is not None:
            target[rows] = values.to(target)


def _differ(first: Any, second: Any) -> bool:
    return any(
        isinstance(a, Tensor)
        and isinstance(b, Tensor)
        and a.layout == torch.strided
        and not (a.shape == b.shape and bool(((a == b) | (a != a)).all()))
        for (_, a), (_, b) in zip(leaves(first), leaves(second), strict=False)
    )


def _with_progress(trainer: Trainer, loader: DataLoader, description: str) -> Iterable[Any]:
    bar = trainer.progress_bar_callback
    if not trainer.is_global_zero or bar is None or not getattr(bar, "is_enabled", True):
        yield from loader
    elif isinstance(bar, RichProgressBar) and bar.progress and bar.progress.live.is_started:
        task = bar.progress.add_task(description, total=len(loader))
        for batch in loader:
            yield batch
            bar.progress.advance(task)
        bar.progress.update(task, visible=False)
    else:  # None keeps the bar out of log files, unless the Trainer's own goes there too
        disable = False if isinstance(bar, TQDMProgressBar) else None
        yield from tqdm(loader, description, leave=False, unit="batch", disable=disable)
