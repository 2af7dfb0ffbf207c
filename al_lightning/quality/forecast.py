"""The accuracy that twice the labels would bring, as a range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from al_lightning.quality.audit import Estimate

# The next doubling changes the log of the error by between a·s + b of the first pair and of the
# second, where s is its change over the last one. benchmarks/audit.py tests the range, within
# the limits below.
_BEST_CASE, _WORST_CASE = (1.0, -0.25), (0.3, 0.08)
_FEWEST_ROUNDS = 4
_LABELS_PER_CLASS = (5, 200)
_ACCURACY = (0.4, 0.97)
_STEEPEST = -1.0


class Forecast(NamedTuple):
    labels: int
    low: float
    high: float


def forecast(
    history: Sequence[tuple[int, float]], *, num_classes: int, estimate: Estimate | None = None
) -> Forecast | None:
    """Extend a learning curve to twice its last number of labels.

    Args:
        history: Each round's number of training labels, and its accuracy as a fraction.
        estimate: The last round's, if the accuracies are estimates. Its interval widens the range.

    Returns:
        None for a curve unlike those that the range was tested on.

    >>> curve = [(50, 0.70), (100, 0.77), (150, 0.80), (200, 0.82)]
    >>> labels, low, high = forecast(curve, num_classes=10)
    >>> labels, round(low, 2), round(high, 2)
    (400, 0.82, 0.89)
    """
    curve = {labels: value for labels, value in history if labels > 0 and math.isfinite(value)}
    if len(curve) < _FEWEST_ROUNDS:
        return None
    labels, accuracies = np.array(sorted(curve.items())).T
    last, earlier = labels[-1], np.flatnonzero(labels <= labels[-1] / 2)
    if not (
        len(earlier)
        and _LABELS_PER_CLASS[0] <= last / num_classes <= _LABELS_PER_CLASS[1]
        and _ACCURACY[0] <= accuracies[-1] <= _ACCURACY[1]
        and accuracies.max() < 1
    ):
        return None
    recent = slice(earlier[-1], None)
    slope, level = np.polyfit(np.log2(labels[recent] / last), np.log(1 - accuracies[recent]), 1)
    if not _STEEPEST <= slope <= -_STEEPEST / 10:
        return None
    best, worst = (a * slope + b for a, b in (_BEST_CASE, _WORST_CASE))
    middle, radius = level + (best + worst) / 2, (worst - best) / 2
    up = down = 0.0
    if estimate is not None:
        errors = 1 - np.array([estimate.low, estimate.value, estimate.high])
        up, down = np.diff(np.log(errors.clip(1e-9)))
    low = 1 - math.exp(middle + math.hypot(radius, up))
    high = 1 - math.exp(middle - math.hypot(radius, down))
    # A wide range is shown too. A small audit gives a narrow one only when it flatters the model.
    return Forecast(2 * int(last), max(low, 0.0), high)
