"""Classifying by the classes' names, before there is any label."""

import torch
from torch import Tensor

_SHARPNESS = 2.5  # logits per standard deviation of the cosines


def zero_shot_head(features: Tensor, names: Tensor) -> tuple[Tensor, Tensor]:
    """The weights ``[K, d]`` and biases ``[K]`` that score an example by its cosine with each name.

    Some names are close to every example, so each class's mean over the pool is taken off. The
    cosines of some backbones differ by tenths and those of others by hundredths, so they are
    scaled by their spread.

    Args:
        features: The pool, as ``[N, d]`` of unit length.
        names: The classes' names or descriptions, as ``[K, d]`` of unit length.
    """
    names = names - names.mean(dim=0)  # what all classes share changes no probability
    centre = features.mean(dim=0)
    squares = sum(((rows - centre) @ names.T).square().sum() for rows in features.split(4096))
    spread = float(squares / (len(features) * len(names))) ** 0.5
    weights = names * (_SHARPNESS / spread if spread > 1e-6 else 0.0)
    return weights, -weights @ centre


def name_prior(features: Tensor, names: Tensor) -> Tensor:
    """The ``[N, K]`` probabilities that ``zero_shot_head`` gives the pool."""
    return torch.nn.functional.linear(features, *zero_shot_head(features, names)).softmax(dim=1)
