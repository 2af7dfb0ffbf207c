"""One or more numbers for each example. The task's classes only name the model's outputs."""

from __future__ import annotations

import math
import re
import statistics
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from typing_extensions import override

from al_lightning.formats.numbers import read_number
from al_lightning.formats.spelling import SKIP_WORDS, loose
from al_lightning.tasks.arrays import like, plain, shape_of
from al_lightning.tasks.base import AsTarget, Example, Guess, Interval, ModelFacts, Outputs, Task
from al_lightning.tasks.classes import ClassChange, Classes
from al_lightning.tasks.editors import Control, Form
from al_lightning.tasks.files import Catalog
from al_lightning.tasks.regression.editors import Numbers, number_control
from al_lightning.tasks.regression.files import NumberFiles

if TYPE_CHECKING:
    from torch import Tensor, nn

    from al_lightning.selectors import Pool
    from al_lightning.tasks.objective import Objective
    from al_lightning.tasks.readout import Readout

_LARGEST = 3.4e38  # what float32 holds


class Regression(Task):
    name, metric, lower_is_better = "regression", "rmse", True
    expected = "a number for each of the model's outputs"
    label_keys, default_classes = ("value", "score"), ("label",)
    target_rank, fewest_classes, has_classes = 1, 1, False

    @override
    def class_changes_from(self, stored: Classes, *, in_use: bool) -> list[ClassChange]:
        if in_use and stored and self.classes and len(stored) != len(self.classes):
            raise ValueError(
                f"its answers have {len(stored)} numbers each, and the model has "
                f"{len(self.classes)} outputs. Make them agree"
            )
        return super().class_changes_from(stored, in_use=in_use)

    @override
    def parse(self, label: Any) -> list[float]:
        label = label.target if isinstance(label, AsTarget) else label
        if isinstance(label, str):
            return self._read_numbers(label)
        return self.value(label)

    @override
    def read(self, cell: str) -> list[float] | None:
        return None if loose(cell) in SKIP_WORDS else self._read_numbers(cell)

    @override
    def format(self, value: list[float] | None) -> str:
        return self.skip_word if value is None else "|".join(map(repr, value))

    @override
    def target(self, value: list[float]) -> tuple[float, ...]:
        return tuple(value)

    @override
    def value(self, target: Any) -> list[float]:
        numbers = plain(target)
        while isinstance(numbers, list) and len(numbers) == 1:
            numbers = numbers[0]
        numbers = numbers if isinstance(numbers, list) else [numbers]
        for number in numbers:
            if not (isinstance(number, Real) and math.fabs(number) < _LARGEST):
                raise ValueError(f"{number!r:.80} is not a finite number")
        if len(numbers) != (len(self.classes) or len(numbers) or 1):
            raise ValueError(
                f"{numbers!r:.80} has {len(numbers)} numbers, and the model has "
                f"{len(self.classes)} outputs. Give one for each, with `|` between them in a file"
            )
        return [float(number) for number in numbers]

    @override
    def files(self, catalog: Catalog | None = None) -> NumberFiles:
        return NumberFiles(self, catalog)

    @override
    def form(self) -> Form:
        return Numbers(self)

    @override
    def control(self, config: bytes = b"") -> Control:
        return number_control(self, config)

    @override
    def class_counts(self, labels: Sequence[list[float]]) -> dict[str, int]:
        return {}

    @override
    def ranges(self, labels: Sequence[list[float]]) -> dict[str, list[float]]:
        return {
            name: [min(numbers), statistics.median(numbers), max(numbers)]
            for name, numbers in zip(self.classes.names, zip(*labels, strict=True), strict=False)
        }

    @override
    def label_fields(self, numbers: list[int], arrays: list[int]) -> list[int]:
        return numbers or arrays[-1:]

    @override
    def for_model(self, model: ModelFacts) -> Self:
        own, width = model.own_targets[0], model.width
        length = None if own is None else math.prod(shape_of(own))
        if width is None and not self.classes:
            return super().for_model(model._replace(width=length))
        if None not in (length, width) and length != width and not (self.classes and length == 1):
            raise ValueError(
                f"A target of the data set has {length} numbers, and the model's head gives "
                f"{width}. For task='regression' they must agree. If the head gives more than the "
                "prediction, pass `embed`."
            )
        return super().for_model(model)

    @override
    def encode(self, target: Any, example: Example, *, keep_type: bool = True) -> Any:
        import numpy as np

        own = example.own
        size = len(self.classes) or math.prod(shape_of(own))
        numbers = np.zeros(size) if target is None else np.array(target)
        return like(own, numbers.reshape(()) if numbers.size == 1 else numbers)

    @override
    def published(self, target: tuple[float, ...], example: Callable[[], Example]) -> Any:
        return self.named(list(target))

    @override
    def readout(self) -> Readout:
        from al_lightning.tasks.regression.readout import NumberReadout

        return NumberReadout()

    @override
    def pool(
        self,
        features: Tensor,
        outputs: Tensor | None,
        labeled: Sequence[int],
        targets: Sequence[Any],
        **options: Any,
    ) -> Pool:
        from al_lightning.selectors.task_pool import TaskPool

        return TaskPool(self.name, features, labeled, None, 2, keeps_lengths=True, **options)

    @override
    def decide(self, outputs: Tensor) -> tuple[list[list[float]], list[None]]:
        return [_rounded(row, 7) for row in outputs.tolist()], [None] * len(outputs)

    @override
    def guesses(self, outputs: Tensor) -> list[Guess]:
        rows = outputs.tolist()
        return [Guess(_rounded(row, 6) if math.isfinite(sum(row)) else None) for row in rows]

    @override
    def named(self, value: list[float]) -> float | list[float]:
        return value[0] if len(value) == 1 else value

    @override
    def objective(self, loss: nn.Module | None = None) -> Objective:
        from torch.nn import MSELoss

        from al_lightning.tasks.regression.objective import RegressionObjective

        return RegressionObjective(len(self.classes), loss or MSELoss())

    @override
    def estimate(
        self,
        outputs: Outputs,
        audit: Mapping[int, Any],
        others: Mapping[int, Any],
        *,
        pool_size: int | None = None,
    ) -> Interval | None:
        import numpy as np

        from al_lightning.quality.metrics import estimate_rmse

        def errors(targets: Mapping[int, Any]) -> Any:
            return outputs(list(targets)).cpu().double().numpy() - np.array([*targets.values()])

        spread = np.var([*others.values(), *audit.values()], axis=0).mean()
        if others and np.square(errors(others)).mean() > 4 * spread > 0:
            warnings.warn(
                "The model's outputs are far from the labels that it trained on, so "
                "`estimated_rmse` means little. If the steps rescale the labels, let `forward` "
                "return predictions in the labels' own units.",
                stacklevel=2,
            )
        return estimate_rmse(errors(audit))

    @override
    def _agreed(self, targets: list[tuple[float, ...]]) -> tuple[float, ...]:
        return tuple(map(statistics.median, zip(*targets, strict=True)))

    def _read_numbers(self, cell: str) -> list[float]:
        text = unicodedata.normalize("NFKC", cell).strip().lstrip("'")
        several = len(self.classes) > 1 and not re.search("[|;]", text)
        parts = re.split(r",?\s+" if several else "[|;]", text.strip("[]"))
        return self.value([read_number(part) for part in parts])


def _rounded(numbers: list[float], digits: int) -> list[float]:
    return [float(f"{number:.{digits}g}") for number in numbers]
