"""When a second opinion is worth more than a new example."""

import math
from collections.abc import Collection, Sized
from typing import TYPE_CHECKING, Any

import numpy as np

from al_lightning.quality.arrays import Floats, as_array
from al_lightning.quality.belief import Belief
from al_lightning.quality.votes import Votes

if TYPE_CHECKING:
    from al_lightning.selectors.pool import Pool

_TRIAL_SHARE = 0.02  # of the answers, spent to find out whether people ever disagree
_MIN_GAIN = 0.5  # as a share of the annotators' skill


def second_opinions(
    pool: "Pool",
    votes: Any,
    picks: Sized,
    *,
    closed: Collection[int] = (),
    count: int | None = None,
) -> list[int]:
    """Return the labelled rows to ask about again in place of new ``picks``, best first.

    n labels that beat chance by a share a teach about as much as n a² right ones. So a new label
    adds a², and raising one label's a by δ adds 2aδ: a second opinion is worth more if δ > a / 2.

    Args:
        votes: ``[V, 3]``: row of the pool, annotator and class.
        closed: Rows that can't be asked about again.
        count: The size of the query, if there are too few picks to fill it.
    """
    count = len(picks) if count is None else count
    table, classes = Votes.of_pool(pool, votes), pool.num_classes
    answers, rows = len(table.label), table.examples
    labels = as_array(pool.labels)[as_array(pool.labeled).argsort()]
    any_dispute = (table.label != labels[table.example]).any()
    trials = math.floor(_TRIAL_SHARE * answers) - (answers - len(rows))
    if not any_dispute:
        count = min(count, trials)
    if count <= 0:
        return []

    belief = Belief.of_pool(pool, votes)
    skills = belief.skills
    weights = np.bincount(table.annotator) / answers
    skill = float(weights @ skills.skill)
    habit = skills.habits.mean(axis=0)
    gains = expected_gains(belief.truth, labels, skill, habit) / (1 - 1 / classes)
    gains[np.isin(rows, list(closed))] = -1
    best = np.argsort(-gains, kind="stable")[:count]
    place = np.arange(len(best))
    is_worth = (gains[best] > _MIN_GAIN * skill) | ((place < trials) & (gains[best] > 0))
    return rows[best[is_worth]].tolist()


def expected_gains(truth: Floats, labels: Any, skill: float, habit: Floats) -> Floats:
    """How much likelier each label is to be right after one more vote, on average."""
    guessed = (1 - skill) * habit
    # After a vote c, the label is c or else what was likeliest before.
    after = np.maximum(truth * (skill + guessed), truth.max(axis=1, keepdims=True) * guessed)
    return after.sum(axis=1) - truth[np.arange(len(labels)), labels]
