"""The tags that a model decides on by itself, as a CRF does, which need not be its head's best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from al_lightning.features.batches import FieldPath, label_path, leaves
from al_lightning.features.tracing import Route, forward_routes, step_routes, uncounted
from al_lightning.tasks.arrays import plain, shape_of
from al_lightning.tasks.classification.task import as_logits

Rows = list[list[int]]
Decoder = Callable[[Any, Tensor, Tensor], Rows]  # from a batch, its head's outputs and its words

_METHODS = ("decode", "viterbi_decode", "viterbi_tags")
_LEAD = 1e-3  # of a decoded tag's logit over the head's best


def find_decoder(
    module: LightningModule,
    batches: Callable[[], Any],
    path: FieldPath | None,
    outputs: Tensor,
    names: Sequence[str],
) -> Decoder | None:
    """The first to give tags, of ``forward``, ``predict_step`` and a layer with transitions."""
    count = max(2, outputs.shape[2])
    numbers = {tag: n for n in range(count) for tag in (n, *names[n : n + 1])}
    batch = batches()
    routes = forward_routes(module, batch, label_path(batch, path))
    decoders = chain(
        (partial(_by_route, module, route, numbers) for route in routes),
        (partial(_by_route, module, r, numbers) for r in step_routes(module, ("predict_step",))),
        (partial(_by_layer, layer, method, numbers) for layer, method in _crf_methods(module)),
    )
    for decoder in decoders:
        with suppress(Exception):
            decoder(batches(), outputs, torch.ones_like(outputs[..., 0], dtype=torch.bool))
            return decoder
    return None


def with_tags(outputs: Tensor, where: Tensor, rows: Rows) -> Tensor:
    """Logits in which the decoded tags just win. A row has one for each word, or for each token."""
    logits = as_logits(outputs, dim=2).to("cpu", torch.float32, copy=True)
    for own, is_word, row in zip(logits, where.cpu(), rows, strict=True):
        words, tags = is_word.nonzero()[:, 0], torch.tensor(row, dtype=torch.long)
        if len(tags) != len(words):
            words = words[words < len(tags)]
            tags = tags[words]
        words, tags = words[tags >= 0], tags[tags >= 0]
        own[words, tags] = own[words].amax(dim=1) + _LEAD
    return logits.to(outputs.device)


def _by_route(
    module: nn.Module, route: Route, numbers: dict[Any, int], batch: Any, outputs: Tensor, _: Tensor
) -> Rows:
    given = [part for _, part in leaves(batch)]
    with uncounted(module):
        return _tags_in(route(batch), len(outputs), numbers, given)


def _by_layer(
    layer: nn.Module, method: str, numbers: dict[Any, int], _: Any, outputs: Tensor, where: Tensor
) -> Rows:
    """One text at a time, up to its last word, so that it needs no mask of the user's."""
    rows, axis = [], 0 if getattr(layer, "batch_first", True) else 1
    for scores, words in zip(outputs, where.tolist(), strict=True):
        end = max((at + 1 for at, is_word in enumerate(words) if is_word), default=1)
        text = scores[:end].unsqueeze(axis)
        found = getattr(layer, method)(text, torch.ones_like(text[..., 0], dtype=torch.bool))
        rows += _tags_in(found, 1, numbers, [])
    return rows


def _crf_methods(module: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    for layer in module.modules():
        if any("trans" in name for name, _ in layer.named_parameters(recurse=False)):
            yield from ((layer, method) for method in _METHODS if hasattr(layer, method))


def _tags_in(result: Any, size: int, numbers: dict[Any, int], given: list[Any]) -> Rows:
    """Raises ValueError if there are none. Beside scores, an unnamed tensor is likelier a mask."""
    named = result if isinstance(result, Mapping) else {}
    parts = [part for key, part in named.items() if "mask" not in key and "label" not in key]
    parts = parts or [result, *(result if isinstance(result, tuple) else ())]
    if not named and any(isinstance(part, Tensor) and part.ndim == 3 for part in parts):
        parts = [part for part in parts if isinstance(part, list)]
    for part in parts:
        if shape_of(part)[:1] != (size,) or any(part is field for field in given):
            continue
        if isinstance(part, Tensor) and part.ndim != 2:
            continue
        # Some CRFs give each path together with its score.
        rows = [row[0] if len(shape_of(row)) == 2 else row for row in plain(part)]
        if all(isinstance(row, list) for row in rows):
            tags = [tag for row in rows for tag in row]
            if all(type(tag) is int or (type(tag) is str and tag in numbers) for tag in tags):
                return [[numbers.get(tag, -1) for tag in row] for row in rows]
    raise ValueError(
        "The model gives tags for some batches, and not for others. Return them always."
    )
