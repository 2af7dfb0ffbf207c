"""What the benchmarks of people's labels share: the command's linear head, and cleanlab's input."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from torch import Tensor, nn

from al_lightning.quality.head import HeadPrior
from al_lightning.selectors import Pool
from al_lightning.tasks.networks import Standardize
from benchmarks.data import Splits
from benchmarks.embedded import load

SEEDS = range(5)
_STEPS, _BATCH, _RATE, _DECAY = 300, 64, 2e-3, 0.01  # the command's defaults


@cache
def standardised(name: str) -> Splits:
    """The features as the command's head sees them."""
    data = load(name)
    scale = Standardize(data.train_x.shape[1:])
    scale.fit(data.train_x)
    return data._replace(train_x=scale(data.train_x), test_x=scale(data.test_x))


def train_head(
    pool: Pool, loss: Callable[[Tensor, Tensor], Tensor], prior: HeadPrior | None = None
) -> nn.Linear:
    """Train as the command does, without the cost of a Trainer."""
    torch.manual_seed(0)
    x, y = pool.features[pool.labeled], pool.labels
    head = nn.Linear(x.shape[1], pool.num_classes)
    nn.init.zeros_(head.weight)
    if prior is not None:
        centre = prior[:2]
        head.load_state_dict(dict(zip(("weight", "bias"), centre, strict=True)))
    optimizer = torch.optim.AdamW(head.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    batches: list[Tensor] = []
    while len(batches) < _STEPS:
        batches += torch.randperm(len(x)).split(_BATCH)[: max(1, len(x) // _BATCH)]
    for batch in batches[:_STEPS]:
        value = loss(head(x[batch]), y[batch])
        if prior is not None:
            for now, start in zip(head.parameters(), centre, strict=True):
                value = value + prior.strength / 2 * (now - start).square().sum()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
    return head.requires_grad_(False)


def percent_right(scores: Tensor | np.ndarray, truth: Tensor | np.ndarray) -> float:
    return round(100 * float(np.mean(np.asarray(scores).argmax(axis=1) == np.asarray(truth))), 2)


def cross_validated(
    x: np.ndarray, y: np.ndarray, c: float, others: np.ndarray | None = None
) -> np.ndarray:
    """Five-fold logistic regression's probabilities for ``x``, and then its mean for ``others``.

    ``c`` is scikit-learn's C for features of unit length.
    """
    others = x[:0] if others is None else others
    both = np.vstack([x, others]) / np.sqrt(np.square(x).sum(axis=1).mean())
    probabilities = np.zeros((len(both), y.max() + 1))
    for train, held in KFold(5, shuffle=True, random_state=0).split(x):
        model = LogisticRegression(C=c, max_iter=300, tol=1e-3).fit(both[train], y[train])
        rows = np.concatenate([held, np.arange(len(x), len(both))])
        probabilities[np.ix_(rows, model.classes_)] += model.predict_proba(both[rows])
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def as_matrix(votes: np.ndarray) -> np.ndarray:
    """``[voted examples, annotators]``, with NaN for no vote, as cleanlab takes them."""
    rows, columns = (np.unique(column, return_inverse=True)[1] for column in votes.T[:2])
    matrix = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    matrix[rows, columns] = votes[:, 2]
    return matrix


def crowdlab(matrix: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """CROWDLAB's consensus label for each row."""
    from cleanlab.multiannotator import get_label_quality_multiannotator

    quiet = {"return_detailed_quality": False, "return_annotator_stats": False, "verbose": False}
    found = get_label_quality_multiannotator(matrix, probabilities, **quiet)
    return found["label_quality"]["consensus_label"].to_numpy(int)
