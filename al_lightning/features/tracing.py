"""Watching someone else's model run on a batch: its layers' calls, and what becomes of the labels.

From such a record, the model's last layers can also be run again without the others.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import Metric

from al_lightning.features.batches import FieldPath, field_at, fields, inputs, leaves, replace_at
from al_lightning.tasks.base import Loss

Route = Callable[[Any], Any]  # runs the model on a batch
Pair = tuple[Tensor, Tensor]  # features and outputs
Step = Callable[[Tensor], Any]

# What may be done to labels on their way to the loss.
CONVERSIONS = {"__get__", "__len__", "size", "dim", "to", "float", "long", "view", "reshape"}
CONVERSIONS |= {"squeeze", "unsqueeze", "flatten", "type", "type_as", "contiguous", "double"}
# What a `forward` commonly does between two layers.
_BETWEEN: tuple[Step, ...] = (
    lambda x: x,
    *(F.relu, F.gelu, F.silu, F.leaky_relu, F.elu, F.normalize, torch.tanh, torch.sigmoid),
    lambda x: x.flatten(1),
    lambda x: x.flatten(1).relu(),
)


class Leave(BaseException):
    """Ends a pass through the model early. User code that catches Exception lets it through."""


@dataclass
class Call:
    """One run of a layer. The calls that it made come after it, and before number ``end``.

    Attributes:
        input: Its first argument, if that is a tensor.
        has_one_argument: Whether it can be run again on that alone.
        end: None if the pass was left before the layer had finished.
    """

    layer: nn.Module
    input: Tensor | None
    has_one_argument: bool
    output: Any = None
    end: int | None = None


class Trace(NamedTuple):
    """A pass through the model, up to where it first used the labels.

    Attributes:
        judged: The other tensors that were given to ``loss``, the function that took the labels.
        returned: None if the pass got that far.
    """

    calls: list[Call]
    loss: Loss
    judged: list[Tensor]
    returned: Any


class WatchedLabels(Tensor):
    """A batch's labels, or what has been made of them, while ``watching`` follows them."""


# Ways into the model


def forward_routes(module: LightningModule, batch: Any, path: FieldPath) -> Iterator[Route]:
    """The ways in which ``forward`` is commonly called, likeliest first."""
    if not is_overridden("forward", module):
        return
    key, parameters = path[0], inspect.signature(module.forward).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def by_name(value: Any) -> Any:
        parts = fields(value) or {}
        if hasattr(value, "_fields"):
            parts = {name: value[at] for at, name in enumerate(value._fields) if at != key}
        names = [name for name in parts if name != key and (takes_any or name in parameters)]
        return module(**{name: parts[name] for name in names})

    if not isinstance(batch, tuple | list):
        yield from (by_name, module) if fields(batch) is not None else (module,)
    elif isinstance(key, int):
        if hasattr(batch, "_fields") and set(batch._fields) & set(parameters):
            yield by_name
        if isinstance(batch[0], Mapping):
            yield lambda batch: by_name(batch[0])
        yield lambda batch: module(*batch[:key])
        if key < len(batch) - 1:
            yield lambda batch: module(*inputs(batch, key))
    yield lambda batch: module(inputs(batch, key)[0])
    if hasattr(batch, "_fields"):
        yield module


