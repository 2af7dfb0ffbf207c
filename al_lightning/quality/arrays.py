"""Tensors in and out, for code that computes in NumPy so as not to import torch."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]


def is_tensor(values: object) -> bool:
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    return torch is not None and isinstance(values, torch.Tensor)


def as_array(values: Any) -> NDArray[Any]:
    """An array of a list, or of a tensor on any device and in any precision."""
    if not is_tensor(values):
        return np.asarray(values)
    is_half = values.is_floating_point() and values.element_size() < 4
    return (values.float() if is_half else values).numpy(force=True)


def like(values: NDArray[Any], *inputs: Any) -> Any:
    """``values`` as a tensor beside the first tensor among ``inputs``, if there is one."""
    for given in filter(is_tensor, inputs):
        return sys.modules["torch"].as_tensor(values, device=given.device)
    return values


def blocks(size: int, width: int) -> list[slice]:
    """Split ``size`` rows of ``width`` numbers, so that no temporary array is large."""
    step = max(64, 2**21 // width)
    return [slice(start, start + step) for start in range(0, size, step)]


def softmax_(scores: Floats) -> Floats:
    """Turn each row into probabilities, in place."""
    scores -= scores.max(axis=1, keepdims=True)
    np.exp(np.maximum(scores, -60, out=scores), out=scores)  # subnormal numbers are slow
    scores /= scores.sum(axis=1, keepdims=True)
    return scores
