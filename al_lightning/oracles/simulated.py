"""Simulated labellers, whose answers are known beforehand and cost nothing."""

import random
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

from typing_extensions import override

from al_lightning._checks import check_choice, check_count
from al_lightning.labels.ledger import Ledger
from al_lightning.oracles.base import Answer, Oracle, Question
from al_lightning.oracles.function import labels_by_index
from al_lightning.tasks import Classification, Task
from al_lightning.tasks.base import AsTarget
from al_lightning.tasks.classes import Classes, numbered


class SimulatedOracle(Oracle):
    """Called with a list of indices, it gives targets: class numbers, whatever their names are."""

    is_free = True

    @abstractmethod
    def __call__(self, indices: Sequence[int]) -> Sequence[Any]: ...

    @override
    def collect(self, questions: Sequence[Question]) -> dict[int, Any]:
        labels = labels_by_index(self([question.index for question in questions]), questions)
        return {
            index: label if isinstance(label, Answer | str | None) else AsTarget(label)
            for index, label in labels.items()
        }

    @override
    def can_ask_again(self, index: int, answered_by: Sequence[str | None]) -> bool:
        return False  # the answer would be the same


class OwnTargets(SimulatedOracle):
    """Reveals the data set's own targets, through ``reveal(indices, task)``."""

    def __init__(self, reveal: Callable[[Sequence[int], Task], list[Any]]) -> None:
        self._reveal = reveal

    @override
    def open(self, ledger: Ledger) -> None:
        self._task = ledger.task

    @override
    def __call__(self, indices: Sequence[int]) -> list[Any]:
        return self._reveal(indices, self._task)

    @property
    @override
    def name(self) -> str:
        return "simulation"


class NoisyOracle(SimulatedOracle):
    """Answer from known ``targets``, and get a share of them wrong.

    The answer for an index depends on ``seed`` alone, never on when or with what it is asked.

    Args:
        targets: The true class number of every example.
        rate: The chance that an answer is wrong.
        kind: ``"symmetric"`` gives any other class, ``"pair"`` the next one.
        num_classes: By default, one more than the largest target.
        seed: Decides which answers are wrong.

    >>> NoisyOracle([0, 1, 2], rate=1.0, kind="pair")([2, 0])
    [0, 1]
    """

    def __init__(
        self,
        targets: Iterable[int],
        *,
        rate: float,
        kind: str = "symmetric",
        num_classes: int | None = None,
        seed: int = 0,
    ) -> None:
        check_choice("kind of noise", kind, ("symmetric", "pair"))
        if not 0 <= rate <= 1:
            raise ValueError(f"The noise `rate` must lie between 0 and 1, got {rate!r}.")
        task = Classification(Classes.named(numbered(num_classes or 0)))
        self._targets = [task.value(target) for target in targets]
        seen = max(self._targets, default=0) + 1
        self.num_classes = check_count("num_classes", num_classes or seen, minimum=2)
        self.rate, self.kind, self.seed = rate, kind, seed

    @override
    def __call__(self, indices: Sequence[int]) -> list[int]:
        return [self._answer(int(index)) for index in indices]

    @property
    @override
    def name(self) -> str:
        return "oracle"

    def _answer(self, index: int) -> int:
        # Only `random()` is promised to give the same numbers in every Python release.
        draw = random.Random(f"{self.seed}/{index}").random
        if draw() >= self.rate:
            return self._targets[index]
        shift = 1 if self.kind == "pair" else 1 + int(draw() * (self.num_classes - 1))
        return (self._targets[index] + shift) % self.num_classes


class ReplayOracle(Oracle):
    """Answer with recorded votes: an example's first one, and its next for each second opinion.

    Args:
        votes: ``[V, 3]``: the example's index, the annotator's number or name, and the class
            number. An example without any is skipped.
    """

    is_free = True

    def __init__(self, votes: Iterable[Sequence[Any]]) -> None:
        self._votes: dict[int, list[Answer]] = {}
        task = Classification()
        for row in votes.tolist() if hasattr(votes, "tolist") else votes:
            if not (isinstance(row, Sequence) and len(row) == 3 and isinstance(row[0], Integral)):
                raise ValueError(
                    f"Each of `votes` must be an index, an annotator and a class, got {row!r:.80}."
                )
            answer = Answer(AsTarget(task.value(row[2])), annotator=row[1])
            self._votes.setdefault(int(row[0]), []).append(answer)

    @override
    def collect(self, questions: Sequence[Question]) -> dict[int, Any]:
        return {q.index: self._next(q.index, q.answered_by) for q in questions}

    @override
    def can_ask_again(self, index: int, answered_by: Sequence[str | None]) -> bool:
        return self._next(index, answered_by) is not None

    def _next(self, index: int, answered_by: Sequence[str | None]) -> Answer | None:
        votes = self._votes.get(index, [])
        named = [vote for vote in votes if str(vote.annotator) not in answered_by]
        nameless = [vote for vote in votes if vote.annotator is None][: answered_by.count(None)]
        return next((vote for vote in named if not any(vote is used for used in nameless)), None)
