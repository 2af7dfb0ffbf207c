"""The last layers of someone else's model, as a function that can be run without the others."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Pair = tuple[Tensor, Tensor]  # features and outputs
Step = Callable[[Tensor], Any]

# What a `forward` commonly does between two layers.
_BETWEEN: tuple[Step, ...] = (
    lambda x: x,
    *(F.relu, F.gelu, F.silu, F.leaky_relu, F.elu, F.normalize, torch.tanh, torch.sigmoid),
    lambda x: x.flatten(1),
    lambda x: x.flatten(1).relu(),
)


@dataclass
class Call:
    """One run of a layer. The calls that it made come after it, and before number ``end``.

    Attributes:
        input: Its argument, if that is one tensor.
        end: None if the pass was left before the layer had finished.
    """

    layer: nn.Module
    input: Tensor | None
    output: Tensor | None = None
    end: int | None = None


class Tail:
    """Called as ``tail(x) -> (features, outputs)``, where ``x`` is what ``entry`` is given."""

    def __init__(self, steps: list[Step], features: nn.Module, outputs: nn.Module) -> None:
        self._steps, self._features, self._outputs = steps, features, outputs
        whole = [step for step in steps if isinstance(step, nn.Module)]
        self.entry = whole[0]
        self.layers = {layer for step in whole for layer in step.modules()}

    def __call__(self, x: Tensor) -> Pair:
        """``x`` may be overwritten."""
        outputs: list[Tensor] = []
        hook = self._outputs.register_forward_hook(lambda _, __, out: outputs.append(out.clone()))
        with hook, inputs_of(self._features) as features:
            for step in self._steps:
                x = step(x)
        return features[-1].flatten(1), outputs[-1].flatten(1)


@contextmanager
def inputs_of(layer: nn.Module) -> Iterator[list[Tensor]]:
    """Collect a copy of what each call of ``layer`` is given."""
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, args: seen.append(args[0].clone())):
        yield seen


@contextmanager
def recording(module: nn.Module) -> Iterator[list[Call]]:
    """Collect the calls of every layer, in the order in which they begin."""
    calls: list[Call] = []

    def enter(layer: nn.Module, args: tuple, kwargs: dict) -> None:
        calls.append(Call(layer, _copy(args[0]) if len(args) == 1 and not kwargs else None))

    def leave(layer: nn.Module, _: tuple, output: Any) -> None:
        call = next(call for call in reversed(calls) if call.layer is layer and call.end is None)
        call.output, call.end = _copy(output), len(calls)

    with ExitStack() as hooks:
        for layer in module.modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(layer.register_forward_hook(leave))
        yield calls


def find_tail(
    calls: list[Call], first: int, result: Pair, check: Callable[[Tail, Tensor], Pair]
) -> tuple[Tail, int] | None:
    """The shortest tail that holds call number ``first``, and the number of its own first call.

    It counts only if ``check(tail, x)`` gives the ``result`` of the recorded pass.
    """
    around = [at for at in range(first, -1, -1) if (calls[at].end or len(calls)) > first]
    for start in around:
        x, layer = calls[start].input, calls[start].layer
        if x is None or x.shape[:1] != result[0].shape[:1]:
            continue
        with suppress(Exception):  # a layer may need what the code around it sets up
            tail = _tail_from(calls, start, result)
            is_once = sum(call.layer is layer for call in calls[:start]) == 0
            if tail and is_once and all(map(agree, check(tail, x.detach().clone()), result)):
                return tail, start
    return None


def agree(first: Tensor | None, second: Tensor | None) -> bool:
    """Whether they are equal but for rounding, which changes with the size of a batch."""
    if first is None or second is None or first.shape != second.shape:
        return False
    tolerance = 2e-2 if min(first.element_size(), second.element_size()) < 4 else 1e-4
    a, b = first.detach().float().cpu(), second.detach().float().cpu()
    return bool((a - b).abs().max() <= tolerance * b.abs().max())


def _tail_from(calls: list[Call], start: int, result: Pair) -> Tail | None:
    call = calls[start]
    steps: list[Step] = [call.layer]
    while call.end is not None and call.end < len(calls):
        given, call = call.output, calls[call.end]
        between = (
            each for each in _BETWEEN if given is not None and agree(each(given), call.input)
        )
        if (step := next(between, None)) is None:
            return None
        steps += [step, call.layer]
    last_first = calls[start:][::-1]
    features = next((c.layer for c in last_first if agree(_rows(c.input), result[0])), None)
    outputs = next((c.layer for c in last_first if agree(_rows(c.output), result[1])), None)
    return None if features is None or outputs is None else Tail(steps, features, outputs)


def _rows(value: Tensor | None) -> Tensor | None:
    return value.flatten(1) if value is not None and value.ndim > 1 else None


def _copy(value: Any) -> Tensor | None:
    """Later layers may work in place."""
    return value.clone() if isinstance(value, Tensor) and value.layout == torch.strided else None
