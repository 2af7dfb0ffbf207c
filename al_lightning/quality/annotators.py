"""How each annotator errs: Dawid and Skene's model, with each annotator shrunk towards the crowd.

First, an annotator knows the answer with some probability, their skill, and otherwise guesses by
their own habit. That takes few numbers, so it holds with few votes or many classes. Then each
confusion matrix departs from that model, as far as predicts the votes best.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp

from al_lightning.quality.arrays import Floats, Integers, softmax_
from al_lightning.quality.votes import Votes

_SKILL = 0.7  # expected of a crowd that has not voted yet
_PRIOR_VOTES = 4  # what the level above is worth: the crowd to an annotator, a guess to the crowd
_HABIT_VOTES = 0.7  # the same for a habit, per class
_MAX_CELLS, _MAX_TERMS = 2**22, 2**24  # of the matrices and of votes × classes; else skills only
_SKILL_STEPS, _CONFUSION_STEPS, _MIN_STEPS = 20, 10, 3
_TOLERANCE = 1e-3  # of a change in skill
_MAX_WORK = 2**29  # examples × classes × steps. Large tables take fewer steps, and need fewer


@dataclass(frozen=True)
class Skills:
    """P(vote c | class k) = skill · [c = k] + (1 − skill) · habit(c)."""

    skill: Floats  # [annotators]
    habits: Floats  # [annotators, classes], or [1, classes] if all share one

    @classmethod
    def expected(cls, votes: Votes) -> Self:
        """Of people whose record is unknown."""
        people = len(votes.annotators)
        rows = people if people * votes.num_classes <= _MAX_CELLS else 1
        return cls(np.full(people, _SKILL), np.tile(votes.shares, (rows, 1)))

    def matrices(self) -> Floats:
        """``[annotators, true class, vote]``."""
        skill = self.skill[:, None, None]
        return skill * np.eye(self.habits.shape[1]) + (1 - skill) * self.habits[:, None]

    def log_likelihoods(self, votes: Votes) -> Floats:
        gains = np.log1p(self._odds(votes)).astype(np.float32)
        sums = np.zeros((len(votes.examples), votes.num_classes), np.float32)
        np.add.at(sums.ravel(), votes.example * votes.num_classes + votes.label, gains)
        return sums

    def refitted(self, votes: Votes, truth: Floats, *, use_lone_votes: bool) -> Self:
        """The M-step, from each example's class probabilities."""
        odds, is_checked = self._odds(votes), votes.is_checked[votes.example]
        knew, counts = votes.chances(truth) * odds / (1 + odds), is_checked | use_lone_votes
        own, given = (np.bincount(votes.annotator, x) for x in (knew * counts, counts))
        # A mean over people, not votes: those who answer most are often the most careless.
        say = 1 / (given + _PRIOR_VOTES)
        guess = _PRIOR_VOTES * say.min()
        crowd = (say @ own + guess * _SKILL) / (say @ given + guess)
        skill = say * (own + _PRIOR_VOTES * crowd)
        if use_lone_votes and votes.few_are_checked:
            return type(self)(skill, self.habits)

        cells = self._habit(votes) * votes.num_classes + votes.label
        flat = np.bincount(cells, (1 - knew) * is_checked, self.habits.size)
        guesses = flat.astype(float).reshape(self.habits.shape)
        pooled = guesses.sum(axis=0) + _PRIOR_VOTES * votes.num_classes * votes.shares
        guesses += _HABIT_VOTES * votes.num_classes * _normalised(pooled)
        return type(self)(skill, _normalised(guesses))

    def _odds(self, votes: Votes) -> Floats:
        """That each vote, if right, was known and not guessed."""
        habits = self.habits[self._habit(votes), votes.label]
        return (self.skill / (1 - self.skill))[votes.annotator] / habits

    def _habit(self, votes: Votes) -> Integers:
        return votes.annotator % len(self.habits)