def step_routes(module: LightningModule, names: tuple[str, ...]) -> Iterator[Route]:
    for name in names:
        if is_overridden(name, module):
            step = getattr(module, name)
            parameters = list(inspect.signature(step).parameters.values())[1:]
            indices = [0 for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
            yield partial(_call_step, step, indices)


def _call_step(step: Callable[..., Any], indices: list[int], batch: Any) -> Any:
    return step(batch, *indices)


# Recording a pass


@contextmanager
def recording(layers: Iterable[nn.Module]) -> Iterator[list[Call]]:
    """Collect the calls of ``layers``, in the order in which they begin."""
    calls: list[Call] = []

    def enter(layer: nn.Module, args: tuple, kwargs: dict) -> None:
        calls.append(Call(layer, _copy(first_input(args, kwargs)), len(args) == 1 and not kwargs))

    def leave(layer: nn.Module, _: tuple, output: Any) -> None:
        call = next(call for call in reversed(calls) if call.layer is layer and call.end is None)
        call.output, call.end = _copy(output), len(calls)

    with ExitStack() as hooks:
        for layer in layers:
            if not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(layer.register_forward_hook(leave))
        yield calls


def watching(batch: Any, path: FieldPath, note: Callable[[str, Any, dict], bool]) -> Any:
    """``batch``, with labels that report each torch function that is given them.

    ``note(name, args, kwargs)`` says whether the function's result is to be watched too.
    """

    class Watched(WatchedLabels):
        @classmethod
        def __torch_function__(
            cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if note(func.__name__, args, kwargs or {}):
                return super().__torch_function__(func, types, args, kwargs)
            return Tensor.__torch_function__(func, (), args, kwargs)

    return replace_at(batch, path, field_at(batch, path).as_subclass(Watched))


def trace(
    module: nn.Module,
    route: Route,
    batch: Any,
    path: FieldPath | None,
    head_layers: tuple[type[nn.Module], ...],
) -> Trace:
    """Run ``route`` until it uses the labels at ``path``, so that no loss or metric counts it.

    It records the layers that are or hold ``head_layers``. Until one of those has run, a use of the
    labels is no loss.
    """
    loss, operands, is_used, returned = Loss(), list[Any](), False, None

    def leave(found: Loss, given: list[Any]) -> None:
        nonlocal loss, operands
        loss, operands = found, given
        raise Leave

    def note(name: str, args: Any, kwargs: dict) -> bool:
        nonlocal is_used
        is_used = True
        heads = (call for call in calls if isinstance(call.layer, head_layers) and call.end)
        if name not in CONVERSIONS and any(heads):
            leave(Loss(name, kwargs.get("ignore_index")), [*args, *kwargs.values()])
        return True

    def metric(*args: Any, **_: Any) -> None:
        leave(Loss("metric"), [part for _, part in leaves(args)])

    has_labels = path is not None and isinstance(field_at(batch, path), Tensor)
    if path and has_labels:
        batch = watching(batch, path, note)
    holders = [
        layer
        for layer in module.modules()
        if any(isinstance(inner, head_layers) for inner in layer.modules())
    ]
    with uncounted(module, metric), recording(holders) as calls, suppress(Leave):
        returned = route(batch)
    loss = loss._replace(ignores_labels=has_labels and not (is_used or loss.name))
    judged = [x for x in operands if isinstance(x, Tensor) and not isinstance(x, WatchedLabels)]
    return Trace(calls, loss, judged, returned)


@contextmanager
def uncounted(
    module: nn.Module, metric: Callable[..., Any] = lambda *_, **__: torch.zeros(())
) -> Iterator[None]:
    """Keep a batch out of a step's lists of results, and put ``metric`` in its metrics' place."""
    own = vars(module)
    notes = {k: v for k, v in own.items() if k[0] != "_" and isinstance(v, list | dict | set | int)}
    own.update({name: copy.copy(value) for name, value in notes.items()})
    with ExitStack() as stack:
        stack.callback(own.update, notes)
        for layer in module.modules():
            for name in ("forward", "update") if isinstance(layer, Metric) else ():
                stack.enter_context(overridden(layer, name, metric))
        yield


@contextmanager
def overridden(instance: object, name: str, value: Any) -> Iterator[None]:
    """Hide a method of ``instance`` behind ``value``, and leave no trace afterwards."""
    own = vars(instance)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        own.pop(name, None)
        own.update(before)


def first_input(args: tuple, kwargs: dict) -> Tensor | None:
    first = next(iter((*args, *kwargs.values())), None)
    return first if isinstance(first, Tensor) else None


def _copy(value: Any) -> Any:
    """Later layers may work in place. Copying the labels would count as a use of them."""
    is_plain = isinstance(value, Tensor) and not isinstance(value, WatchedLabels)
    return value.clone() if is_plain and value.layout == torch.strided else value


# Running the last layers again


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


def find_tail(
    calls: list[Call], first: int, result: Pair, check: Callable[[Tail, Tensor], Pair]
) -> tuple[Tail, int] | None:
    """The shortest tail that holds call number ``first``, and the number of its own first call.

    It counts only if ``check(tail, x)`` gives the ``result`` of the recorded pass.
    """
    around = [at for at in range(first, -1, -1) if (calls[at].end or len(calls)) > first]
    for start in around:
        x, layer = calls[start].input, calls[start].layer
        if x is None or not calls[start].has_one_argument or x.shape[:1] != result[0].shape[:1]:
            continue
        with suppress(Exception):  # a layer may need what the code around it sets up
            tail = _tail_from(calls, start, result)
            is_once = sum(call.layer is layer for call in calls[:start]) == 0
            if tail and is_once and all(map(agree, check(tail, x.detach().clone()), result)):
                return tail, start
    return None


def agree(first: Any, second: Any) -> bool:
    """Whether they are equal but for rounding, which changes with the size of a batch."""
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return False
    if first.shape != second.shape:
        return False
    tolerance = 2e-2 if min(first.element_size(), second.element_size()) < 4 else 1e-4
    a, b = first.detach().float().cpu(), second.detach().float().cpu()
    return bool((a - b).abs().max() <= tolerance * b.abs().max())


def _tail_from(calls: list[Call], start: int, result: Pair) -> Tail | None:
    call = calls[start]
    steps: list[Step] = [call.layer]
    while call.end is not None and call.end < len(calls):
        given, call = call.output, calls[call.end]
        if not (isinstance(given, Tensor) and call.has_one_argument):
            return None
        between = (each for each in _BETWEEN if agree(each(given), call.input))
        if (step := next(between, None)) is None:
            return None
        steps += [step, call.layer]
    last_first = [call for call in reversed(calls[start:]) if call.has_one_argument]
    features = next((c.layer for c in last_first if agree(_rows(c.input), result[0])), None)
    outputs = next((c.layer for c in last_first if agree(_rows(c.output), result[1])), None)
    return None if features is None or outputs is None else Tail(steps, features, outputs)


def _rows(value: Any) -> Tensor | None:
    return value.flatten(1) if isinstance(value, Tensor) and value.ndim > 1 else None
