"""What a ``training_step`` does with its labels: its loss, and the number that this passes over."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from al_lightning.features.batches import FieldPath, label_path
from al_lightning.features.tracing import (
    CONVERSIONS,
    Leave,
    Route,
    step_routes,
    trace,
    uncounted,
    watching,
)
from al_lightning.tasks import Task
from al_lightning.tasks.base import Loss

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
# What these two groups return still holds the labels' own numbers.
_KEEPING = {"clone", "detach", "getitem", "transpose", "permute", "interpolate", "cat"}
_SELECTING = {"masked_select", "masked_fill", "where"}
_SCORING = {"one_hot", "gather", "scatter"}
_USUAL = (255, -100, -1)


def find_loss(
    module: LightningModule,
    batches: Callable[[], Any],
    path: FieldPath | None,
    task: Task,
    width: int | None,
) -> Loss:
    """``batches`` gives a new batch each time, with its labels at ``path`` if that is known."""
    with suppress(Exception):
        for route in step_routes(module, ("training_step",)):
            path = label_path(batch := batches(), path)
            loss = trace(module, route, batch, path, task.readout().head_layers).loss
            if task.is_dense and loss.ignore_index is None:
                ignored = _ignored(module, route, batches(), path, max(width or 0, 2))
                return loss._replace(ignore_index=ignored)
            return loss
    return Loss()


def _ignored(
    module: LightningModule, route: Route, batch: Any, path: FieldPath, classes: int
) -> int | None:
    """Follow the labels through a loss of the user's own, which compares them with that number."""
    found: list[int] = []
    declared = {getattr(layer, "ignore_index", None) for layer in module.modules()}
    uses: set[str] = set()

    def note(function: str, args: Any, kwargs: dict) -> bool:
        name = function.strip("_")
        if name == "getitem" and isinstance(args[1], Tensor):
            name = "masked_select"
        uses.add(name)
        if function in CONVERSIONS or name in _KEEPING | _SELECTING:
            return True
        if (number := kwargs.get("ignore_index")) is not None:
            found.insert(len(found) if uses & _SELECTING else 0, number)
            raise Leave
        if name in _COMPARISONS and len(args) == 2 and isinstance(number := args[1], int):
            compare, is_ahead = getattr(torch, name), not uses & _SCORING
            found.extend(_set_apart(compare, number, classes, number in declared, is_ahead))
        return False

    with uncounted(module), suppress(Exception, Leave):
        route(watching(batch, path, note))
    return found[0] if found else None


def _set_apart(
    compare: Callable[..., Tensor], number: int, classes: int, is_declared: bool, is_ahead: bool
) -> list[int]:
    """The labels that a comparison with ``number`` is there to leave out.

    ``y != 255`` and ``y < classes`` are such, but not ``y == 1`` or, of two classes, ``y > 127``.
    A class counts if a layer declares it as its ``ignore_index``, or if it alone is held back
    ahead of the loss.
    """
    passes = compare(torch.arange(classes), number)
    if passes.all() or (not passes.any() and (classes > 2 or is_declared or number <= 0)):
        return [n for n in (number, *_USUAL) if compare(torch.tensor(n), number) != passes[0]]
    is_left_out = is_declared or (is_ahead and passes.sum() == classes - 1)
    return [number] if classes > 2 and is_left_out and 0 <= number < classes else []
