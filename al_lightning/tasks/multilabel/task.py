"""Any number of classes for each example. A value lists identities, and a target class numbers."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

from typing_extensions import override

from al_lightning.formats.spelling import SKIP_WORDS, Names, folded, loose
from al_lightning.tasks.arrays import holds_many, like, plain, shape_of
from al_lightning.tasks.base import AsTarget, Example, Guess, Interval, ModelFacts, Outputs, Task
from al_lightning.tasks.classification.task import Classification
from al_lightning.tasks.editors import Control, Form
from al_lightning.tasks.files import Catalog
from al_lightning.tasks.multilabel.editors import Choices, ManyClasses
from al_lightning.tasks.multilabel.files import MultiLabelFiles

if TYPE_CHECKING:
    from torch import Tensor, nn

    from al_lightning.tasks.objective import Objective

_NONE_WORDS = ("none", "(none)")  # the second serves where a class is itself named "none"
_RANKED = 9
_BITS = {word: bit for bit in (0, 1) for word in (f"{bit}", f"{bit}.", f"{bit}.0")}
_BITS |= {"false": 0, "true": 1}


class MultiLabel(Task):
    name, metric, target_rank, has_class_chances = "multilabel", "f1", 1, True
    expected = "a multi-hot vector, a list of names from `classes`"

    @property
    def none_word(self) -> str:
        """What a person types where no class applies. An empty cell is no answer."""
        return next(word for word in _NONE_WORDS if not self._names.matches(word))

    @override
    def parse(self, label: Any) -> list[int]:
        if isinstance(label, AsTarget):
            return self.value(label.target)
        if isinstance(label, str):
            return self._read_names(label)
        entries = plain(list(label) if isinstance(label, Set) else label)
        if not isinstance(entries, list):
            raise ValueError(f"{entries!r:.80} is neither a list of classes nor a multi-hot vector")
        if not isinstance(label, Set) and not any(isinstance(entry, str) for entry in entries):
            if self._is_multi_hot(entries):
                return self.value(number for number, entry in enumerate(entries) if entry)
            # With two classes, the numbers [0, 1] would be taken for a multi-hot vector.
            is_numbers = all(type(entry) is int for entry in entries) and len(self.classes) != 2
            if entries and not (is_numbers and len(set(entries)) == len(entries)):
                raise ValueError(
                    f"{entries!r:.80} is not a multi-hot vector of {len(self.classes) or 'some'} "
                    "zeros and ones. Give one, or the classes' names, or a set of their numbers"
                )
        return sorted({self._one.parse(entry) for entry in entries})

    @override
    def read(self, cell: str) -> list[int] | None:
        is_skip = loose(cell) in SKIP_WORDS and not self._names.matches(cell)
        return None if is_skip else self._read_names(cell)

    @override
    def format(self, value: list[int] | None) -> str:
        if value is None:
            return self.skip_word
        return "|".join(self.named(value)) or self.none_word

    @override
    def target(self, value: list[int]) -> tuple[int, ...]:
        return tuple(sorted(set(map(self.classes.number, value))))

    @override
    def value(self, target: Iterable[int]) -> list[int]:
        return sorted(map(self._one.value, target))

    @override
    def classes_in(self, value: list[int]) -> list[int]:
        return self.value(self.target(value))

    @override
    def files(self, catalog: Catalog | None = None) -> MultiLabelFiles:
        return MultiLabelFiles(self, catalog)

    @override
    def form(self) -> Form:
        return ManyClasses(self)

    @override
    def control(self, config: bytes = b"") -> Control:
        return Choices(self)

    @override
    def for_model(self, model: ModelFacts) -> Self:
        task, own = super().for_model(model), model.own_targets[0]
        if holds_many(own) and (length := math.prod(shape_of(own))) != len(task.classes):
            raise ValueError(
                f"A target of the data set has {length} entries, and the model has "
                f"{len(task.classes)} logits. For task='multilabel', targets must be multi-hot "
                "vectors, with an entry for each logit."
            )
        return task

    @override
    def decode(self, example: Example) -> list[int]:
        entries = plain(example.own)
        if not (isinstance(entries, list) and self._is_multi_hot(entries)):
            raise ValueError(f"{entries!r:.80} is not a multi-hot vector of zeros and ones")
        return self.value(number for number, entry in enumerate(entries) if entry)

    @override
    def encode(self, target: Any, example: Example, *, keep_type: bool = True) -> Any:
        import numpy as np

        own = example.own if holds_many(example.own) else None
        size = len(self.classes) if own is None else math.prod(shape_of(own))
        hot = np.zeros(size, dtype=float if own is None else int)
        hot[list(target or ())] = 1
        return like(own, hot)

    @override
    def published(self, target: tuple[int, ...], example: Callable[[], Example]) -> list[int]:
        size = len(self.classes) or math.prod(shape_of(example().own))
        return [int(number in target) for number in range(size)]

    @override
    def as_outputs(self, given: Tensor) -> Tensor:
        are_probabilities = given.min() >= 0 and given.max() <= 1
        return super().as_outputs(given.logit(1e-7) if are_probabilities else given)

    @override
    def uncertainty(self, outputs: Tensor, targets: Sequence[Any]) -> Any:
        from al_lightning.selectors.task_pool import label_uncertainty

        empty = sum(len(target) == 0 for target in targets) / max(1, len(targets))
        return label_uncertainty(outputs, empty)

    @override
    def decide(self, outputs: Tensor) -> tuple[list[list[int]], list[float]]:
        identities = self.classes.identities
        values = [sorted(compress(identities, row)) for row in (outputs > 0).tolist()]
        return values, outputs.float().abs().sigmoid().prod(dim=1).tolist()

    @override
    def guesses(self, outputs: Tensor) -> list[Guess]:
        """The ranking lists single classes."""
        ranked = self.probabilities(outputs).topk(min(_RANKED, len(self.classes))).indices.tolist()
        rankings = ([[self.classes.identity(number)] for number in row] for row in ranked)
        return list(map(Guess, *self.decide(outputs), rankings))

    @override
    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.float().sigmoid()

    @override
    def error_odds(self, outputs: Tensor) -> Tensor:
        """The chance that all classes are right is 1 / Π(1 + exp(−|z|))."""
        surprise = outputs.float().abs().clamp(max=80).neg().exp().log1p().sum(dim=1)
        return surprise + surprise.neg().expm1().neg().log()

    @override
    def named(self, value: list[int]) -> list[str]:
        return [self.classes.names[number] for number in self.target(value)]

    @override
    def objective(self, loss: nn.Module | None = None) -> Objective:
        from torch.nn import BCEWithLogitsLoss

        from al_lightning.tasks.multilabel.objective import MultiLabelObjective

        return MultiLabelObjective(len(self.classes), loss or BCEWithLogitsLoss())

    @override
    def estimate(
        self,
        outputs: Outputs,
        audit: Mapping[int, Any],
        others: Mapping[int, Any],
        *,
        pool_size: int | None = None,
    ) -> Interval | None:
        from al_lightning.quality.metrics import estimate_f1

        guessed = ({*row.nonzero()[:, 0].tolist()} for row in outputs(list(audit)) > 0)
        return estimate_f1(zip(guessed, map(set, audit.values()), strict=True))

    @override
    def _agreed(self, targets: list[tuple[int, ...]]) -> tuple[int, ...]:
        counts = Counter(number for target in targets for number in target)
        return tuple(n for n in sorted(counts) if 2 * counts[n] + (n in targets[0]) > len(targets))

    @cached_property
    def _one(self) -> Classification:
        return Classification(self.classes, self.given)

    @cached_property
    def _names(self) -> Names:
        return Names([*self.classes.names, *self.classes.former])

    def _is_multi_hot(self, entries: list[Any]) -> bool:
        fits = len(entries) == len(self.classes) if self.classes else len(entries) > 1
        return fits and all(entry in (0, 1) for entry in entries)

    def _is_name(self, text: str) -> bool:
        """Not as a number, for 2,0 is two classes."""
        return folded(text) in self._folded

    @cached_property
    def _folded(self) -> set[str]:
        return {folded(name) for name in (*self.classes.names, *self.classes.former)}

    def _vector(self, cell: str, is_list: bool) -> list[int] | None:
        """The zeros and ones of a multi-hot vector, if ``cell`` is one and lists no classes."""
        words = re.split(r"[|;,\s]+", folded(cell).strip("[()] "))
        if len(words) < 2 or not all(word in _BITS for word in words):
            return None
        is_pair = len(words) == len(self.classes) == 2
        if len({_BITS[word] for word in words}) < len(words) or (is_pair and is_list):
            return [_BITS[word] for word in words]
        if is_pair and "|" not in cell and not all(map(self._is_name, words)):
            raise ValueError(
                f"{cell!r} could be a multi-hot vector or the numbers of both classes. Write the "
                "classes' names, with `|` between them"
            )
        return None

    def _read_names(self, cell: str) -> list[int]:
        """Separators inside a class's name don't split it: the longest name that matches wins."""
        if not self._names.matches(cell) and loose(cell) in (*_NONE_WORDS, "[]"):
            return []
        is_list = re.fullmatch(r"\s*[\[({].*[])}]\s*", cell) and not self._is_name(cell)
        if not self._is_name(cell) and (vector := self._vector(cell, bool(is_list))) is not None:
            return self.parse(vector)
        pieces = re.split(r"([|;,\n])", cell.strip()[1:-1] if is_list else cell)
        found, start = set(), 0
        while start < len(pieces):
            ends = range(min(len(pieces), start + 15), start, -2)
            names = ((end, "".join(pieces[start:end]).strip()) for end in ends)
            first = start + 1, pieces[start].strip()
            end, name = next((n for n in names if self._is_name(n[1])), first)
            if name := name.strip("'\"") if is_list else name:
                found.add(self._one.read(name))
            start = end + 1
        if None in found or not found:
            raise ValueError(
                f"{cell!r:.80} is no list of classes. Put `|` between them, or write "
                f"{self.none_word!r} if none applies"
            )
        return sorted(identity for identity in found if identity is not None)
