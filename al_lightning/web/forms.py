"""Each task's labels as the page's editor holds them. ``static/editors.js`` is the other half."""

from typing import Any, cast

from typing_extensions import override

from al_lightning.tasks import Tagging, Task
from al_lightning.tasks.base import Value
from al_lightning.tasks.tagging.spans import Span


class Form:
    """For a task whose values the page edits as they are stored."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def classes(self) -> dict[int, str]:
        """What a person chooses from, by identity."""
        return dict(zip(self.task.classes.identities, self.task.classes.names, strict=True))

    def settings(self) -> dict[str, Any]:
        """What else the editor needs to know of the job."""
        return {}

    def example(self, text: str | None) -> dict[str, Any]:
        """What else it needs to know of an example."""
        return {}

    def to_page(self, value: Value) -> Any:
        """``value`` in terms of today's classes, into which its own may have been merged."""
        return self.task.current(value)

    def from_page(self, sent: Any, text: str | None) -> Value:
        """The value to store. Raises ValueError with the fault, as half a sentence."""
        return self._identity(sent)

    def classes_in(self, value: Value) -> list[int]:
        return self.task.classes_in(value)

    def changes(self, action: str, names: list[str]) -> list[list[str]]:
        """The names for each ``Ledger.change_classes`` that a person's change takes."""
        return [names]

    def _identity(self, sent: Any) -> int:
        classes = self.task.classes
        try:
            if type(sent) is int and classes:
                return classes.identity(classes.number(sent))
        except KeyError:
            pass
        raise ValueError(f"{sent!r:.40} is not one of this job's classes")


class ManyClasses(Form):
    @override
    def from_page(self, sent: Any, text: str | None) -> Value:
        return sorted(set(map(self._identity, _listed(sent))))


class Numbers(Form):
    @override
    def from_page(self, sent: Any, text: str | None) -> Value:
        if not all(type(number) is float or _is_small(number) for number in _listed(sent)):
            raise ValueError(f"{sent!r:.40} is not a list of numbers")
        return self.task.value(sent)


class Spans(Form):
    """People see types of span, and not tags. A type goes by the identity of its first tag.

    On the page a value lists spans, each as its first word, the word after its last, and its type.
    """

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._scheme = cast(Tagging, task).scheme
        self._prefixes: dict[str, list[str]] = {}  # of each type's tags
        self._identities: dict[str, int] = {}
        for number, tag in enumerate(task.classes.names):
            for _, _, type_ in self._scheme.spans([number]):
                self._prefixes.setdefault(type_, []).append(tag.removesuffix(type_))
                self._identities.setdefault(type_, task.classes.identity(number))

    @override
    def classes(self) -> dict[int, str]:
        return {identity: type_ for type_, identity in self._identities.items()}

    @override
    def settings(self) -> dict[str, Any]:
        return {"every_word": bool(self.task.classes) and self._scheme.outside is None}

    @override
    def example(self, text: str | None) -> dict[str, Any]:
        return {"words": (text or "").split()}  # JavaScript would split at other characters

    @override
    def to_page(self, value: Value) -> Any:
        if value is None:
            return None
        spans = self._scheme.spans(self.task.target(value))
        return [[start, end, self._identities[type_]] for start, end, type_ in spans]

    @override
    def from_page(self, sent: Any, text: str | None) -> Value:
        words, spans = len((text or "").split()), []
        for span in map(_listed, _listed(sent)):
            is_whole = len(span) == 3 and all(map(_is_small, span))
            types = is_whole and self._scheme.spans(self.task.target([self._identity(span[2])]))
            if not (types and 0 <= span[0] < span[1] <= words):
                raise ValueError(f"{span!r:.40} is not a span of this text's {words} words")
            spans.append(Span(span[0], span[1], types[0].type))
        return self.task.value(self._scheme.tags(spans, words))

    @override
    def classes_in(self, value: Value) -> list[int]:
        return [identity for _, _, identity in self.to_page(value)]

    @override
    def changes(self, action: str, names: list[str]) -> list[list[str]]:
        names = [name.strip() for name in names]
        if not all(names):
            raise ValueError("A class needs a name.")
        if action == "add":
            prefixes = max(self._prefixes.values(), key=len, default=["B-", "I-"])
            first = [] if self.task.classes else ["O"]
            return [first + [prefix + name for name in names for prefix in prefixes]]
        if names[0] not in self._prefixes:
            raise ValueError(f"There is no class {names[0]!r:.80}.")
        return [[prefix + name for name in names] for prefix in self._prefixes[names[0]]]


_FORMS = {
    "classification": Form,
    "multilabel": ManyClasses,
    "regression": Numbers,
    "tagging": Spans,
}


def form_of(task: Task) -> Form:
    if task.name not in _FORMS:
        raise ValueError(
            f"The labelling page has no editor for task={task.name!r}. Use `FileOracle`, or a "
            "function as the oracle."
        )
    return _FORMS[task.name](task)


def _listed(sent: Any) -> list[Any]:
    if not isinstance(sent, list):
        raise ValueError(f"{sent!r:.40} is not a list")
    return sent


def _is_small(number: Any) -> bool:
    """Whether this is an integer that a float can hold. JSON's own have no bounds."""
    return type(number) is int and number.bit_length() < 128
