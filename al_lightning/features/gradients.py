"""Features for regression: a sketch of the output's gradient in the last linear layers.

Two examples are alike if a step of training on one changes the prediction for the other. For
numbers, that tells more than the last hidden layer does (Holzmüller et al., arXiv 2203.09410).
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from al_lightning.features.tracing import first_input

MOST_LAYERS = 4
_WIDTH = 256


def with_gradients(
    layers: Sequence[nn.Module], run: Callable[[], tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """Call ``run``, and put the sketch for ``layers`` in place of the features that it gives.

    A layer's gradient is the outer product of its input a and the slope δ at its output. With
    random signs R and S, (a R) ∘ (δ S) keeps the inner products of those on average. Nothing before
    the first of ``layers`` is differentiated, and no parameter gets a gradient.
    """
    calls: list[tuple[Tensor, Tensor]] = []

    def note(_: nn.Module, args: tuple, kwargs: dict, output: Tensor) -> Tensor:
        torch.set_grad_enabled(True)
        given, probe = first_input(args, kwargs), torch.zeros_like(output, requires_grad=True)
        assert given is not None
        calls.append((given.detach().flatten(1).float(), probe))
        return output + probe  # the output itself may be changed in place

    with ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(note, with_kwargs=True))
        features, outputs = run()
    if not outputs.requires_grad:
        return features.detach(), outputs
    probes, ones = [probe for _, probe in calls], torch.ones_like(outputs)
    slopes = torch.autograd.grad(outputs, probes, ones, materialize_grads=True)
    with torch.autocast(outputs.device.type, enabled=False):
        terms = [
            _sketch(pad(given, (0, 1), value=1.0), 2 * at) * _sketch(slope.flatten(1), 2 * at + 1)
            for at, ((given, _), slope) in enumerate(zip(calls, slopes, strict=True))
        ]
    return torch.stack(terms).sum(dim=0) / _WIDTH**0.5, outputs.detach()


def _sketch(rows: Tensor, seed: int) -> Tensor:
    return rows.float() @ _signs(rows.shape[1], seed, rows.device)


@lru_cache(4 * MOST_LAYERS)
def _signs(size: int, seed: int, device: torch.device) -> Tensor:
    bits = torch.randint(2, (size, _WIDTH), generator=torch.Generator().manual_seed(seed))
    return (2 * bits - 1).to(device, torch.float32)
