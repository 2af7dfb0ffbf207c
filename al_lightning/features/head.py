"""Features and outputs from someone else's model: the input and the output of its head."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from types import CodeType
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from al_lightning.features.batches import LABEL_KEYS, FieldPath, field_at, fields
from al_lightning.features.gradients import MOST_LAYERS, with_gradients
from al_lightning.features.tracing import (
    Leave,
    Route,
    Trace,
    as_maps,
    close,
    first_input,
    forward_routes,
    is_returned,
    kept_tokens,
    prediction,
    step_routes,
    trace_route,
)
from al_lightning.tasks import Task

_STEPS = ("validation_step", "test_step", "predict_step", "training_step")


class Head:
    """Called as ``head(batch) -> (features, outputs)``. ``find_head`` makes one.

    Args:
        to_the_end: Whether the outputs are what ``route`` returns, and not the head's own.
    """

    def __init__(self, route: Route, trace: Trace, *, to_the_end: bool = False) -> None:
        self._route, self._layer, self._to_the_end = route, trace.head.layer, to_the_end
        self._repeats, self._pooler = trace.repeats, trace.pooler

    def __call__(self, batch: Any) -> tuple[Tensor, Tensor]:
        seen: list[tuple[Any, Tensor]] = []

        def note(_: nn.Module, args: tuple, kwargs: dict, output: Tensor) -> None:
            seen.append((first_input(args, kwargs), output))
            if len(seen) == self._repeats and self._pooler is None and not self._to_the_end:
                raise Leave

        def pool(_: nn.Module, args: tuple, output: Any) -> None:
            if seen and (tokens := kept_tokens(seen[-1][1], output)) is not None:
                rows = torch.arange(len(tokens), device=tokens.device)
                seen.append((seen[-1][0][rows, tokens], seen[-1][1][rows, tokens]))
                raise Leave

        result = None
        with ExitStack() as hooks, suppress(Leave):
            hooks.enter_context(self._layer.register_forward_hook(note, with_kwargs=True))
            if self._pooler is not None:
                hooks.enter_context(self._pooler.register_forward_hook(pool))
            result = prediction(self._route(batch))
        if not seen:
            raise _not_found("its last layer runs for some batches and not for others")
        features, outputs = seen[-1] if self._pooler else seen[: self._repeats][-1]
        if self._to_the_end and result is not None:
            outputs = as_maps(result) if outputs.ndim == 4 else result.reshape(outputs.shape)
        return features, outputs


def find_head(
    module: LightningModule, batch: Any, size: int, path: FieldPath | None, task: Task
) -> Route:
    """Find the head on a first batch of ``size`` rows, whose labels are at ``path`` if known."""
    head, trace = _find(module, batch, label_path(batch, path), task)
    shape = list(trace.logits.shape)
    if task.item == "pixel":
        return head
    if task.item == "token":
        if len(shape) != 3 or shape[0] != size:
            raise _not_found(f"its last nn.Linear gives {shape}, not [examples, tokens, tags]")
        return head
    if shape[0] != size or trace.logits.numel() != size * shape[-1]:
        raise _not_found(
            f"its last nn.Linear gives {shape} for {size} examples, not a row each. If it labels "
            "each token, pass task='tagging' to the data module"
        )
    layers = trace.row_layers[-MOST_LAYERS:] if task.uses_gradients else ()

    def rows(batch: Any) -> tuple[Tensor, ...]:
        pair = with_gradients(layers, partial(head, batch)) if len(layers) > 1 else head(batch)
        return tuple(part.flatten(1) for part in pair)

    return rows


def mentions(module: LightningModule, words: tuple[str, ...]) -> bool:
    """Whether the name of a layer, or one in the module's own methods, begins with such a word."""
    owners = type(module).__mro__[: type(module).__mro__.index(LightningModule)]
    codes = [getattr(each, "__code__", None) for owner in owners for each in vars(owner).values()]
    names = [name for code in codes if isinstance(code, CodeType) for name in code.co_names]
    names += [type(layer).__name__ for layer in module.modules()]
    return any(name.lower().removeprefix("smooth").strip("_").startswith(words) for name in names)


def label_path(batch: Any, path: FieldPath | None) -> FieldPath:
    """A collate function or a transfer hook may rename the label, or turn dicts into tuples."""
    if path and field_at(batch, path) is not None:
        return path
    if isinstance(batch, tuple | list):
        return (1,)
    return (next((name for name in LABEL_KEYS if name in (fields(batch) or ())), LABEL_KEYS[0]),)


def _find(module: LightningModule, batch: Any, path: FieldPath, task: Task) -> tuple[Head, Trace]:
    errors: list[Exception] = []

    def first_that_runs(routes: Iterator[Route]) -> tuple[Route, Trace | None] | None:
        for route in routes:
            try:
                trace = trace_route(module, route, batch, path, task.item)
                # It may pool after its loss.
                if trace and trace.logits.ndim == 3 and trace.loss.name and not task.is_dense:
                    trace = trace_route(module, route, batch, None, task.item)
                return route, trace
            except Exception as error:
                errors.append(error)
        return None

    forward = first_that_runs(forward_routes(module, batch, path))
    # Steps often prepare their input, so `validation_step` has the last word where it runs.
    step = first_that_runs(step_routes(module, _STEPS[:1] if forward else _STEPS))
    own, stepped = forward and forward[1], step and step[1]
    if step and stepped and not (own and own.head.layer is stepped.head.layer):
        return Head(step[0], stepped), stepped
    layer = "convolution" if task.item == "pixel" else "nn.Linear"
    if forward and own:
        differs = stepped and not close(stepped.logits, own.logits)
        if not is_returned(own) and not _decodes(own, task):
            if differs or not _rescales(own, task):
                raise _not_found(f"the output of its last {layer} is not what `forward` returns")
            return Head(forward[0], own, to_the_end=True), own
        if step and stepped and differs:
            return Head(step[0], stepped), stepped
        # A BatchNorm or a learnt temperature after the head changes nothing until it is trained.
        result = prediction(own.returned)
        is_last = task.item == "example" and own.pooler is None and result is not None
        follows = is_last and close(cast(Tensor, result), own.logits)
        return Head(forward[0], own, to_the_end=follows), own
    if forward or step or not errors:
        hint = ". If it labels each pixel, pass task='segmentation' to the data module"
        raise _not_found(f"no {layer} runs in it" + hint * (task.item != "pixel"))
    raise _not_found(f"running it on a batch failed with {errors[-1]!r}") from errors[-1]


def _decodes(trace: Trace, task: Task) -> bool:
    """Whether it returns tags, as a CRF does, so that the head's scores are all there is."""
    result = prediction(trace.returned)
    return task.item == "token" and (result is None or not result.is_floating_point())


def _rescales(trace: Trace, task: Task) -> bool:
    """Whether it returns the head's numbers in other units, or the sum of several heads' maps."""
    if (result := prediction(trace.returned)) is None or not result.is_floating_point():
        return False
    if task.item == "pixel":
        return as_maps(result).shape[:2] == trace.logits.shape[:2]
    return not task.has_classes and result.numel() == trace.logits.numel()


def _not_found(reason: str) -> ValueError:
    return ValueError(
        f"Can't find the model's head: {reason}. Pass `embed`, a function that "
        "returns one row of features and of logits per example, such as\n\n"
        "    def embed(module, batch):\n"
        "        features = module.backbone(batch[0])\n"
        "        return features, module.head(features)\n\n"
        "    MaxiMinSelection(..., embed=embed)"
    )
