"""What a user asks of a job, checked."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from al_lightning._checks import check_choice, check_count
from al_lightning.job.history import StopRule
from al_lightning.tasks import Task

if TYPE_CHECKING:
    from al_lightning.selectors import Selector


@dataclass(frozen=True)
class Plan:
    """The fields are arguments of ``ActiveLearning``. A ``budget`` of None has no end."""

    selector: Selector
    budget: int | None
    query_size: int
    seed: int = 0
    audit: int = 0
    relabel: bool = False
    prior: Any = None
    pseudo_labels: bool = False
    candidates: int | None = None
    stop_rule: StopRule = field(default_factory=StopRule)

    def __post_init__(self) -> None:
        for name in ("pseudo_labels", "relabel"):
            check_choice(f"value of `{name}`", getattr(self, name), (True, False))
        methods = (getattr(self.selector, name, None) for name in ("select", "select_with_scores"))
        if isinstance(self.selector, type) or not any(map(callable, methods)):
            raise TypeError(
                f"`selector` must be an object with a `select` method, such as `KernelMaxiMin()`, "
                f"got {self.selector!r}."
            )
        for name, least in _COUNTS.items():
            if (value := getattr(self, name)) is not None or name not in ("budget", "candidates"):
                object.__setattr__(self, name, check_count(name, value, minimum=least))
        if self.budget is not None and self.audit >= self.budget:
            raise ValueError(
                f"`audit={self.audit}` would leave none of the budget of {self.budget} to train "
                "on. The audit is part of the budget: lower it, or raise that."
            )
        largest_query = min(self.query_size, self.budget or self.query_size)
        if self.candidates is not None and self.candidates < largest_query:
            raise ValueError(
                f"`candidates={self.candidates}` is too few to choose a query of "
                f"{self.query_size} from. Raise it, to ten times that or more."
            )

    def check_task(self, task: Task) -> None:
        task.check_options(pseudo_labels=self.pseudo_labels, prior=self.prior, relabel=self.relabel)
        if hasattr(self.selector, "check_task"):
            self.selector.check_task(task.name)

    def settings(self) -> dict[str, Any]:
        """What the store keeps, for those who open it without this plan."""
        own = {name: getattr(self, name) for name in ("budget", "query_size", "seed", "relabel")}
        return own | {"selector": {"name": type(self.selector).__name__}}


_COUNTS = {"budget": 1, "query_size": 1, "seed": 0, "audit": 0, "candidates": 1}


def derive_seed(seed: int, *purpose: object) -> int:
    """An independent 62-bit seed for each purpose."""
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:8]) >> 2
