"""How many questions to choose ahead: enough that nobody waits, and no more, since they age."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

from al_lightning.oracles.base import Backlog

_MARGIN = 1.5
_FIRST_TRAINING, _FIRST_CHOICE = 24.0, 5.0  # seconds, until each has been timed
_FIRST_RATE = 1.0  # answers a second, until people have been watched for a while
_WATCH, _WINDOW = 5.0, 30.0  # seconds


class Pace:
    """Times a run's training, its choosing and its people. ``now`` is any clock's, in seconds.

    No question can be chosen while a round trains, so the queue is filled just before.

    Args:
        earlier: The ``timings`` of an earlier run.
    """

    def __init__(self, earlier: Mapping[str, Sequence[float]] | None = None) -> None:
        self._took = {
            step: deque((earlier or {}).get(step, ()), maxlen=kept)
            for step, kept in {"training": 3, "choosing": 5}.items()
        }
        self._busy: tuple[str, float] | None = None
        self._answers: deque[tuple[float, int]] = deque()
        self._is_filled = False

    def demand(self, backlog: Backlog, *, needed: int, answers: int, now: float) -> int:
        """How many questions to choose now.

        Args:
            needed: How many open questions it takes to keep every page full.
            answers: How many have been given so far.
        """
        if self._busy is not None:
            self._took[self._busy[0]].append(now - self._busy[1])
            self._busy = None
        rate = self._rate(answers, now)
        will_train = backlog.fresh >= backlog.query_size
        was_filled, self._is_filled = self._is_filled, False
        if will_train and was_filled:  # or people who outrun the choosing would put it off for ever
            return 0
        seconds = max(self._took["choosing"], default=_FIRST_CHOICE) + 1
        lacking = (
            max(needed, 1) + math.ceil(_MARGIN * rate * seconds) - backlog.open + backlog.audit
        )
        if will_train:  # the audit's questions don't age, so they are the reserve while they last
            training = max(self._took["training"], default=_FIRST_TRAINING)
            lacking += max(math.ceil(_MARGIN * rate * training) - backlog.audit, 0)
        if lacking <= 0:
            return 0
        self._busy, self._is_filled = ("choosing", now), will_train
        return lacking if will_train else max(lacking, math.ceil(backlog.query_size / 2))

    def timings(self) -> dict[str, list[float]]:
        return {step: list(seconds) for step, seconds in self._took.items()}

    def nothing_chosen(self) -> None:
        """The budget or the pool had no room for the last demand."""
        self._busy = None

    def begin_training(self, now: float) -> None:
        self._busy, self._is_filled = ("training", now), False

    def _rate(self, answers: int, now: float) -> float:
        """The answers a second, over the last few seconds or the last many, whichever is more."""
        seen = self._answers
        seen.append((now, answers))
        while len(seen) > 1 and now - seen[1][0] >= _WINDOW:
            seen.popleft()
        rates = [(answers - count) / (now - then) for then, count in seen if now - then >= _WATCH]
        return max(rates[0], rates[-1]) if rates and answers > seen[0][1] else _FIRST_RATE
