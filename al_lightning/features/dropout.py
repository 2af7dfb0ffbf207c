"""Monte Carlo dropout: how much a model's predictions differ between masks."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from al_lightning.features.tracing import Pair, Tail, agree, find_tail, inputs_of, recording
from al_lightning.selectors.uncertainty import Bald
from al_lightning.tasks.classification.task import as_logits

_MASKS = 2**16  # each is a stretch of one random vector, which is far cheaper than a new draw
_BLOCK = 2**19  # numbers in the widest layer of a tail, up to which passes are run together


class Dropout:
    """Runs a model ``passes`` more times with its dropout layers on, and all others as they are.

    A mask depends on the example and the seed, and not on the batch or the rank that it is in.

    Attributes:
        tail: The layers from the first dropout on, if they can be run without the others.
    """

    def __init__(self, module: nn.Module, passes: int) -> None:
        self._module, self._passes = module, passes
        self.layers = {layer for layer in module.modules() if _mask_dimensions(layer) is not None}
        self.tail: Tail | None = None
        self._growth = 1.0  # the tail's widest layer, over its input
        self._vectors: dict[tuple[Any, ...], Tensor] = {}

    def probe(self, run: Callable[[], Any], size: int, *, may_split: bool) -> None:
        """Check that ``run``, which embeds a batch of ``size`` rows, meets a dropout layer."""
        keys = np.arange(size, dtype=np.uint64)
        with self._masking(keys), recording(self._module.modules()) as calls:
            result = run()
        found = [at for at, call in enumerate(calls) if call.layer in self.layers]
        if not found or result[1] is None:
            lacks = "`embed` returns no logits" if found else "no such layer runs before its head"
            raise ValueError(
                f"`Bald` compares the logits under several masks of the model's `nn.Dropout` "
                f"layers, but {lacks}. `F.dropout` and a rate of 0 don't count. Add one, or use "
                "another selector."
            )
        self.layers = {calls[at].layer for at in found}

        def check(tail: Tail, x: Tensor) -> Pair:
            with self._masking(keys):
                return tail(x)

        if may_split and (split := find_tail(calls, found[0], result, check)):
            self.tail, start = split
            values = (x for call in calls[start:] for x in (call.input, call.output))
            sizes = [x.numel() for x in values if isinstance(x, Tensor)]
            self._growth = max(sizes) / sizes[0]

    def __call__(
        self, run: Callable[[], Pair], indices: np.ndarray, seed: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What ``run`` gives without dropout, and a column of the passes' disagreement."""
        keys = _mixed(_mixed(indices.astype(np.uint64) + np.uint64(seed)) + _column(self._passes))
        with ExitStack() as stack:
            entered = stack.enter_context(inputs_of(self.tail.entry)) if self.tail else []
            stack.enter_context(self._masking(None))
            features, outputs = run()
            # Training may have opened a way around the tail, such as a gate that began at zero.
            if self.tail and entered and not agree(self.tail(entered[0].clone())[1], outputs):
                self.tail, entered = None, []
        samples = []
        step = max(1, int(_BLOCK / self._growth / entered[0].numel())) if entered else 1
        for start in range(0, self._passes, step):
            some = keys[start : start + step]
            with self._masking(some.ravel()):
                if self.tail and entered:
                    samples.append(self.tail(torch.cat([entered[0]] * len(some)))[1])
                else:
                    samples.append(run()[1])
        logits = as_logits(torch.cat(samples)).view(self._passes, len(indices), -1)
        return features, outputs, Bald.disagreement(logits.transpose(0, 1)).unsqueeze(1)

    @contextmanager
    def _masking(self, keys: np.ndarray | None) -> Iterator[None]:
        """Mask each row by its key. None turns off even a layer that is always on, as baal's."""
        turns = count()

        def mask(layer: Any, args: tuple, kwargs: dict, _: Any) -> Tensor:
            x = (*args, *kwargs.values())[0]
            if keys is None:
                return x
            # The rows may be tokens or nodes, and not examples.
            own = keys if len(x) == len(keys) else keys[0] + _column(len(x))[:, 0]
            starts = _mixed(own + np.uint64(next(turns))) % np.uint64(_MASKS)
            shape = x.shape[1:2] if _mask_dimensions(layer) else x.shape[1:]
            masks = self._vector(layer.p, shape.numel(), x).unfold(0, shape.numel(), 1)
            masks = masks.index_select(0, torch.from_numpy(starts.astype(np.int64)).to(x.device))
            return x * masks.view(len(x), *shape, *[1] * (x.ndim - 1 - len(shape)))

        with ExitStack() as hooks:
            for layer in self.layers:  # first, so that other hooks see the masked output
                hook = layer.register_forward_hook(mask, with_kwargs=True, prepend=True)
                hooks.enter_context(hook)
            yield

    def _vector(self, rate: float, width: int, like: Tensor) -> Tensor:
        """Zeros at ``rate``, and 1 / (1 − rate) elsewhere. A longer one begins alike."""
        key = (rate, like.dtype, like.device)
        if key not in self._vectors or len(self._vectors[key]) < _MASKS + width:
            is_kept = np.random.default_rng(0).random(_MASKS + width) >= rate
            self._vectors[key] = torch.from_numpy(is_kept / (1 - rate)).to(like)
        return self._vectors[key]


def _mask_dimensions(layer: nn.Module) -> int | None:
    """0 for dropout of single numbers, more for that of whole channels, and else None."""
    for kind in type(layer).__mro__:
        if (name := re.fullmatch(r"(?:Consistent)?Dropout(?:(\d)d)?", kind.__name__)) is not None:
            return int(name[1] or 0) if 0 < getattr(layer, "p", 0) < 1 else None
    return None


def _column(size: int) -> np.ndarray:
    return np.arange(size, dtype=np.uint64)[:, None]


def _mixed(keys: np.ndarray) -> np.ndarray:
    """A hash of each key: the last steps of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))
