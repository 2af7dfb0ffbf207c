"""Keeping what a frozen backbone gave for each example, for as long as it provably stays frozen."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from al_lightning.features.tracing import Call, Pair, Tail, find_tail

_MOST_BYTES = 2**31  # in each process
_CHANGES = 2  # one may be the loading of pretrained weights. After this many, nothing is kept
_INTEGERS = {1: torch.uint8, 2: torch.int16}


class BackboneCache:
    """The input of ``tail`` for each example that has been through the layers before it.

    ``holds`` compares every parameter and buffer of those layers with what it was. The caller must
    also run a few of the examples again, which shows a change in anything else.
    """

    def __init__(self, backbone: list[nn.Module], tail: Tail) -> None:
        self.tail, self._backbone = tail, backbone
        self._checksums: list[int] | None = None
        self._changes = self._count = 0
        self._values: Tensor | None = None
        self._slots = np.empty(0, dtype=np.int32)  # each example's row of `_values`, or −1

    @property
    def is_on(self) -> bool:
        return self._changes < _CHANGES

    def holds(self, indices: np.ndarray) -> np.ndarray:
        """Which of the ascending ``indices`` it has, as the backbone would give them now."""
        before, self._checksums = self._checksums, self._backbone_checksums()
        if before not in (None, self._checksums):
            self.distrust()
        if len(indices) and (missing := indices[-1] + 1 - len(self._slots)) > 0:
            self._slots = np.pad(self._slots, (0, missing), constant_values=-1)
        return self._slots[indices] >= 0

    def distrust(self) -> None:
        self._changes += 1
        self._values, self._count = None, 0
        self._slots.fill(-1)

    def add(self, indices: np.ndarray, values: Tensor) -> None:
        """Keep as many as there is room for. ``holds`` must have been asked about them."""
        if self._values is None:
            # The system lends memory as it is written to. Under `deterministic=True`, torch
            # writes to all of an empty tensor at once, and NumPy never does.
            room = min(_MOST_BYTES // values[0].nbytes, 2**31 - 1)
            memory = torch.from_numpy(np.empty((room, values[0].nbytes), np.uint8))
            self._values = memory.view(values.dtype).view(room, *values.shape[1:])
        if values.shape[1:] != self._values.shape[1:]:  # padding makes them depend on their batch
            self._changes = _CHANGES
            return
        start = self._count
        self._count = min(start + len(indices), len(self._values))
        self._values[start : self._count] = values[: self._count - start]
        self._slots[indices[: self._count - start]] = np.arange(start, self._count)

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        assert self._values is not None
        return self._values[torch.from_numpy(self._slots[indices]).long()]

    def _backbone_checksums(self) -> list[int]:
        return [
            _checksum(value)
            for layer in self._backbone
            for value in (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
            if not is_lazy(value)
        ]


def find_backbone(
    calls: list[Call], result: Pair, run: Callable[[Tail, Tensor], Pair], *, holding: Any = ()
) -> BackboneCache | None:
    """From a pass that was recorded ``with_gradients``: a cache, if no gradient gets far back.

    Its tail also has every call of the layers in ``holding``.
    """
    cuts = [
        at
        for at, call in enumerate(calls)
        if call.has_one_argument and call.input is not None and not call.input.requires_grad
        if isinstance(call.output, Tensor) and call.output.requires_grad
    ]
    held = [at for at, call in enumerate(calls) if call.layer in holding]
    if not cuts or (found := find_tail(calls, min(cuts[-1:] + held), result, run)) is None:
        return None
    tail, start = found
    ended = [call for call in calls[:start] if call.end is not None and call.end <= start]
    if not any(True for call in ended for _ in call.layer.parameters()):
        return None
    # A layer around the tail counts with its own parameters, and one that has ended with all.
    backbone = {call.layer for call in calls[:start]}
    backbone |= {layer for call in ended for layer in call.layer.modules()}
    return BackboneCache(list(backbone), tail)


@contextmanager
def with_gradients(module: nn.Module, optimizers: Iterable[Any]) -> Iterator[None]:
    """Let gradients show what depends on the parameters that ``optimizers`` train."""
    trained = {p for each in optimizers for group in each.param_groups for p in group["params"]}
    with ExitStack() as stack, torch.enable_grad():
        for parameter in module.parameters():
            if parameter.requires_grad and parameter not in trained and not is_lazy(parameter):
                stack.callback(parameter.requires_grad_(False).requires_grad_, True)
        yield


def _checksum(value: Tensor) -> int:
    """The sum of its bits as integers, which no rounding hides a change from."""
    flat = value.detach().to_dense().contiguous().view(-1)
    return int(flat.view(_INTEGERS.get(flat.element_size(), torch.int32)).sum(dtype=torch.int64))
