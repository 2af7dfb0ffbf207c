"""Watching someone else's model run on a batch, to see which layer's output is its prediction."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchmetrics import Metric

from al_lightning.features.batches import FieldPath, field_at, fields, inputs, leaves, replace_at
from al_lightning.tasks.base import Loss

Route = Callable[[Any], Any]  # runs the model on a batch

_READINGS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda logits: logits,
    lambda logits: logits.log_softmax(dim=-1),
    lambda logits: logits.softmax(dim=-1),
    lambda logits: logits.sigmoid(),
    lambda logits: logits.argmax(dim=-1),
)
# What may be done to labels on their way to the loss.
CONVERSIONS = {"__get__", "__len__", "size", "dim", "to", "float", "long", "view", "reshape"}
CONVERSIONS |= {"squeeze", "unsqueeze", "flatten", "type", "type_as", "contiguous", "double"}
_CONVOLUTIONS = (nn.Conv2d, nn.ConvTranspose2d)


class Leave(BaseException):
    """Ends a pass through the model early. User code that catches Exception lets it through."""


class _Call(NamedTuple):
    """One run of a layer. The calls that it made are those from ``first_inside`` up to itself."""

    layer: nn.Module
    input: Tensor | None
    output: Any
    first_inside: int


class Trace(NamedTuple):
    """A pass through the model, up to where it first used the labels.

    Attributes:
        head: The call that gave the logits.
        repeats: How often its layer had run by then.
        pooler: Where the head scores every token, the layer that keeps one token's logits.
        loss: The function that was given the labels.
        row_layers: The linear layers up to the head that were given one row for each example.
    """

    head: _Call
    repeats: int
    pooler: nn.Module | None
    logits: Tensor
    returned: Any
    loss: Loss
    row_layers: tuple[nn.Module, ...] = ()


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


def trace_route(
    module: nn.Module, route: Route, batch: Any, path: FieldPath | None, item: str
) -> Trace | None:
    """Run ``route`` until it uses the labels at ``path``, so that no loss or metric counts it.

    ``item`` is what the head scores, as ``Task.item`` names it.
    """
    calls, judged, returned, loss = _watch(module, route, batch, path, item)
    if item == "pixel":
        return _convolution_among(calls, judged, returned, loss)
    return _head_among(calls, judged, returned, loss, pools=item == "example")


def trace_loss(module: nn.Module, route: Route, batch: Any, path: FieldPath, item: str) -> Loss:
    return _watch(module, route, batch, path, item)[3]


def _watch(
    module: nn.Module, route: Route, batch: Any, path: FieldPath | None, item: str
) -> tuple[list[_Call], list[Tensor], Any, Loss]:
    """The layers' calls, what the labels were first used with, the result, and that use."""
    kinds = _CONVOLUTIONS if item == "pixel" else nn.Linear
    calls: list[_Call] = []
    entered: list[int] = []
    touched: list[Any] = []
    loss: list[tuple[Loss, list[Any]]] = []

    def record(layer: Any, args: tuple, kwargs: dict, output: Any) -> None:
        kept = output.clone() if isinstance(output, Tensor) else output  # it may change in place
        calls.append(_Call(layer, first_input(args, kwargs), kept, entered.pop()))

    def leave(*args: Any, **_: Any) -> None:
        loss.append((Loss("metric"), [part for _, part in leaves(args)]))
        raise Leave

    class Tripwire(Tensor):
        @classmethod
        def __torch_function__(
            cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            touched.append(func)
            if func.__name__ in CONVERSIONS:
                return super().__torch_function__(func, types, args, kwargs)
            if any(isinstance(call.layer, kinds) for call in calls):
                named = Loss(func.__name__, (kwargs or {}).get("ignore_index"))
                loss.append((named, [*args, *(kwargs or {}).values()]))
                raise Leave
            return super().__torch_function__(func, types, args, kwargs)

    labels = field_at(batch, path) if path else None
    if path and isinstance(labels, Tensor):
        batch = replace_at(batch, path, labels.as_subclass(Tripwire))
    returned = None
    with uncounted(module, leave), ExitStack() as hooks, suppress(Leave):
        for layer in module.modules():
            if not isinstance(layer, torch.jit.ScriptModule) and _holds(layer, kinds):
                enter = layer.register_forward_pre_hook(lambda *_: entered.append(len(calls)))
                hooks.enter_context(enter)
                hooks.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        returned = route(batch)
    named, judged = loss[0] if loss else (Loss(), [])
    named = named._replace(ignores_labels=isinstance(labels, Tensor) and not (touched or loss))
    # A layer that is given the labels, as in a conditional model, is not the head.
    blank = _Call(nn.Identity(), None, None, len(calls))
    calls = [blank if isinstance(call.output, Tripwire) else call for call in calls]
    judged = [x for x in judged if isinstance(x, Tensor) and not isinstance(x, Tripwire)]
    return calls, judged, returned, named


def prediction(returned: Any) -> Tensor | None:
    """The logits that a model returned or, failing those, its first result that is no scalar."""
    logits = getattr(returned, "logits", (fields(returned) or {}).get("logits"))
    parts = (part for _, part in leaves(returned if logits is None else logits))
    return next((part for part in parts if isinstance(part, Tensor) and part.ndim), None)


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


def _convolution_among(
    calls: list[_Call], judged: list[Tensor], returned: Any, loss: Loss
) -> Trace | None:
    """The last one that gives the prediction, since an auxiliary head may run after it."""
    result = prediction(judged or returned)
    found = [at for at, call in enumerate(calls) if isinstance(call.layer, _CONVOLUTIONS)]
    if result is None or not found:
        return None
    alike = [at for at in found if calls[at].output.shape[1] == as_maps(result).shape[1]]
    at = max(found, key=lambda at: (_is_reading(result, calls[at].output), at in alike, at))
    repeats = sum(call.layer is calls[at].layer for call in calls[: at + 1])
    return Trace(calls[at], repeats, None, calls[at].output, returned, loss)


def as_maps(result: Tensor) -> Tensor:
    """A single channel may have been squeezed out."""
    return result.unsqueeze(1) if result.ndim == 3 else result


def _head_among(
    calls: list[_Call], judged: list[Tensor], returned: Any, loss: Loss, *, pools: bool
) -> Trace | None:
    """The last linear layer, or the last whose output the loss was given, with its adapter."""
    linear = [at for at, call in enumerate(calls) if isinstance(call.layer, nn.Linear)]
    if not linear:
        return None
    heads = (_with_adapter(calls, at) for at in reversed(linear))
    at = next(
        (at for at in heads if any(_is_reading(x, calls[at].output) for x in judged)),
        _with_adapter(calls, linear[-1]),
    )
    head, pooler, logits = calls[at], None, calls[at].output
    for outer in calls[at + 1 :] if pools and logits.ndim == 3 else ():
        if outer.first_inside <= at and (tokens := kept_tokens(logits, outer.output)) is not None:
            pooler, logits = outer.layer, logits[torch.arange(len(tokens)), tokens]
            break
    repeats = sum(call.layer is head.layer for call in calls[: at + 1])
    rows = (
        c for c in calls[: at + 1] if c.input is not None and c.input.shape[:-1] == (len(logits),)
    )
    layers = dict.fromkeys(call.layer for call in rows if isinstance(call.layer, nn.Linear))
    return Trace(head, repeats, pooler, logits, returned, loss, tuple(layers))


def _with_adapter(calls: list[_Call], at: int) -> int:
    """The call around ``at`` that gives its input to a linear layer and adds to the result.

    That is how LoRA and its kin wrap a layer. Without one, it is ``at`` itself.
    """
    for position, outer in enumerate(calls[at + 1 :], start=at + 1):
        if outer.first_inside > at or not isinstance(outer.output, Tensor) or outer.input is None:
            continue
        wraps = any(
            isinstance(inner.layer, nn.Linear)
            and inner.input is not None
            and inner.output.shape == outer.output.shape
            and inner.input.shape == outer.input.shape
            and close(inner.input, outer.input)
            for inner in calls[outer.first_inside : position]
        )
        # An adapter that is still zero changes no value, so go by what it holds.
        adds = len(list(outer.layer.parameters())) > len(list(calls[at].layer.parameters()))
        is_chain = isinstance(outer.layer, nn.Sequential | LightningModule)
        if wraps and adds and not is_chain and not _changes_form(outer, calls[at]):
            return position
    return at


def _changes_form(outer: _Call, inner: _Call) -> bool:
    return any(close(outer.output, read(inner.output)) for read in _READINGS[1:])


def kept_tokens(per_token: Tensor, pooled: Any) -> Tensor | None:
    """For logits ``[B, T, K]``, the token that each row of ``pooled`` is taken from, if any."""
    for _, part in leaves(pooled):
        if isinstance(part, Tensor) and per_token.ndim == 3 and part.shape == per_token.shape[::2]:
            gaps, tokens = (per_token.to(part) - part[:, None]).abs().amax(dim=2).min(dim=1)
            if not gaps.nan_to_num().any():
                return tokens
    return None


def is_returned(trace: Trace) -> bool:
    """Whether the model's prediction is the head's output, or its softmax or the like."""
    returned = trace.returned
    if returned is None:  # it reached its loss, and has no prediction to check
        return True
    parts = fields(returned) or {0: returned}
    logits = getattr(returned, "logits", parts.get("logits"))
    for part in parts.values() if logits is None else [logits]:
        if isinstance(part, Tensor) and part.ndim > 0:  # a loss or the features may come first
            if _is_reading(part, trace.logits):
                return True
            if trace.head.input is None or not close(part, trace.head.input):
                return False
    return False


def _is_reading(value: Tensor, logits: Tensor) -> bool:
    if logits.ndim == 4:
        return _is_map_reading(as_maps(value), logits)
    readings = (read(logits) for read in _READINGS)
    # A loss takes the classes of tokens second.
    return any(close(value, r) or (r.ndim == 3 and close(value, r.mT)) for r in readings)


def _is_map_reading(value: Tensor, logits: Tensor) -> bool:
    """The logits may have been enlarged to the image's size."""
    if value.ndim != 4:
        return close(value, logits)
    ways = ("bilinear", False), ("bilinear", True), ("nearest", None)
    sized = (
        interpolate(logits.float(), value.shape[2:], None, *way).movedim(1, -1) for way in ways
    )
    return any(close(value.movedim(1, -1), read(each)) for each in sized for read in _READINGS)


def close(first: Tensor, second: Tensor) -> bool:
    if first.numel() != second.numel():
        return False
    rough = min(first.element_size(), second.element_size()) < 4
    a, b = first.flatten().float(), second.flatten().float()
    return torch.allclose(a, b, rtol=2e-2 if rough else 1e-4, atol=1e-6, equal_nan=True)


def _holds(layer: nn.Module, kinds: Any) -> bool:
    return any(isinstance(inner, kinds) for inner in layer.modules())


def first_input(args: tuple, kwargs: dict) -> Tensor | None:
    first = next(iter((*args, *kwargs.values())), None)
    return first if isinstance(first, Tensor) else None
