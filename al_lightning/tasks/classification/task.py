"""One class for each example. A value is a class's identity, and a target its number."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from typing_extensions import override

from al_lightning.formats.spelling import SKIP_WORDS, Names, loose
from al_lightning.tasks.arrays import is_whole, scalar
from al_lightning.tasks.base import (
    AsTarget,
    Example,
    Guess,
    Interval,
    ModelFacts,
    Outputs,
    Task,
    Votes,
)
from al_lightning.tasks.classes import numbered
from al_lightning.tasks.classification.files import ClassFiles
from al_lightning.tasks.editors import Control, Form
from al_lightning.tasks.files import Catalog

if TYPE_CHECKING:
    from torch import Tensor, nn

    from al_lightning.selectors import Pool
    from al_lightning.tasks.objective import Objective

_RANKED, _LOOKALIKES = 9, 24
_REGRESSION_LOSSES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
_DIFFERENCES = ("sub", "__rsub__")  # how a squared error of the user's own begins


class Classification(Task):
    name, metric = "classification", "acc"
    expected = "a class number, a name from `classes`"
    target_rank, has_one_class, has_class_chances = 0, True, True

    @override
    def parse(self, label: Any) -> int:
        if isinstance(label, AsTarget):
            return self.value(label.target)
        label = scalar(label)
        if isinstance(label, str) and label in self._identities:
            return self._identities[label]
        is_named = isinstance(label, float | Enum) and not is_whole(label)
        if is_named and str(label) in self._identities:
            return self._identities[str(label)]
        if is_whole(label) and label in self._by_integer:
            return self._by_integer[label]
        if self._integers_hide_numbers or (isinstance(label, str) and self.given):
            raise ValueError(f"{label!r:.80} is not one of the classes {self.given!s:.200}")
        return self.value(label)

    @override
    def read(self, cell: str) -> int | None:
        if cell not in self._read_cells:
            self._read_cells[cell] = self._read(cell)
        if isinstance(value := self._read_cells[cell], ValueError):
            raise ValueError(*value.args)
        return value

    @override
    def format(self, value: int | None) -> str:
        return self.skip_word if value is None else self.classes.names[self.target(value)]

    @override
    def target(self, value: int) -> int:
        return self.classes.number(value)

    @override
    def value(self, target: Any) -> int:
        number, count = scalar(target), len(self.classes)
        if is_whole(number) and 0 <= number < (count or math.inf):
            return self.classes.identity(int(number))
        expected = f"from 0 to {count - 1}" if count else "from 0"
        raise ValueError(f"{number!r:.80} is not a class number {expected}")

    @override
    def classes_in(self, value: int) -> list[int]:
        return [self.value(self.target(value))]

    @override
    def consensus(self, votes: Votes, known: dict[int, int], features: Any) -> list[int]:
        from al_lightning.quality import consensus

        found = consensus(votes, num_classes=len(self.classes), features=features, known=known)
        return found.probabilities.argmax(1).tolist()

    @override
    def files(self, catalog: Catalog | None = None) -> ClassFiles:
        return ClassFiles(self, catalog)

    @override
    def form(self) -> Form:
        return Form(self)

    @override
    def control(self, config: bytes = b"") -> Control:
        return Control(self)

    @override
    def label_fields(self, numbers: list[int], arrays: list[int]) -> list[int]:
        return numbers

    @override
    def check_field(self, own: Any) -> None:
        try:
            super().check_field(own)
        except ValueError as fault:
            raise ValueError(f"{fault}. Convert one-hot targets to class numbers") from None

    @override
    def for_model(self, model: ModelFacts) -> Self:
        task = super().for_model(model)
        if model.width == 1 and self._looks_like_regression(model):
            raise ValueError(
                "This looks like regression: the model has one output, and its loss or the data "
                "set's targets are those of numbers. Pass task='regression' to the data module. "
                "For two classes, pass `classes`, and give the examples 0 or 1 as their target."
            )
        if (model.width or 0) > 1 and model.own_targets[0] is None:
            loss = model.loss().name
            if loss in _REGRESSION_LOSSES or loss.startswith(("binary_cross", "multilabel")):
                other = "regression" if loss in _REGRESSION_LOSSES else "multilabel"
                raise ValueError(
                    f"The model gives its labels to `{loss}`, which takes no class number. Pass "
                    f"task={other!r} to the data module."
                )
        return task

    def _looks_like_regression(self, model: ModelFacts) -> bool:
        if odd := _placeholders(model.own_targets):
            loss = model.loss().name
            fractions = any(math.isfinite(own) and not own.is_integer() for own in odd)
            is_error = loss in _REGRESSION_LOSSES + _DIFFERENCES
            return is_error or (fractions and "cross_entropy" not in loss)
        owns = {scalar(own) for own in model.own_targets}
        if self.given or owns == {0, 1}:  # two classes may be fitted by least squares
            return False
        return model.loss().name in _REGRESSION_LOSSES

    @override
    def decode(self, example: Example) -> int:
        if isinstance(example.own, str):
            raise ValueError(f"{example.own!r} is text, not a class number")
        if _placeholders([example.own]) and math.isfinite(scalar(example.own)):
            raise ValueError(
                f"{scalar(example.own)!r} is not a class number. For numbers, pass "
                "task='regression'"
            )
        try:
            return self.value(example.own)
        except ValueError as fault:
            rule = "Targets must be class numbers below the model's count of logits"
            raise ValueError(f"{fault}. {rule}") from None

    @override
    def made_up(self, position: int) -> int:
        return position % 2

    @override
    def keeps_type(self, own_targets: list[Any], width: int | None) -> bool:
        # A column with NaN in it has to be of floats, whatever the loss takes. A boolean
        # placeholder can hold no third class.
        dtype = own_targets[0].dtype if hasattr(type(own_targets[0]), "dtype") else None
        is_flag = "bool" in str(dtype) and (width or 0) > 2
        return width == 1 or not (is_flag or _placeholders(own_targets))

    @override
    def encode(self, target: int | None, example: Example, *, keep_type: bool = True) -> Any:
        import numpy as np
        import torch

        number, own = target or 0, example.own
        if isinstance(own, torch.Tensor):
            return torch.full_like(own, number, dtype=own.dtype if keep_type else torch.long)
        if isinstance(own, np.ndarray | np.generic) and own.dtype.kind in "biuf":
            return np.full_like(own, number, dtype=own.dtype if keep_type else np.int64)[()]
        return float(number) if isinstance(own, float) and keep_type else number

    @override
    def as_outputs(self, given: Tensor) -> Tensor:
        if given.min() >= 0 and given.max() <= 1:  # they may be probabilities
            if given.shape[1] == 1:
                given = given.logit(1e-7)
            elif (given.sum(dim=1) - 1).abs().max() < 0.02:
                given = given.clamp(min=1e-30).log()
        return super().as_outputs(as_logits(given) if len(self.classes) == 2 else given)

    @override
    def pool(
        self,
        features: Tensor,
        outputs: Tensor | None,
        labeled: Sequence[int],
        targets: Sequence[int],
        **options: Any,
    ) -> Pool:
        from al_lightning.selectors import Pool

        return Pool(
            features,
            labeled=labeled,
            labels=targets,
            num_classes=len(self.classes),
            logits=None if outputs is None else as_logits(outputs),
            **options,
        )

    @override
    def decide(self, outputs: Tensor) -> tuple[list[int], list[float]]:
        chances, numbers = self.probabilities(outputs).max(dim=1)
        return list(map(self.classes.identity, numbers.tolist())), chances.tolist()

    @override
    def probabilities(self, outputs: Tensor) -> Tensor:
        return as_logits(outputs).float().softmax(dim=1)

    @override
    def logits(self, outputs: Tensor) -> Tensor:
        return as_logits(outputs)

    @override
    def error_odds(self, outputs: Tensor) -> Tensor:
        """Against the runner-up alone, since many small chances would drown that out."""
        return as_logits(outputs).float().topk(2).values.diff()[:, 0]

    @override
    def named(self, value: int) -> str:
        return self.format(value)

    @override
    def objective(self, loss: nn.Module | None = None) -> Objective:
        from torch.nn import CrossEntropyLoss

        from al_lightning.tasks.classification.objective import ClassificationObjective

        return ClassificationObjective(len(self.classes), loss or CrossEntropyLoss())

    @override
    def guesses(self, outputs: Tensor) -> list[Guess]:
        top = self.probabilities(outputs).topk(min(_RANKED, len(self.classes)))
        ranked = ([*map(self.classes.identity, numbers)] for numbers in top.indices.tolist())
        return [
            Guess(best, confidence, rest)
            for (best, *rest), confidence in zip(ranked, top.values[:, 0].tolist(), strict=True)
        ]

    @override
    def suspicion(self, pool: Pool, votes: Votes) -> list[tuple[float, int]]:
        from al_lightning.quality.suspects import review

        found = review(pool, votes=votes)
        likelier = map(self.classes.identity, found.likelier.tolist())
        return list(zip(found.suspicion.tolist(), likelier, strict=True))

    @override
    def second_opinions(self, pool: Pool, votes: Votes, count: int, closed: list[int]) -> list[int]:
        from al_lightning.quality.relabel import second_opinions

        return second_opinions(pool, votes, (), closed=closed, count=count)

    @override
    def estimate(
        self,
        outputs: Outputs,
        audit: Mapping[int, int],
        others: Mapping[int, int],
        *,
        pool_size: int | None = None,
    ) -> Interval | None:
        from al_lightning.quality.audit import estimate_accuracy

        found = estimate_accuracy(
            as_logits(outputs(slice(None))), audit=audit, trained=others, pool_size=pool_size
        )
        return found and (found.value, found.low, found.high)

    @override
    def score(self, outputs: Tensor, targets: Sequence[int]) -> float:
        right = as_logits(outputs).argmax(dim=1) == outputs.new_tensor(targets)
        return float(right.double().mean())

    @override
    def lookalikes(self, outputs: Tensor, targets: Sequence[int]) -> dict[int, list[int]]:
        odds = as_logits(outputs).float().log_softmax(dim=1)
        odds[range(len(targets)), targets] = -math.inf
        top = odds.topk(min(_LOOKALIKES, len(targets)), dim=0)
        return {
            self.classes.identity(number): rows[values > -math.inf].tolist()
            for number, (values, rows) in enumerate(zip(top.values.T, top.indices.T, strict=True))
            if number in targets  # the model knows nothing of a class without labels
        }

    @cached_property
    def _identities(self) -> dict[str, int]:
        classes = self.classes
        return classes.former | dict(zip(classes.names, classes.identities, strict=True))

    @cached_property
    def _by_integer(self) -> dict[Any, int]:
        """The classes that the user has named by integers."""
        given = [scalar(name) for name in self.given or ()]
        return {
            name: self._identities[str(original)]
            for name, original in zip(given, self.given or (), strict=True)
            if is_whole(name) and str(original) in self._identities
        }

    @cached_property
    def _integers_hide_numbers(self) -> bool:
        """Whether some integer names one class and is the number of another."""
        return any(
            0 <= name < len(self.classes) and name != self.target(identity)
            for name, identity in self._by_integer.items()
        )

    @cached_property
    def _read_cells(self) -> dict[str, int | ValueError | None]:
        return {}

    @cached_property
    def _spellings(self) -> tuple[Names, Names]:
        return Names(self.classes.names), Names(self.classes.former)

    def _read(self, cell: str) -> int | ValueError | None:
        """A class's number serves too, unless some class is named by a number."""
        names, key = self.classes.names, loose(cell)
        current, former = (spellings.matches(cell) for spellings in self._spellings)
        if len(matches := current or former) == 1:
            return self._identities[matches[0]]
        if matches:
            return ValueError(f"{cell!r} could be any of the classes {matches}. Spell it exactly")
        if key in SKIP_WORDS:
            return None
        by_number = not any(isinstance(loose(name), Decimal) for name in names)
        if by_number and len(numbers := Names(numbered(len(names))).alike(cell)) == 1:
            return self.classes.identity(int(numbers[0]))
        folded = {name.casefold(): name for name in (*names, self.skip_word)}
        nearest = difflib.get_close_matches(str(key)[:100], folded, n=1, cutoff=0)[0]
        return ValueError(f"unknown class {cell!r:.80}. The nearest is {folded[nearest]!r}")


def _placeholders(own_targets: list[Any]) -> list[float]:
    """The floats among a data set's targets that can't be class numbers."""
    values = (scalar(own) if hasattr(type(own), "tolist") else own for own in own_targets)
    return [v for v in values if isinstance(v, float) and not (v.is_integer() and v >= 0)]


def as_logits(outputs: Tensor, dim: int = 1) -> Tensor:
    """A binary head's one logit f stands for the pair (0, f)."""
    import torch

    if outputs.shape[dim] > 1:
        return outputs
    return torch.cat([torch.zeros_like(outputs), outputs], dim)
