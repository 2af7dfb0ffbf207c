"""The user's data set, checked, with everything that is known of it before any label is bought."""

import hashlib
import io
import numbers
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset, TensorDataset

from al_lightning.data import display
from al_lightning.features.batches import (
    TargetKey,
    field_at,
    fields,
    find_target_key,
    inputs,
    is_graph,
)
from al_lightning.labels.ids import Fingerprint, Ids, probes
from al_lightning.labels.records import Shown
from al_lightning.oracles import Oracle
from al_lightning.tasks import Task
from al_lightning.tasks.base import AsTarget, Target

_MOST_NUMBERS = 2**28  # in a copy of all inputs


class Examples:
    """A data set to choose from. The arguments are those of ``ActiveDataModule``.

    Attributes:
        pool: The indices that may be labelled.
        key: Where an example's label is.
        start: The starting labels, as ``LabelingJob.start_with`` takes them.
        own_targets: The targets of a few examples, which show the form that the loss expects.
        keep_type: Whether their type is the right one too.
    """

    def __init__(
        self,
        train: Any,
        pool: Sequence[int] | None,
        *,
        task: Task,
        query_view: Any,
        labeled: Any,
        oracle: Oracle | None,
        ids: Iterable[object] | None,
        target_key: TargetKey | None,
        fingerprint: Callable[[int], str | bytes] | None,
    ) -> None:
        size = _size("The training set", train)
        self.train, self.query_view = train, train if query_view is None else query_view
        self.ids, self.pool, self.task = Ids(size, ids), pool or range(size), task
        self._texts, self._files = (oracle.texts, oracle.files) if oracle else (None, None)
        self._fingerprint = fingerprint
        parallel = {
            "`query_view`": _size("`query_view`", self.query_view),
            "The oracle's `texts`": size if self._texts is None else len(self._texts),
            "The oracle's `files`": size if self._files is None else len(self._files),
        }
        for name, length in parallel.items():
            if length != size:
                raise ValueError(
                    f"{name} has {length} examples and the training set has {size}. "
                    "Give the same examples, in the same order."
                )
        with isolate_rng(include_cuda=False):  # reading an example may draw an augmentation
            first = train[0]
            self.key = find_target_key(first, target_key)
            self.are_graphs = any(map(is_graph, [first, *inputs(first, self.key)]))
            self.own_targets = self._own_targets(first, simulated=oracle is None)
            self.keep_type = task.keeps_type(self.own_targets, None)
            self.start = _starting_labels(labeled, size, task)
            if oracle is None:
                self.reveal([0], task)
                unknown = [index for index, label in self.start.items() if label is ...]
                self.start |= zip(unknown, map(AsTarget, self.reveal(unknown, task)), strict=True)

    def encode(self, target: Target | None) -> Any:
        """``target`` as the data set would hold it. None gives a blank that reveals nothing."""
        return self.task.encode(target, self.own_targets[0], keep_type=self.keep_type)

    def reveal(self, indices: Sequence[int], task: Task) -> list[Target]:
        """The data set's own targets: the oracle of a simulation."""
        targets = []
        for index in indices:
            own = field_at(self.train[index], (self.key,))
            try:
                if isinstance(own, str):
                    raise ValueError(f"{own!r} is text, not a class number")
                targets.append(task.target(task.value(own)))
            except ValueError as fault:
                raise ValueError(
                    f"The target of example {index} can't be used: {fault}. Targets must be class "
                    "numbers below the model's count of logits. For a data set without labels, "
                    "pass an `oracle`."
                ) from None
        return targets

    def small_inputs(self, indices: np.ndarray, most: int) -> Tensor | None:
        """The inputs as rows, if each is one array of at most ``most`` real numbers."""
        dataset = self.query_view
        first = _only_array(dataset[int(indices[0])], self.key)
        if first is None or first.numel() > most or first.numel() * len(indices) > _MOST_NUMBERS:
            return None
        if type(dataset) is TensorDataset:
            whole = dataset.tensors[int(self.key == 0)].reshape(len(dataset), -1)
            return whole if len(whole) == len(indices) else whole[indices]
        rows = first.new_empty(len(indices), first.numel())
        with isolate_rng(include_cuda=False):
            torch.default_generator.manual_seed(0)
            for row, index in zip(rows, indices.tolist(), strict=True):
                values = _only_array(dataset[index], self.key)
                if values is None or values.shape != first.shape:
                    return None
                row.copy_(values.flatten())
        return rows

    def show(self, index: int, *, thumbnail: bool = False) -> Shown:
        text, file, image = self._display(index)
        if not thumbnail or (picture := display.thumbnail(file, image)) is None:
            return Shown(text, file)
        picture.save(content := io.BytesIO(), "WEBP", lossless=picture.width < 64)
        return Shown(text, file, content.getvalue())

    def picture(self, index: int) -> Image.Image | None:
        return self._display(index).image

    def fingerprints(self, ids: Iterable[str]) -> dict[str, Fingerprint]:
        """Those of ``ids``, if the user gave a function for them, and those of the probes."""
        found: dict[str, Fingerprint] = dict(self._probe_sums)
        for id_ in ids if self._fingerprint else ():
            if self._fingerprint is not None and id_ in self.ids:
                content = self._fingerprint(self.ids.index(id_))
                content = content.encode(errors="replace") if isinstance(content, str) else content
                found[id_] = hashlib.sha256(content).hexdigest()[:16]
        return found

    def _display(self, index: int) -> display.Display:
        if self._texts is not None:
            return display.Display(text=str(self._texts[index]))
        if self._files is not None:
            return display.Display(file=self._files[index])
        return display.display(self.query_view, self.key, index)

    @cached_property
    def _probe_sums(self) -> dict[str, float]:
        """Ids vouch for their examples, and inputs with random augmentation have no fixed sum."""
        if self.ids.names is not None:
            return {}
        with isolate_rng(include_cuda=False):
            first, second = (
                {str(i): _sum(inputs(self.query_view[i], self.key)) for i in probes(self.ids.size)}
                for _ in range(2)
            )
        return first if first == second and any(first.values()) else {}

    def _own_targets(self, first: Any, *, simulated: bool) -> list[Any]:
        if self.key not in (fields(first) or ()):
            if simulated:
                raise ValueError(
                    f"The examples have no target at {self.key!r}, so there is no label to reveal. "
                    "Pass `target_key` to say where it is, or an `oracle` to supply the labels."
                )
            return [None]
        own = field_at(first, (self.key,))
        try:
            self.task.check_field(own)
        except ValueError as fault:
            raise ValueError(f"The examples' field {self.key!r} {fault}.") from None
        is_tensor = isinstance(own, Tensor)
        if not (own.is_floating_point() if is_tensor else isinstance(own, float | np.floating)):
            return [own]
        return [field_at(self.train[index], (self.key,)) for index in probes(self.ids.size)]


