"""Second opinions: asking someone else about a label, where that is worth more than a new one."""

from collections.abc import Callable, Sequence

from al_lightning.job.pool_view import PoolView
from al_lightning.labels.records import RELABEL

CanAskAgain = Callable[[int, Sequence[str | None]], bool]  # an index, and who has answered
_FRUITLESS_OPINIONS = 4  # more of them than useful ones, and the oracle has no second opinions


def second_opinions(view: PoolView, count: int, can_ask_again: CanAskAgain) -> list[str]:
    """The labelled ids that are worth asking someone else about, in place of new examples."""
    ledger, labels = view.ledger, view.ledger.training_labels()
    if not labels or (found := view.initial_features(labels)) is None:
        return []
    (pool, rows), tally = found, ledger.tally()
    asked = {
        id_: [q for q in ledger.records.asked.get(id_, ()) if q.purpose == RELABEL] for id_ in rows
    }
    voters = {id_: [vote.annotator for vote in tally.votes[id_]] for id_ in rows}
    # A second opinion that added no vote is pending, was skipped, or came from the same person.
    spent = {id_ for id_ in rows if asked[id_] and len(voters[id_]) <= len(asked[id_])}
    everyone = {name for names in voters.values() for name in names}
    if len(everyone) == 1 and None not in everyone:  # nothing shows yet that there is another
        count = 0 if spent else 1
    elif 2 * len(spent) > _FRUITLESS_OPINIONS + sum(map(len, asked.values())):
        count = 0
    closed = [
        row
        for id_, row in rows.items()
        if id_ in spent
        or id_ in tally.corrected
        or not can_ask_again(ledger.ids.index(id_), voters[id_])
    ]
    if count == 0 or len(closed) == len(rows):
        return []
    ids = {row: id_ for id_, row in rows.items()}
    again = view.task.second_opinions(pool, tally.table(rows), count, closed)
    return [ids[row] for row in again]
