"""The seam for all that depends on what a label is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from al_lightning.tasks.classes import ClassChange, Classes, class_names
from al_lightning.tasks.spelling import SKIP_WORDS, Names

if TYPE_CHECKING:
    from torch import Tensor

    from al_lightning.selectors import Pool

Value = Any  # an answer as the store holds it: JSON, with classes by identity. None is a skip
Target = Any  # an answer as `data.labels` gives it, with classes by number
Votes = list[tuple[int, int, Target]]  # row, annotator, target


class AsTarget(NamedTuple):
    """Marks an oracle's answer as a target already, so that no class name is looked for in it."""

    target: Target


class Guess(NamedTuple):
    """The model's answer, and the next likeliest ones."""

    value: Value = None
    confidence: float | None = None
    ranking: list[Value] | None = None


class ModelFacts(NamedTuple):
    """What a first batch has shown of the model.

    Attributes:
        width: The number of outputs for each example, or None if ``embed`` gives none.
        own_targets: The targets that a few examples of the data set carry.
        loss: Finds the name of the torch function that ``training_step`` gives its labels to.
    """

    width: int | None
    own_targets: list[Any]
    loss: Callable[[], str | None]


class Task(ABC):
    """Turns labels between four forms: given in code, typed by people, stored, and trained on.

    A task never changes. Methods that take tensors import torch themselves.

    Args:
        classes: The classes, if the task has any and they are known yet.
        given: The user's own list, whose entries may be numbers.
    """

    name: ClassVar[str]
    metric: ClassVar[str]  # what an audit estimates

    def __init__(self, classes: Classes | None = None, given: Sequence[Any] | None = None) -> None:
        self.classes, self.given = classes or Classes(), given

    @classmethod
    def of(cls, classes: Any) -> Self:
        """The task for the user's ``classes`` argument."""
        if classes is None:
            return cls()
        if hasattr(classes, "tolist"):
            classes = classes.tolist()
        elif hasattr(classes, "__next__"):
            classes = list(classes)
        return cls(Classes.named(class_names(classes)), list(classes))

    def with_classes(self, classes: Classes) -> Self:
        return type(self)(classes, self.given)

    def class_changes_from(self, stored: Classes, *, in_use: bool) -> list[ClassChange]:
        """As ``Classes.changes_to``. A run that names no classes takes the stored names."""
        if self.given is None and len(self.classes) in (0, len(stored)):
            return []
        if self.given is None and stored and in_use:
            raise ValueError(
                f"it was made for {len(stored)} classes, and the model's head gives "
                f"{len(self.classes)} logits. Make them agree or, to add classes, pass `classes` "
                "with the new ones last"
            )
        return stored.changes_to(self.classes.names, in_use=in_use)

    @property
    def skip_word(self) -> str:
        """What a person types for an example that can't be labelled."""
        names = Names(self.classes.names)
        return next(word for word in SKIP_WORDS if not names.matches(word))

    # Answers

    @abstractmethod
    def parse(self, label: Any) -> Value:
        """Read a label given in code. Raises ValueError with the fault, as half a sentence."""

    @abstractmethod
    def read(self, cell: str) -> Value:
        """Read what a person has typed, which may be a skip. Raises ValueError likewise."""

    @abstractmethod
    def spell(self, value: Value) -> str:
        """The text that ``read`` turns back into ``value``."""

    @abstractmethod
    def target(self, value: Value) -> Target:
        """What is trained on for ``value``. Answers agree if their targets are equal."""

    @abstractmethod
    def value(self, target: Any) -> Value:
        """The inverse of ``target``, also for the targets of the user's data set."""

    @abstractmethod
    def consensus(self, votes: Votes, known: dict[int, Target], features: Any) -> Sequence[Target]:
        """The target of each row. Those ``known`` are certain, and ``features`` may be None."""

    # The user's data set and model

    @abstractmethod
    def check_field(self, own: Any) -> None:
        """Refuse a data set whose target field, of which ``own`` is one, is another task's."""

    @abstractmethod
    def for_model(self, model: ModelFacts) -> Self:
        """Refuse a model that doesn't fit, or return this task with its classes counted."""

    def keeps_type(self, own_targets: list[Any], width: int | None) -> bool:
        """Whether the data set's own targets have the type that the loss takes."""
        return True

    @abstractmethod
    def encode(self, target: Target | None, own: Any, *, keep_type: bool = True) -> Any:
        """``target`` in the form of the data set's ``own``. None gives a blank, for the pool."""

    def made_up(self, position: int) -> Target:
        """A target for a trial run that must buy none."""
        return position % 2

    # The model's outputs

    @abstractmethod
    def pool(
        self,
        features: Tensor,
        outputs: Tensor | None,
        labeled: Sequence[int],
        targets: Sequence[Target],
        **options: Any,
    ) -> Pool:
        """What a selector is given, with the outputs as its measure of doubt."""

    @abstractmethod
    def guesses(self, outputs: Tensor) -> list[Guess]:
        """The model's answer for each row of ``outputs``."""

    @abstractmethod
    def suspicion(self, pool: Pool, votes: Votes) -> list[tuple[float, Value]]:
        """For each label of ``pool``, how likely it is wrong, and the likelier value."""

    @abstractmethod
    def second_opinions(self, pool: Pool, votes: Votes, count: int, closed: list[int]) -> list[int]:
        """The labelled rows, at most ``count``, that are worth an answer more than new ones are."""

    @abstractmethod
    def estimate(
        self, outputs: Tensor, audit: Mapping[int, Target], others: Mapping[int, Target]
    ) -> tuple[float, float, float] | None:
        """``metric`` on the pool, and its 95% interval, from the targets of the audit's rows."""

    def lookalikes(self, outputs: Tensor, targets: Sequence[Target]) -> dict[Value, list[int]]:
        """For each class, the rows with another label that are likeliest to belong to it."""
        return {}
