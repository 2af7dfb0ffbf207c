"""Reading an id that may have been written before examples moved to other ids."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain

from al_lightning.formats.label_studio import seconds
from al_lightning.formats.spelling import squeezed
from al_lightning.labels.files.ballot import Entry
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import ImportRecord


class IdHistory:
    """The ``ids`` that may be answered, and those that their examples have had before."""

    def __init__(
        self, ledger: Ledger, ids: Iterable[str], imports: Mapping[str, list[ImportRecord]]
    ) -> None:
        self._ledger, self._changes, self._imports = ledger, ledger.records.data_changes, imports
        self._ids = dict.fromkeys(ids) if isinstance(ids, list) else ids
        self._ids_in = cache(ledger.records.ids_in)
        self._former = dict.fromkeys(old for change in self._changes for old in change.moved)

    def __contains__(self, id_: object) -> bool:
        return id_ in self._former or id_ in self._ids

    def __iter__(self) -> Iterator[str]:
        return chain(self._ids, (id_ for id_ in self._former if id_ not in self._ids))

    def in_query(self, id_: str, query: int) -> str:
        """Today's id of the example that a query calls ``id_``."""
        return self._ledger.records.id_now(id_, sum(each.query <= query for each in self._changes))

    def meant(self, id_: str, entry: Entry) -> list[str]:
        """Today's ids of the examples that ``entry`` may mean by ``id_``."""
        records, own, query = self._ledger.records, entry.annotation, entry.source.query
        if not self._changes:
            return [id_]
        if query is not None and own is None:
            return [now for now in [self.in_query(id_, query)] if now in self._ids]
        written = (own and own.created) or math.inf
        seen = sum(seconds(change.time) < written for change in self._changes)
        found = [*dict.fromkeys(records.id_now(id_, count) for count in range(seen + 1))]
        found = [now for now in found if now in self._ids]
        if len(found) < 2:
            return found
        shown = squeezed(entry.shown or "").lstrip("'")
        for fits in (
            lambda now: shown and shown in map(squeezed, filter(None, self._ledger.shown(now)[:2])),
            lambda now: any(_is_of(row, entry) for row in self._imports.get(now, ())),
        ):
            if len(fitting := list(filter(fits, found))) == 1:
                return fitting
        asked = [
            question
            for now in found
            for question in records.asked.get(now, ())
            if self._ids_in(question.query)[now] == id_
        ]
        waiting = [question.id for question in asked if records.is_pending(question)]
        if own or not entry.place:  # an annotation or a mask answers a question
            return [*dict.fromkeys(waiting or (question.id for question in asked))] or found[-1:]
        return [*dict.fromkeys([*waiting, id_ if id_ in self._ids else found[-1]])]


def _is_of(row: ImportRecord, entry: Entry) -> bool:
    number = entry.annotation and entry.annotation.number
    return row.digest == entry.digest or (number is not None and row.number == number)
