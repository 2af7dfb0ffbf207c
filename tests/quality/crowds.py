"""Synthetic pools and annotators."""

import numpy as np
import torch

from al_lightning.selectors import Pool


def blobs(size, classes, *, spread=0.6, width=8, seed=0):
    random = np.random.default_rng(seed)
    truth = np.arange(size) % classes
    centres = 2 * np.eye(classes, width)
    return (centres[truth] + spread * random.standard_normal((size, width))).astype("f"), truth


def answers(truth, accuracy, classes, seed=0):
    """Each is right with probability ``accuracy``, and otherwise names any other class."""
    random = np.random.default_rng(seed)
    other = (truth + random.integers(1, classes, truth.shape)) % classes
    return np.where(random.random(truth.shape) < accuracy, truth, other)


def votes_by(accuracies, truth, classes, seed=0):
    """Every annotator answers every example."""
    example, annotator = np.indices((len(truth), len(accuracies))).reshape(2, -1)
    labels = answers(truth[example], np.array(accuracies)[annotator], classes, seed)
    return np.stack([example, annotator, labels], axis=1)


def pool_of(features, labels, classes):
    """The first rows are labelled."""
    labeled = range(len(labels))
    return Pool(torch.as_tensor(features), labeled=labeled, labels=labels, num_classes=classes)
