"""Classifying by the classes' names, before there is any label."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from al_lightning.features.stored import Features, sample
from al_lightning.tasks.networks import network

_SHARPNESS = 2.5  # logits per standard deviation of the cosines


def class_texts(
    names: list[str], descriptions: Mapping[str, str], *, for_images: bool
) -> list[str] | None:
    """What to embed for each class, or None if over a third have only a code, such as "3".

    >>> class_texts(["lost_card", "PinReset", "B"], {"B": "a bill"}, for_images=False)
    ['lost card', 'Pin Reset', 'a bill']
    """
    texts, codes = [], 0
    for name in names:
        words = re.sub(r"_+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).strip()
        is_word = re.search(r"[^\W\d]{2}|[^\W\x00-\u2fff]", words)  # in Chinese, one sign is
        if description := descriptions.get(name):
            texts.append(f"{words}: {description}" if is_word and not for_images else description)
        else:
            texts.append(f"a photo of a {words}" if for_images else words)
            codes += not is_word
    return texts if 3 * codes <= len(names) else None


def zero_shot_network(pool: Features, names: Tensor) -> nn.Module:
    """The network "linear", set to score an example by its cosine with each name.

    Some names are close to every example, so each class's mean over the pool is taken off. The
    cosines of some backbones differ by tenths and those of others by hundredths, so they are
    scaled by their spread.

    Args:
        pool: Its features, as ``[N, d]`` of unit length.
        names: The classes' names or descriptions, as ``[K, d]`` of unit length.
    """
    features = sample(pool)
    names = names - names.mean(dim=0)  # what all classes share changes no probability
    centre = features.mean(dim=0)
    squares = sum(((rows - centre) @ names.T).square().sum() for rows in features.split(4096))
    spread = float(squares / (len(features) * len(names))) ** 0.5
    weights = names * (_SHARPNESS / spread if spread > 1e-6 else 0.0)
    with torch.random.fork_rng(devices=[]):
        layers = network("linear", centre.shape, len(names)).requires_grad_(False)
    layers[-1].load_state_dict({"weight": weights, "bias": -weights @ centre})
    return layers


def name_prior(features: Features, names: Tensor) -> Tensor:
    """The ``[N, K]`` probabilities that ``zero_shot_network`` gives the pool."""
    model, prior = zero_shot_network(features, names), torch.empty(len(features), len(names))
    for rows, inputs in zip(prior.split(4096), features.split(4096), strict=True):
        rows.copy_(model(inputs).softmax(dim=1))
    return prior
