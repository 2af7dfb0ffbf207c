"""Features and outputs from someone else's model: the input and the output of its head."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torchmetrics import Metric

from al_lightning.features.batches import (
    LABEL_KEYS,
    FieldPath,
    field_at,
    fields,
    inputs,
    leaves,
    replace_at,
)

Route = Callable[[Any], Any]  # runs the model on a batch

_STEPS = ("validation_step", "test_step", "predict_step", "training_step")
_READINGS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda logits: logits,
    lambda logits: logits.log_softmax(dim=-1),
    lambda logits: logits.softmax(dim=-1),
    lambda logits: logits.sigmoid(),
    lambda logits: logits.argmax(dim=-1),
)
# What may be done to labels on their way to the loss.
_CONVERSIONS = {"__get__", "__len__", "size", "dim", "to", "float", "long", "view", "reshape"}
_CONVERSIONS |= {"squeeze", "unsqueeze", "flatten", "type", "type_as", "contiguous", "double"}


class _Leave(BaseException):
    """Ends a pass through the model early. User code that catches Exception lets it through."""


class _Call(NamedTuple):
    """One run of a layer. The calls that it made are those from ``first_inside`` up to itself."""

    layer: nn.Module
    input: Tensor | None
    output: Any
    first_inside: int


class _Trace(NamedTuple):
    """A pass through the model, up to where it first used the labels.

    Attributes:
        head: The call that gave the logits.
        repeats: How often its layer had run by then.
        pooler: Where the head scores every token, the layer that keeps one token's logits.
        loss: The name of the function that was given the labels.
    """

    head: _Call
    repeats: int
    pooler: nn.Module | None
    logits: Tensor
    returned: Any
    loss: str | None


class Head:
    """Called as ``head(batch) -> (features, outputs)``. ``find_head`` makes one."""

    def __init__(self, route: Route, trace: _Trace) -> None:
        self._route, self._layer = route, trace.head.layer
        self._repeats, self._pooler = trace.repeats, trace.pooler

    def __call__(self, batch: Any) -> tuple[Tensor, Tensor]:
        seen: list[tuple[Any, Tensor]] = []

        def note(_: nn.Module, args: tuple, kwargs: dict, output: Tensor) -> None:
            seen.append((_first_input(args, kwargs), output))
            if len(seen) == self._repeats and self._pooler is None:
                raise _Leave

        def pool(_: nn.Module, args: tuple, output: Any) -> None:
            if seen and (tokens := _kept_tokens(seen[-1][1], output)) is not None:
                rows = torch.arange(len(tokens), device=tokens.device)
                seen.append((seen[-1][0][rows, tokens], seen[-1][1][rows, tokens]))
                raise _Leave

        with ExitStack() as hooks, suppress(_Leave):
            hooks.enter_context(self._layer.register_forward_hook(note, with_kwargs=True))
            if self._pooler is not None:
                hooks.enter_context(self._pooler.register_forward_hook(pool))
            self._route(batch)
        if not seen:
            raise _not_found("its last nn.Linear runs for some batches and not for others")
        return seen[-1][0].flatten(1), seen[-1][1].flatten(1)


def find_head(module: LightningModule, batch: Any, size: int, path: FieldPath | None) -> Head:
    """Find the head on a first batch of ``size`` rows, whose labels are at ``path`` if known."""
    route, trace = _find(module, batch, _label_path(batch, path))
    if len(trace.logits) != size or trace.logits.numel() != size * trace.logits.shape[-1]:
        shape = list(trace.logits.shape)
        raise _not_found(f"its last nn.Linear gives {shape} for {size} examples, not a row each")
    return Head(route, trace)


def find_loss(module: LightningModule, batch: Any, path: FieldPath | None) -> str | None:
    """The name of the torch function to which ``training_step`` gives its labels, if any."""
    with suppress(Exception):
        for route in _step_routes(module, ("training_step",)):
            trace = _trace(module, route, batch, _label_path(batch, path))
            return trace.loss if trace else None
    return None


def _find(module: LightningModule, batch: Any, path: FieldPath) -> tuple[Route, _Trace]:
    errors: list[Exception] = []

    def first_that_runs(routes: Iterator[Route]) -> tuple[Route, _Trace | None] | None:
        for route in routes:
            try:
                trace = _trace(module, route, batch, path)
                if trace and trace.logits.ndim == 3 and trace.loss:  # it may pool after its loss
                    trace = _trace(module, route, batch, None)
                return route, trace
            except Exception as error:
                errors.append(error)
        return None

    forward = first_that_runs(_forward_routes(module, batch, path))
    # Steps often prepare their input, so `validation_step` has the last word where it runs.
    step = first_that_runs(_step_routes(module, _STEPS[:1] if forward else _STEPS))
    own, stepped = forward and forward[1], step and step[1]
    if step and stepped and not (own and own.head.layer is stepped.head.layer):
        return step[0], stepped
    if forward and own:
        if not _is_returned(own):
            raise _not_found("the output of its last nn.Linear is not what `forward` returns")
        if step and stepped and not _close(stepped.logits, own.logits):
            return step[0], stepped
        return forward[0], own
    if forward or step or not errors:
        raise _not_found("no nn.Linear runs in it")
    raise _not_found(f"running it on a batch failed with {errors[-1]!r}") from errors[-1]


def _forward_routes(module: LightningModule, batch: Any, path: FieldPath) -> Iterator[Route]:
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


def _step_routes(module: LightningModule, names: tuple[str, ...]) -> Iterator[Route]:
    for name in names:
        if is_overridden(name, module):
            step = getattr(module, name)
            parameters = list(inspect.signature(step).parameters.values())[1:]
            indices = [0 for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
            yield partial(_call_step, step, indices)


def _call_step(step: Callable[..., Any], indices: list[int], batch: Any) -> Any:
    return step(batch, *indices)


def _trace(module: nn.Module, route: Route, batch: Any, path: FieldPath | None) -> _Trace | None:
    """Run ``route`` until it uses the labels at ``path``, so that no loss or metric counts it."""
    calls: list[_Call] = []
    entered: list[int] = []
    loss: list[tuple[str, list[Any]]] = []

    def record(layer: Any, args: tuple, kwargs: dict, output: Any) -> None:
        kept = output.clone() if isinstance(output, Tensor) else output  # it may change in place
        calls.append(_Call(layer, _first_input(args, kwargs), kept, entered.pop()))

    def leave(*args: Any, **_: Any) -> None:
        loss.append(("metric", [part for _, part in leaves(args)]))
        raise _Leave

    class Tripwire(Tensor):
        @classmethod
        def __torch_function__(
            cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func.__name__ in _CONVERSIONS:
                return super().__torch_function__(func, types, args, kwargs)
            if any(isinstance(call.layer, nn.Linear) for call in calls):
                loss.append((func.__name__, [*args, *(kwargs or {}).values()]))
                raise _Leave
            return super().__torch_function__(func, types, args, kwargs)

    if path and isinstance(labels := field_at(batch, path), Tensor):
        batch = replace_at(batch, path, labels.as_subclass(Tripwire))
    returned = None
    with ExitStack() as hooks, suppress(_Leave):
        for layer in module.modules():
            if isinstance(layer, Metric):  # it counts a call before it looks at the labels
                hooks.enter_context(layer.register_forward_pre_hook(leave))
                hooks.callback(setattr, layer, "update", layer.update)
                layer.update = leave  # type: ignore[method-assign]
            elif not isinstance(layer, torch.jit.ScriptModule) and _holds_linear(layer):
                enter = layer.register_forward_pre_hook(lambda *_: entered.append(len(calls)))
                hooks.enter_context(enter)
                hooks.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        returned = route(batch)
    name, judged = loss[0] if loss else (None, [])
    judged = [x for x in judged if isinstance(x, Tensor) and not isinstance(x, Tripwire)]
    return _head_among(calls, judged, returned, name)


def _head_among(
    calls: list[_Call], judged: list[Tensor], returned: Any, loss: str | None
) -> _Trace | None:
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
    for outer in calls[at + 1 :] if logits.ndim == 3 else ():
        if outer.first_inside <= at and (tokens := _kept_tokens(logits, outer.output)) is not None:
            pooler, logits = outer.layer, logits[torch.arange(len(tokens)), tokens]
            break
    repeats = sum(call.layer is head.layer for call in calls[: at + 1])
    return _Trace(head, repeats, pooler, logits, returned, loss)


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
            and _close(inner.input, outer.input)
            for inner in calls[outer.first_inside : position]
        )
        # An adapter that is still zero changes no value, so go by what it holds.
        adds = len(list(outer.layer.parameters())) > len(list(calls[at].layer.parameters()))
        is_chain = isinstance(outer.layer, nn.Sequential | LightningModule)
        if wraps and adds and not is_chain and not _changes_form(outer, calls[at]):
            return position
    return at


def _changes_form(outer: _Call, inner: _Call) -> bool:
    return any(_close(outer.output, read(inner.output)) for read in _READINGS[1:])


def _kept_tokens(per_token: Tensor, pooled: Any) -> Tensor | None:
    """For logits ``[B, T, K]``, the token that each row of ``pooled`` is taken from, if any."""
    for _, part in leaves(pooled):
        if isinstance(part, Tensor) and per_token.ndim == 3 and part.shape == per_token.shape[::2]:
            gaps, tokens = (per_token.to(part) - part[:, None]).abs().amax(dim=2).min(dim=1)
            if not gaps.nan_to_num().any():
                return tokens
    return None


def _is_returned(trace: _Trace) -> bool:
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
            if trace.head.input is None or not _close(part, trace.head.input):
                return False
    return False


def _is_reading(value: Tensor, logits: Tensor) -> bool:
    return any(_close(value, read(logits)) for read in _READINGS)


def _close(first: Tensor, second: Tensor) -> bool:
    if first.numel() != second.numel():
        return False
    rough = min(first.element_size(), second.element_size()) < 4
    a, b = first.flatten().float(), second.flatten().float()
    return torch.allclose(a, b, rtol=2e-2 if rough else 1e-4, atol=1e-6, equal_nan=True)


def _holds_linear(layer: nn.Module) -> bool:
    return any(isinstance(inner, nn.Linear) for inner in layer.modules())


def _label_path(batch: Any, path: FieldPath | None) -> FieldPath:
    """A collate function or a transfer hook may rename the label, or turn dicts into tuples."""
    if path and field_at(batch, path) is not None:
        return path
    if isinstance(batch, tuple | list):
        return (1,)
    return (next((name for name in LABEL_KEYS if name in (fields(batch) or ())), LABEL_KEYS[0]),)


def _first_input(args: tuple, kwargs: dict) -> Tensor | None:
    first = next(iter((*args, *kwargs.values())), None)
    return first if isinstance(first, Tensor) else None


def _not_found(reason: str) -> ValueError:
    return ValueError(
        f"Can't find the model's classification head: {reason}. Pass `embed`, a function that "
        "returns one row of features and of logits per example, such as\n\n"
        "    def embed(module, batch):\n"
        "        features = module.backbone(batch[0])\n"
        "        return features, module.head(features)\n\n"
        "    MaxiMinSelection(..., embed=embed)"
    )
