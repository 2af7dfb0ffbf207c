"""How a job reaches its error bound for few answers. Nothing here can make the bound false.

It asks about the least sure examples first, which also teaches the model. Once the errors that it
expects among the rest are few enough, it fixes the model's labels, surest first, and checks some.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, gammaincinv, logit

from al_lightning.job.budget import Budget
from al_lightning.job.error_bound import Coverage, ErrorBound, check_rate
from al_lightning.job.labeler import Predict
from al_lightning.job.plan import Plan, derive_seed
from al_lightning.labels.records import TRAIN, Lot

_TOLERANCES = np.unique(np.geomspace(1, 200, 24).round()) - 1
_QUANTILES = (np.arange(9) + 0.5) / 9
_EVIDENCE = 30  # tested guesses, before the model's confidence is relied on
_EXPLORED = 0.15  # of a query, drawn from all the rest to learn how often surer guesses are wrong
_LEARNING = 0.5  # the model's errors are taken to fall as this power of the answers
_RETRY = 0.8  # another attempt must promise to cost at most this share of asking about the rest
_SURVEY_SHARE = 0.25  # of a budget that is too small, kept to show what has been reached
_SUREST = 700.0  # log-odds, beyond which a stored chance is 0 or 1
_FEWEST = 10  # questions that are worth a query


class Step(NamedTuple):
    """What to ask next, by index.

    Attributes:
        checks: To be asked without a guess.
        direct: To be asked as they are.
        shortlist: Ascending. The selector makes so many ``picks`` from them.
        to_go: About how many more answers the bound takes, beside those that are awaited.
    """

    checks: list[int] = []  # noqa: RUF012
    direct: list[int] = []  # noqa: RUF012
    shortlist: np.ndarray = np.empty(0, dtype=np.int64)
    picks: int = 0
    to_go: int = 0


class _Ranking(NamedTuple):
    """One of each set of copies, the surest first, with its size and its expected errors."""

    indices: np.ndarray
    sizes: np.ndarray
    errors: np.ndarray

    def within(self, mask: np.ndarray) -> "_Ranking":
        keep = mask[self.indices]
        return _Ranking(self.indices[keep], self.sizes[keep], self.errors[keep])

    def cheapest(
        self, tolerances: np.ndarray, rates: np.ndarray, answers: int
    ) -> tuple[int, int, int]:
        """The best of these terms, how many to ask about before any check, and the expected cost.

        That is the checks, and all that lies beyond the last error allowed.
        """
        size = len(self.errors)
        first = np.append(0, np.geomspace(_FEWEST, max(size, _FEWEST), 32)).astype(int)
        gains = (1 + first / max(answers, 1)) ** _LEARNING
        borne = gammaincinv(tolerances[:, None] + 1, _QUANTILES) / rates[:, None]
        reach = np.searchsorted(self.errors.cumsum(), borne * gains[:, None, None])
        covered = np.minimum(reach, (size - first).clip(0)[:, None, None]).mean(axis=2)
        costs = size - (1 - rates) * covered  # [first, terms]
        row, best = np.unravel_index(costs.argmin(), costs.shape)
        return int(best), int(first[row]), math.ceil(costs[row, best])


class _Outlook(NamedTuple):
    """The attempt to follow, if one pays, with the errors that its checks may still find.

    Attributes:
        left: What it has yet to cover.
        first: How many of the least sure to ask about before that.
    """

    terms: Lot | None
    tolerance: int
    left: _Ranking
    first: int
    cost: int


class BoundPolicy:
    def __init__(self, bound: ErrorBound, budget: Budget, plan: Plan) -> None:
        self._bound, self._budget, self._ledger = bound, budget, budget.ledger
        self._seed = derive_seed(plan.seed, "checks")
        self._most_wrong, self._candidates = bound.most_wrong(plan.max_error or 0), plan.candidates

    def step(self, count: int, predict: Predict) -> Step:
        """At most ``count`` questions. Any lots that they check are stored."""
        copies, ledger = self._bound.copies, self._ledger
        is_open = copies.unanswered() & ~copies.among(question.id for question in ledger.pending())
        ranking: _Ranking | None = None
        while True:
            attempts = list(self._bound.attempts(hopefully=True))
            owed = [c.members.indices[c.unchecked] for c in attempts]
            checks = list(
                dict.fromkeys(copies.leader[i] for own in owed for i in own if is_open[i])
            )
            live, rest, needed = self._lacking(attempts, is_open)
            if not (needed or checks):
                return Step()
            if ranking is None:
                ranking, evidence = self._ranked(is_open, predict, attempts)
            rest &= ~copies.among(ledger.ids[index] for index in checks)
            terms, tolerance, left, first, cost = self._outlook(live, ranking, rest, needed)
            to_go = min(cost, needed) + len(checks)
            if checks:
                return Step(checks=[int(index) for index in checks[:count]], to_go=to_go)
            room = self._room_before_survey(to_go) if np.isfinite(ranking.errors[0]) else count
            if room <= 0:
                self._commit(self._survey(int(is_open.sum())), ranking, predict)
                continue
            if terms is None or first or evidence < _EVIDENCE or np.isinf(left.errors[-1]):
                first = max(first, _FEWEST) if evidence >= _EVIDENCE else len(left.indices)
                return self._least_sure(left, first, int(min(count, room, needed)), to_go)
            # Half at first, so that those checks can still change the plan for the less sure half.
            half = int(np.searchsorted(left.errors.cumsum(), (tolerance + 1) / terms.rate / 2))
            size = half if half * terms.rate >= _FEWEST else len(left.indices)
            size = min(size, math.ceil(max(count, _FEWEST) / terms.rate))
            self._commit(terms, _Ranking(*(part[:size] for part in left)), predict)

    def _lacking(
        self, attempts: list[Coverage], is_open: np.ndarray
    ) -> tuple[Coverage | None, np.ndarray, int]:
        """The latest attempt that could meet the goal, and a mask of what it doesn't cover.

        The last result is how many answers would meet the goal without any more checks.
        """
        fitting = [c for c in attempts if c.lot.spent is None and c.unfound <= self._most_wrong]
        rest, wrong = is_open.copy(), int(is_open.sum())
        if fitting:
            rest[fitting[-1].indices] = False
            wrong = min(wrong, int(rest.sum()) + fitting[-1].unfound)
            rest[self._bound.copies.leader[rest]] = True  # which stands for a copy that was added
        return fitting[-1] if fitting else None, rest, max(wrong - self._most_wrong, 0)

    def _outlook(
        self, live: Coverage | None, ranking: _Ranking, rest: np.ndarray, needed: int
    ) -> _Outlook:
        left, answers = ranking.within(rest), len(self._ledger.values())
        if live is not None and not live.is_spent and (live.lot.unfound or 0) <= self._most_wrong:
            tolerance = (live.lot.tolerance or 0) - live.found
            _, first, cost = left.cheapest(
                np.array([tolerance]), np.array([live.lot.rate]), answers
            )
            return _Outlook(live.lot, tolerance, left, first, cost)
        risk = self._bound.next_risk(is_survey=False)
        rates = check_rate(_TOLERANCES, self._most_wrong, risk)
        best, first, cost = ranking.cheapest(_TOLERANCES, rates, answers)
        direct = min(needed, len(left.indices))
        if cost >= direct * (1 if live is None else _RETRY):
            return _Outlook(None, 0, left, direct if live is None else 2 * direct, direct)
        tolerance = int(_TOLERANCES[best])
        terms = self._bound.new_attempt(float(rates[best]), risk, tolerance, self._most_wrong)
        return _Outlook(terms, tolerance, ranking, first, cost)

    def _least_sure(self, left: _Ranking, excess: int, count: int, to_go: int) -> Step:
        """Half of the ``excess`` at most, since the model may learn the rest from those."""
        count = min(count, len(left.indices), max(excess // 2, 2 * _FEWEST))
        surer = max(len(left.indices) - max(excess, count), 0)
        weights = np.sqrt(left.errors) + 1e-9
        generator = np.random.default_rng([self._seed, len(self._ledger.records.questions)])
        explored = int(_EXPLORED * count) if np.isfinite(weights).all() else 0
        drawn = np.argsort(generator.exponential(size=len(weights)) / weights)[:explored]
        shortlist = np.setdiff1d(left.indices[surer:], left.indices[drawn])
        if self._candidates is not None and len(shortlist) > (most := max(self._candidates, count)):
            shortlist = np.sort(generator.choice(shortlist, most, replace=False))
        return Step([], left.indices[drawn].tolist(), shortlist, count - explored, to_go)

    def _ranked(
        self, is_open: np.ndarray, predict: Predict, attempts: list[Coverage]
    ) -> tuple[_Ranking, int]:
        """With how many tested guesses its chances rest on."""
        leader, task = self._bound.copies.leader, self._ledger.task
        indices = np.flatnonzero(is_open & (leader == np.arange(len(leader))))
        sizes, odds = np.bincount(leader[is_open])[indices], np.full(len(indices), np.nan)
        for part, outputs in predict(indices):
            odds[np.searchsorted(indices, part)] = task.error_odds(outputs).cpu().numpy()
        tested, wrong = self._tested_guesses(attempts)
        intercept, slope = _calibrated(tested, wrong)
        errors = np.nan_to_num(expit(intercept + slope * odds) * sizes, nan=np.inf)
        order = np.argsort(errors)
        return _Ranking(indices[order], sizes[order], errors[order]), len(wrong)

    def _tested_guesses(self, attempts: list[Coverage]) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds against each guess that has met an answer, in order, and if it was wrong."""
        ledger, guesses = self._ledger, {}
        for members in (attempt.members for attempt in attempts):
            for place in np.flatnonzero(members.checked & (members.indices >= 0)):
                label, odds = members.table[members.values[place]], members.odds[place]
                guesses[ledger.ids[members.indices[place]]] = label, odds
        for question in ledger.records.questions:
            if question.purpose == TRAIN and question.probability is not None:
                guesses[question.id] = question.guess, logit(question.probability)
        target = ledger.task.target
        tested = [
            (guesses[id_][1], target(guesses[id_][0]) != target(value))
            for id_, value in ledger.values().items()
            if id_ in guesses and value is not None
        ]
        odds, wrong = np.array(tested, dtype=float).reshape(-1, 2).T
        return odds.clip(-_SUREST, _SUREST), wrong

    def _commit(self, terms: Lot, chosen: _Ranking, predict: Predict) -> None:
        """Every copy is a member, with a coin of its own."""
        leader, task = self._bound.copies.leader, self._ledger.task
        ranks = np.full(len(leader), -1)
        ranks[chosen.indices] = np.arange(len(chosen.indices))
        values, confidences = np.empty(len(chosen.indices), object), np.zeros(len(chosen.indices))
        odds = np.full(len(values), np.nan)
        for part, outputs in predict(np.sort(chosen.indices)):
            decided, confidences[ranks[part]] = task.decide(outputs)
            values[ranks[part]] = np.fromiter(decided, object)
            odds[ranks[part]] = task.error_odds(outputs).cpu().numpy()
        members = np.flatnonzero((ranks[leader] >= 0) & ~np.isnan(odds[ranks[leader]]))
        members = members[np.argsort(ranks[leader[members]], kind="stable")]
        own = ranks[leader[members]]
        labels = values[own].tolist(), confidences[own], odds[own]
        self._bound.commit(terms, members, *labels, self._seed)

    def _room_before_survey(self, to_go: int) -> float:
        """How many questions fit in before a budget that can't reach the bound needs its survey."""
        budget, ledger = self._budget, self._ledger
        if budget.limit is None:
            return math.inf
        room, reserve = budget.room(budget.limit), int(_SURVEY_SHARE * budget.limit)
        surveys = (lot.spent for lot in ledger.records.lots if lot.spent is not None)
        is_done = any(spent >= budget.limit - reserve for spent in surveys)
        return math.inf if is_done or room < _FEWEST or to_go < 1.5 * room else room - reserve

    def _survey(self, size: int) -> Lot:
        """It aims below the room that is left, since a check that is never asked is an error."""
        limit = self._budget.limit or 0
        room, risk = self._budget.room(limit), self._bound.next_risk(is_survey=True)
        rate = min((room - 2 * math.sqrt(room)) / size, 1.0)
        return self._bound.new_attempt(rate, risk, None, None)._replace(spent=limit - room)


def _calibrated(odds: np.ndarray, wrong: np.ndarray) -> tuple[float, float]:
    """Map the model's log-odds of an error to the true ones. The latest guesses count most."""
    weights = np.exp(-np.arange(len(odds))[::-1] / max(100, len(odds) / 7))

    def loss(parameters: np.ndarray) -> float:
        intercept, log_slope = parameters
        z = intercept + math.exp(log_slope) * odds
        return weights @ (np.logaddexp(0, z) - wrong * z) + intercept**2 / 8 + log_slope**2 / 2

    intercept, log_slope = minimize(loss, np.zeros(2), bounds=[(-20, 20), (-5, 5)]).x
    return intercept, math.exp(log_slope)