def fit(
    votes: Votes, log_prior: Floats | None = None, start: Skills | None = None
) -> tuple[Skills, Floats]:
    """Fit the annotators and the examples' classes to each other, by expectation-maximisation.

    ``log_prior`` is ``[examples, classes]``: what is known of each example apart from its votes.
    Returns the skills, and ``[examples, classes]`` probabilities.
    """
    people, classes = len(votes.annotators), votes.num_classes
    skills = start or Skills.expected(votes)
    prior = np.log(votes.shares) if log_prior is None else log_prior
    truth = posterior_(votes, skills.log_likelihoods(votes), prior)
    # A lone vote would only confirm itself. A prior tests the voter's skill, but not their habits
    # and confusions, which can't be told from the prior's own.
    if not (people and (log_prior is not None or votes.is_checked[votes.example].any())):
        return skills, truth

    for _ in range(np.clip(_MAX_WORK // truth.size, _MIN_STEPS, _SKILL_STEPS)):
        before, skills = skills, skills.refitted(votes, truth, use_lone_votes=log_prior is not None)
        prior = _log_shares(truth) if log_prior is None else log_prior
        del truth  # it may be most of the memory in use
        truth = posterior_(votes, skills.log_likelihoods(votes), prior)
        if np.abs(skills.skill - before.skill).max() < _TOLERANCE:
            break
    is_large = people * classes**2 > _MAX_CELLS or len(votes.label) * classes > _MAX_TERMS
    if is_large or votes.few_are_checked:
        return skills, truth

    strength = None
    for _ in range(_CONFUSION_STEPS):
        counted = votes.is_checked | (log_prior is not None)
        confusion = _Confusion.of(votes, skills, truth * counted[:, None])
        prior = _log_shares(truth) if log_prior is None else log_prior
        strength = strength or confusion.best_strength(prior)
        latest = posterior_(votes, confusion.log_likelihoods(strength), prior)
        truth = (truth + latest) / 2  # examples that judge each other would swing to and fro
    return skills, latest


def posterior_(votes: Votes, log_likelihoods: Floats, log_prior: Floats | float) -> Floats:
    """Bayes's rule, in place. A known class overrules it."""
    log_likelihoods += log_prior
    truth, fixed = softmax_(log_likelihoods), np.flatnonzero(votes.known >= 0)
    truth[fixed] = 0
    truth[fixed, votes.known[fixed]] = 1
    return truth


@dataclass(frozen=True)
class _Confusion:
    """For each vote and true class, its annotator's record on the other examples."""

    votes: Votes
    same: Floats  # how often they gave this vote to that class
    seen: Floats  # how often they met that class
    expected: Floats  # the chance of this vote, from their skill and the crowd's confusions

    @classmethod
    def of(cls, votes: Votes, skills: Skills, truth: Floats) -> Self:
        classes, who, own = votes.num_classes, votes.annotator, truth[votes.example]
        counts = (votes.incidence.T @ truth).reshape(-1, classes, classes).transpose(0, 2, 1)
        totals, base = counts.sum(axis=2, keepdims=True), skills.matrices()
        base *= (counts.sum(axis=0) + _PRIOR_VOTES) / ((totals * base).sum(axis=0) + _PRIOR_VOTES)
        same, seen = counts[who, :, votes.label] - own, totals[who, :, 0] - own
        expected = _normalised(base).astype(np.float32)[who, :, votes.label]
        return cls(votes, same.clip(0), seen.clip(0), expected)

    def log_likelihoods(self, strength: float) -> Floats:
        """``strength`` is how many of the annotator's own votes the expectation is worth."""
        chances = (self.same + strength * self.expected) / (self.seen + strength)
        return self.votes.by_example @ np.log(chances)

    def best_strength(self, log_prior: Floats) -> float:
        def evidence(strength: float) -> float:
            return logsumexp(self.log_likelihoods(strength) + log_prior, axis=1).sum(dtype=float)

        return max((2 * self.votes.num_classes**power for power in (1, 1.5, 2)), key=evidence)


def _log_shares(truth: Floats) -> Floats:
    return np.log(_normalised(truth.sum(axis=0) + 1))


def _normalised(counts: Floats) -> Floats:
    return counts / counts.sum(axis=-1, keepdims=True)