def _size(name: str, dataset: Any) -> int:
    indexable = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not indexable:
        raise TypeError(
            f"{name} must be a map-style data set, with `__len__` and `__getitem__`, because "
            f"examples are picked by index. Got {type(dataset).__name__}; an iterable data set or "
            "a loader won't do."
        )
    if len(dataset) == 0:
        raise ValueError(f"{name} is empty. Give it every example, labelled or not.")
    return len(dataset)


def _starting_labels(labeled: Any, size: int, task: Task) -> dict[int, Any]:
    if labeled is None:
        return {}
    if hasattr(labeled, "isna") and hasattr(labeled, "tolist"):
        labeled = _from_pandas(labeled, task) if hasattr(labeled, "items") else labeled
    labeled = labeled.tolist() if hasattr(labeled, "tolist") else labeled
    if not isinstance(labeled, Iterable):
        raise TypeError(f"`labeled` must list indices or map them to labels, got {labeled!r}.")
    start: dict[int, Any] = {}
    for entry in labeled:
        index = entry.tolist() if hasattr(entry, "tolist") else entry
        if isinstance(index, bool) or not isinstance(index, numbers.Integral):
            raise ValueError(f"`labeled` must hold whole-number indices, got {index!r}.")
        if not 0 <= (index := int(index)) < size:
            raise ValueError(
                f"`labeled` holds {index}, which is out of range. Use indices from 0 to {size - 1}."
            )
        if index in start:
            raise ValueError(f"`labeled` repeats the index {index}. List each example once.")
        label = labeled[entry] if isinstance(labeled, Mapping) else ...
        try:
            if isinstance(label, float | np.floating) and np.isnan(label):
                continue  # a gap in a column of labels
            is_mark = label is None or label is ...
            start[index] = label if is_mark else AsTarget(task.target(task.parse(label)))
        except ValueError as fault:
            raise ValueError(f"`labeled` has a bad label for index {index}: {fault}.") from None
    return start


def _from_pandas(series: Any, task: Task) -> Any:
    """A Series may list indices, or map its index to labels. Its gaps are unlabelled examples."""
    known = series.dropna()
    values, keys = known.tolist(), known.index.tolist()
    if len(set(keys)) < len(keys):
        raise ValueError("`labeled` is a Series whose index repeats. Give each example one row.")
    if series.dtype.kind == "b":
        raise ValueError(
            "`labeled` is a Series of booleans. Pass `series.to_dict()` if they are labels, or "
            "the indices where it is true if it is a mask."
        )
    lists_indices = series.dtype.kind in "iu" and len(set(values)) == len(series)
    if not lists_indices:
        return dict(zip(keys, values, strict=True))
    try:
        gives_labels = all(task.parse(value) is not None for value in values)
    except ValueError:
        return values
    is_numbered = keys == list(range(len(keys)))
    if not task.classes and is_numbered:
        gives_labels = max(values, default=0) < len(values)
    if not gives_labels or not values or (values == keys and not is_numbered):
        return values
    raise ValueError(
        "`labeled` is a Series that could hold either labels or indices. Pass `series.to_dict()` "
        "if it maps indices to labels, or `series.tolist()` if it lists indices."
    )


def _only_array(example: Any, key: TargetKey) -> Tensor | None:
    """Whole numbers are likely token ids, whose distances mean nothing. Bytes are pixels."""
    arrays = [part for part in inputs(example, key) if isinstance(part, Tensor | np.ndarray)]
    if len(arrays) != 1 or (isinstance(arrays[0], np.ndarray) and arrays[0].dtype.kind not in "uf"):
        return None
    values = torch.as_tensor(arrays[0])
    is_real = values.is_floating_point() or values.dtype == torch.uint8
    return values.detach() if is_real and values.layout == torch.strided else None


def _sum(value: Any) -> float:
    """One number for an example's inputs. Stores hold these, so the rule can't change."""
    if isinstance(value, Mapping):
        return _sum(list(value.values()))
    if isinstance(value, list | tuple):
        return float(sum(np.cos(place) * _sum(part) for place, part in enumerate(value)))
    if isinstance(value, str):
        return zlib.crc32(value.encode(errors="replace")) / 2**32
    if isinstance(value, Tensor):
        value = value.detach().to_dense().to("cpu", torch.float64).numpy()
    if isinstance(value, np.ndarray | np.generic | Image.Image | int | float):
        array = np.asarray(value).ravel()
        if array.dtype.kind in "biuf":
            return float(np.nan_to_num(array, posinf=0, neginf=0) @ np.cos(np.arange(array.size)))
    return 0.0
