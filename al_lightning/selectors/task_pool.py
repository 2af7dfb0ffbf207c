"""The pool of a task whose labels are not single classes, and how unsure a model is in it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from al_lightning.selectors.pool import Pool, Uncertainty, finite_matrix
from al_lightning.selectors.uncertainty import doubt

_BLOCK = 2**20  # numbers per step, so that no copy as large as the pool is made
_LEAST_DOUBT = 1e-6  # keeps every row within a sample's reach
_LEAST_SHARE = 0.05  # of an even share, so that no class weighs over 20 times an average one


class TaskPool(Pool):
    """It has ``uncertainty`` in place of logits, and no labels: only where they are counts."""

    def __init__(
        self,
        task: str,
        features: Tensor,
        labeled: Sequence[int],
        uncertainty: Uncertainty | None,
        num_classes: int,
        *,
        keeps_lengths: bool = False,
        **options: Any,
    ) -> None:
        blank = [0] * len(labeled)
        super().__init__(
            features, labeled=labeled, labels=blank, num_classes=max(num_classes, 2), **options
        )
        del self.labels
        self.task, self.keeps_lengths = task, keeps_lengths
        self.uncertainty = uncertainty if len(labeled) else None

    def __getattr__(self, name: str) -> Any:
        hint = " Its labels are not class numbers, so use another selector." * (name == "labels")
        raise AttributeError(f"The pool of task={vars(self).get('task')!r} has no `{name}`.{hint}")


def label_uncertainty(logits: Tensor) -> Uncertainty:
    """From one logit for each class that may apply."""
    finite_matrix("logits", logits)
    rows = []
    for block in logits.split(max(1, _BLOCK // logits.shape[1])):
        sure = block.float().abs()
        other = torch.sigmoid(-sure)  # the chance of the less likely side
        variance = (other * (1 - other)).sum(dim=1).clamp(min=_LEAST_DOUBT)
        entropy = (softplus(-sure) + sure * other).sum(dim=1)
        rows.append(torch.stack([2 * other.amax(dim=1), entropy, variance, variance]))
    return Uncertainty(*torch.cat(rows, dim=1))


def summarize_items(features: Tensor, logits: Tensor, where: Tensor) -> tuple[Tensor, Tensor]:
    """Reduce the tokens or pixels of each example to a row of features and a row of figures.

    The features are the items' mean, weighted by doubt. The figures are the number of items, their
    mean doubt and entropy, and how that doubt falls on the classes.

    Args:
        features: ``[examples, items, d]``.
        logits: ``[examples, items, classes]``.
        where: ``[examples, items]``, true for the items that get a label.
    """
    logits = logits.float().masked_fill(~where[..., None], 0)
    count = where.sum(dim=1, keepdim=True).clamp(min=1)
    g = (doubt(logits.flatten(0, 1)).view_as(where) + _LEAST_DOUBT) * where
    p = logits.softmax(dim=2)
    entropy = (-p.xlogy(p).sum(dim=2) * where).sum(dim=1, keepdim=True)
    total = g.sum(dim=1, keepdim=True)
    shares = (g / total.clamp(min=_LEAST_DOUBT))[:, None]
    mean = (shares @ features.float().masked_fill(~where[..., None], 0))[:, 0]
    return mean, torch.cat([count, total / count, entropy / count, (shares @ p)[:, 0]], dim=1)


def item_uncertainty(figures: Tensor) -> Uncertainty:
    """From the figures that ``summarize_items`` gives."""
    finite_matrix("logits", figures)
    count, margin, entropy = figures[:, :3].T
    g = (margin * count).clamp(min=_LEAST_DOUBT)
    return Uncertainty(margin, entropy, g, g)
