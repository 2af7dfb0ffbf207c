"""Telling augmentation that moves an image's pixels from the kind that only recolours them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from al_lightning.labels.ids import probes
from al_lightning.tasks.arrays import as_numpy

_READS = 4  # of each probe, so that even a rare flip shows
_LEAST_CORRELATION = 0.8


def moves_pixels(image: Callable[[int], Any], size: int, oracle: object) -> bool:
    """Whether reading an image flips, crops or warps it at random.

    Raises:
        ValueError: If it does and there is an ``oracle``, whose masks could not follow.
    """
    moves = any(_differ(*(image(index) for _ in range(_READS))) for index in probes(size))
    if moves and oracle is not None:
        raise ValueError(
            "The training set flips, crops or warps its images at random, and the oracle's masks "
            "would not move with them. Take that step out of the data set, and apply it to images "
            "and masks together in `on_after_batch_transfer` or `training_step`."
        )
    return moves


def _differ(*reads: Any) -> bool:
    first, *others = (np.atleast_2d(as_numpy(read)) for read in reads)
    for other in others:
        if other.shape != first.shape:
            return True
        if first.dtype.kind in "iuf" and not np.array_equal(first, other):
            pair = torch.stack([_outline(first), _outline(other)])
            if pair.corrcoef()[0, 1] < _LEAST_CORRELATION:
                return True
    return False


def _outline(pixels: np.ndarray) -> torch.Tensor:
    """Coarse steps in brightness. Brightness itself is too alike in a street and its mirror."""
    image = torch.tensor(pixels.astype(np.float32))
    if image.ndim == 3 and image.shape[2] <= 4 < len(image):
        image = image.movedim(2, 0)
    grey = image.reshape(-1, *image.shape[-2:]).mean(dim=0, keepdim=True)
    coarse = adaptive_avg_pool2d(grey, (min(16, grey.shape[1]), min(16, grey.shape[2])))[0]
    return torch.cat([coarse.diff(dim=dim).flatten() for dim in (0, 1)])
