"""Which examples are copies of each other, and a key for each that outlasts a change of order."""

from collections.abc import Iterable

import numpy as np

from al_lightning.labels.ids import hashes
from al_lightning.labels.ledger import Ledger
from al_lightning.tasks.base import Value

_ODD = np.uint64(0x9E3779B97F4A7C15)  # spreads small numbers over 64 bits


class Copies:
    """An answer about an example also holds for its copies, unless they have their own.

    Attributes:
        first: For each index, the first in the pool with the same content.
        keys: Each example's content or else its id, hashed. Copies are told apart by their order.
    """

    def __init__(self, ledger: Ledger) -> None:
        assert ledger.examples is not None
        self._ledger, ids, pool = ledger, ledger.ids, np.asarray(ledger.pool)
        contents, are_lasting = ledger.examples.contents()
        self.first = np.arange(ids.size)
        known = pool[contents[pool] != 0]
        order = known[np.argsort(contents[known], kind="stable")]
        starts = np.flatnonzero(np.diff(contents[order], prepend=np.uint64(0)))
        start_of = np.repeat(starts, np.diff(starts, append=len(order)))
        self.first[order] = order[start_of]
        self.keys = np.arange(ids.size, dtype=np.uint64) if ids.are_indices else hashes(ids)
        if are_lasting:
            places = (np.arange(len(order)) - start_of).astype(np.uint64)
            self.keys[order] = contents[order] + places * _ODD
        self._by_key = pool[np.argsort(self.keys[pool])]
        self._in_pool = np.isin(np.arange(ids.size), pool)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The index of each key, or −1."""
        places = np.searchsorted(self.keys[self._by_key], keys).clip(max=len(self._by_key) - 1)
        indices = self._by_key[places]
        return np.where(self.keys[indices] == keys, indices, -1)

    def answers(self) -> dict[int, Value]:
        """Each answer under its own index, and under the first copy's if that has none."""
        ids = self._ledger.ids
        own = {ids.index(id_): value for id_, value in self._ledger.values().items() if id_ in ids}
        by_skip = sorted(own, key=lambda index: own[index] is not None)  # a label beats a skip
        return {int(self.first[index]): own[index] for index in by_skip} | own

    def unanswered(self) -> np.ndarray:
        """A mask of the pool's examples that have no answer, and no copy with one."""
        return self._in_pool & ~self.among(self._ledger.records.standing)

    def among(self, ids: Iterable[str]) -> np.ndarray:
        """A mask of these examples and their copies."""
        known, mask = self._ledger.ids, np.zeros(len(self.first), dtype=bool)
        mask[self.first[[known.index(id_) for id_ in ids if id_ in known]]] = True
        return mask[self.first]
