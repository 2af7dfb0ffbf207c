"""A checked table of who said what about which example."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from al_lightning._checks import check_count
from al_lightning.quality.arrays import Floats, Integers, as_array

if TYPE_CHECKING:
    from al_lightning.selectors.pool import Pool

_MAX_CELLS = 2**31  # in the result, which then takes 8 GB


@dataclass(frozen=True)
class Votes:
    """Examples and annotators are renumbered from 0, over those that have a vote or are known."""

    num_classes: int
    examples: Integers  # the caller's number of each, ascending
    annotators: Integers
    example: Integers  # of each vote
    annotator: Integers
    label: Integers
    known: Integers  # each example's true class, or −1

    @classmethod
    def of(
        cls,
        table: Any,
        num_classes: int,
        *,
        size: int | None = None,
        known: Mapping[int, int] | None = None,
    ) -> Self:
        """Read ``[V, 3]`` rows of example, annotator and class. Examples lie below ``size``."""
        num_classes = check_count("num_classes", num_classes, minimum=2)
        limits = {"example": size, "annotator": None, "class": num_classes}
        example, annotator, label = _columns("votes", table, limits)
        del limits["annotator"]
        fixed, truth = _columns("known", list((known or {}).items()), limits)
        examples = np.union1d(example, fixed)
        annotators, annotator = np.unique(annotator, return_inverse=True)
        for name, ids, width in (("Example", examples, num_classes), ("Annotator", annotators, 8)):
            if (int(ids.max(initial=0)) + 1) * width > _MAX_CELLS:
                raise ValueError(
                    f"{name} {ids[-1]:,} would make the result too large, as it has a row for "
                    f"every number up to that. Number the {name.lower()}s from 0, without gaps."
                )
        classes = np.full(len(examples), -1)
        classes[examples.searchsorted(fixed)] = truth
        example = examples.searchsorted(example)
        return cls(num_classes, examples, annotators, example, annotator, label, classes)

    @classmethod
    def of_pool(cls, pool: "Pool", votes: Any) -> Self:
        """The votes on the labelled rows. A label without any is one more annotator's vote."""
        labeled, labels = as_array(pool.labeled), as_array(pool.labels)
        given = cls.of(() if votes is None else votes, pool.num_classes, size=len(pool))
        table = np.stack([given.examples[given.example], given.annotator, given.label], axis=1)
        bare = np.stack([labeled, np.full_like(labeled, len(given.annotators)), labels], axis=1)
        parts = table[np.isin(table[:, 0], labeled)], bare[~np.isin(labeled, given.examples)]
        return cls.of(np.concatenate(parts), pool.num_classes)

    def per_example(self) -> Integers:
        return np.bincount(self.example, minlength=len(self.examples))

    @cached_property
    def is_checked(self) -> NDArray[np.bool_]:
        """For each example, whether its votes can be held against another vote or the truth."""
        return (self.per_example() > 1) | (self.known >= 0)

    @cached_property
    def few_are_checked(self) -> bool:
        """Then those were likely chosen as doubtful, and don't show how people usually answer."""
        return bool(2 * self.is_checked.sum() < len(self.examples))

    def chances(self, truth: Floats) -> Floats:
        """That each vote is right, given each example's class probabilities."""
        return truth[self.example, self.label]

    @cached_property
    def by_example(self) -> sparse.csr_array:
        """``[examples, votes]``, which sums over each example's votes."""
        count = len(self.label)
        cells = self.example, np.arange(count)
        return sparse.csr_array((np.ones(count, np.float32), cells), (len(self.examples), count))

    @cached_property
    def shares(self) -> Floats:
        """Each class's share of the votes, and never 0."""
        counts = np.bincount(self.label, minlength=self.num_classes) + 1
        return counts / counts.sum()

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """``[examples, annotators × classes]``: how often each annotator gave each class."""
        cells = self.example, self.annotator * self.num_classes + self.label
        shape = len(self.examples), len(self.annotators) * self.num_classes
        return sparse.csr_array((np.ones(len(self.label), np.float32), cells), shape)


def _columns(name: str, table: Any, limits: Mapping[str, int | None]) -> Integers:
    values = as_array(table)
    if values.size == 0:
        return np.empty((len(limits), 0), dtype=np.int64)
    if values.ndim != 2 or values.shape[1] != len(limits) or values.dtype.kind not in "iu":
        raise ValueError(
            f"`{name}` must hold integers, with the columns {', '.join(limits)}, got "
            f"{values.dtype} of shape {list(values.shape)}."
        )
    columns = np.ascontiguousarray(values.T, dtype=np.int64)
    for column, (what, limit) in zip(columns, limits.items(), strict=True):
        outside = column[(column < 0) | (column >= (np.inf if limit is None else limit))]
        if len(outside):
            allowed = "be at least 0" if limit is None else f"lie in 0 to {limit - 1}"
            raise ValueError(
                f"`{name}` holds the {what} {outside[0]}, which must {allowed}. "
                f"Its columns are {', '.join(limits)}; leave out the rows that have no answer."
            )
    return columns
