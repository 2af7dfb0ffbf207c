"""``data.labels``: a file of labels that the user has already, read as any file of answers is."""

import warnings
from pathlib import Path
from typing import Any, cast

from al_lightning.labels.files.answers import AnswerReader
from al_lightning.labels.ids import Ids
from al_lightning.labels.ledger import Ledger, Reply
from al_lightning.labels.records import START, Shown
from al_lightning.sources.base import Listing
from al_lightning.tasks import Task
from al_lightning.tasks.base import Example, Value

NamedVotes = dict[str, list[tuple[Value, str | None]]]


class _Texts:
    """What answers about the pool are checked against, before there is a data set."""

    def __init__(self, pool: Listing) -> None:
        self._shown, self.start = pool.shown, dict[int, Any]()

    def show(self, index: int, *, thumbnail: bool = False) -> Shown:
        return Shown(self._shown[index])

    def example(self, index: int) -> Example:
        return Example(text=self._shown[index])


def read_starting_labels(
    path: Path, pool: Listing, task: Task
) -> tuple[dict[int, Value], NamedVotes]:
    """The labels by position, the pool's own too. Second, by id, the votes where any has a name."""
    ids = Ids(len(pool.ids), pool.ids)
    ledger = Ledger(task, ids, examples=cast(Any, _Texts(pool)))
    ledger.answer(Reply(ids[at], label, START) for at, label in pool.labels.items())
    unknown = f"The data has ids such as {ids[0]!r}. Correct or delete it"
    reader = AnswerReader(ledger, ids, unknown_id=unknown)
    reader.read(path)
    reader.store()
    for remark in reader.remarks:
        warnings.warn(remark, stacklevel=2)
    tally = ledger.tally()
    named = {
        id_: [(row.value, row.annotator) for row in rows]
        for id_, rows in tally.votes.items()
        if id_ not in tally.corrected and any(row.annotator for row in rows)
    }
    return {ids.index(id_): value for id_, value in ledger.values().items()}, named
