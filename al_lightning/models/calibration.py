"""Making a model's confidences mean what they say."""

from collections.abc import Callable

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from al_lightning.models.learner import Learner
from al_lightning.tasks import Task
from al_lightning.tasks.base import Example, Target

Fit = Callable[[dict[int, Target]], Learner]
_FOLDS, _FEWEST, _ENOUGH = 5, 20, 1000  # the last two count labels that are held out
_HALF_TRUSTED = 100  # labels


@torch.no_grad()
def calibrate(learner: Learner, task: Task, labels: dict[int, Target], fit: Fit) -> None:
    """Scale its logits by the factor that best predicts labels which ``fit`` was not given.

    Chosen labels are harder than the pool, so their accuracy says little of the pool's. But how
    often a given margin is right carries over, and one factor states just that. A few labels
    overstate the doubt, since each is the only one in its region, so the factor is drawn towards 1.
    """
    if not task.has_class_chances or len(labels) < _FEWEST:
        return
    held, logits = list(labels), learner.held_out
    if logits is None:
        held, logits = _cross_validated(labels, fit)
    learner.sharpen(best_factor(task, logits, [labels[i] for i in held], len(labels)))


def best_factor(task: Task, logits: Tensor, held_out: list[Target], count: int) -> float:
    """For the logits of those labels. The higher ``count``, the less it is drawn towards 1."""
    loss = task.objective().loss
    targets = torch.stack([torch.as_tensor(task.encode(own, Example())) for own in held_out])
    found = minimize_scalar(lambda factor: float(loss(factor * logits, targets)), bounds=(0.1, 4))
    return found.x ** (count / (count + _HALF_TRUSTED))


def _cross_validated(labels: dict[int, Target], fit: Fit) -> tuple[list[int], Tensor]:
    indices, held, outputs = list(labels), list[int](), list[Tensor]()
    for fold in range(_FOLDS):
        if len(held) < _ENOUGH:
            own = set(rows := indices[fold::_FOLDS])
            outputs.append(fit({i: labels[i] for i in indices if i not in own}).outputs(rows))
            held += rows
    return held, torch.cat(outputs)
