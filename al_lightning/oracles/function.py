"""A plain function as an oracle: a list of indices in, a list of labels out."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

from typing_extensions import override

from al_lightning.oracles.base import Oracle, Question

OracleFunction = Callable[[list[int]], Sequence[Any]]


class FunctionOracle(Oracle):
    def __init__(self, function: OracleFunction) -> None:
        self.function = function

    @override
    def collect(self, questions: Sequence[Question]) -> dict[int, Any]:
        indices = [question.index for question in questions]
        return labels_by_index(self.function(list(indices)), questions)

    @property
    @override
    def name(self) -> str:
        return "oracle"


def as_oracle(oracle: Oracle | OracleFunction) -> Oracle:
    if isinstance(oracle, Oracle):
        return oracle
    if callable(oracle) and not isinstance(oracle, type):
        return FunctionOracle(oracle)
    raise TypeError(
        "`oracle` must be a function from a list of indices to a list of labels, or an Oracle "
        f"such as `FileOracle(folder)`, got {oracle!r:.80}."
    )


def labels_by_index(reply: Any, questions: Sequence[Question]) -> dict[int, Any]:
    """Pair a function's reply with the indices that it was given.

    A dict or a pandas Series whose keys are those indices, or their ids, may be in any order.
    """
    indices = [question.index for question in questions]
    if hasattr(reply, "keys") and hasattr(reply, "items") and len(reply) == len(indices):
        keyed = dict(reply.items())
        by_position = not isinstance(reply, Mapping) and type(reply.index).__name__ == "RangeIndex"
        for keys in () if by_position else (indices, [question.id for question in questions]):
            if keyed.keys() == set(keys):
                return {index: keyed[key] for index, key in zip(indices, keys, strict=True)}
    if isinstance(reply, Mapping | Set | str) or not isinstance(reply, Iterable):
        raise TypeError(
            "The oracle must return a list with one label per index, in the same order. "
            f"For the indices {indices} it returned {reply!r}."
        )
    labels = reply.tolist() if hasattr(reply, "tolist") else list(reply)
    if len(labels) != len(indices):
        raise ValueError(
            f"The oracle returned {len(labels)} labels for {len(indices)} indices, so none was "
            "stored. Return one per index, with None for an example that can't be labelled. "
            f"It was asked {indices} and returned {labels}."
        )
    return dict(zip(indices, labels, strict=True))
