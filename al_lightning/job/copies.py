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
        leader: For each index, the copy that is asked about. It is drawn at random, so that no
            place in the file decides for all copies.
        keys: Each example's content or else its id, hashed. Copies are told apart by their order.
    """

    def __init__(self, ledger: Ledger) -> None:
        assert ledger.examples is not None
        self._ledger, ids, pool = ledger, ledger.ids, np.asarray(ledger.pool)
        contents, are_lasting = ledger.examples.contents()
        self.leader = np.arange(ids.size)
        known = pool[contents[pool] != 0]
        order = known[np.argsort(contents[known], kind="stable")]
        starts = np.flatnonzero(np.diff(contents[order], prepend=np.uint64(0)))
        sizes = np.diff(starts, append=len(order))
        drawn = np.random.default_rng(ledger.metadata().settings.get("seed", 0)).integers(sizes)
        self.leader[order] = order[np.repeat(starts + drawn, sizes)]
        self.keys = np.arange(ids.size, dtype=np.uint64) if ids.are_indices else hashes(ids)
        if are_lasting:
            places = (np.arange(len(order)) - np.repeat(starts, sizes)).astype(np.uint64)
            self.keys[order] = contents[order] + places * _ODD
        self._by_key = pool[np.argsort(self.keys[pool])]
        self._in_pool = np.isin(np.arange(ids.size), pool)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The index of each key, or −1."""
        places = np.searchsorted(self.keys[self._by_key], keys).clip(max=len(self._by_key) - 1)
        indices = self._by_key[places]
        return np.where(self.keys[indices] == keys, indices, -1)

    def answers(self) -> dict[int, Value]:
        """Each answer under its own index, and under its leader's if that has none."""
        ids = self._ledger.ids
        own = {ids.index(id_): value for id_, value in self._ledger.values().items() if id_ in ids}
        by_skip = sorted(own, key=lambda index: own[index] is not None)  # a label beats a skip
        return {int(self.leader[index]): own[index] for index in by_skip} | own

    def unanswered(self) -> np.ndarray:
        """A mask of the pool's examples that have no answer, and no copy with one."""
        return self._in_pool & ~self.among(self._ledger.records.standing)

    def among(self, ids: Iterable[str]) -> np.ndarray:
        """A mask of these examples and their copies."""
        known, mask = self._ledger.ids, np.zeros(len(self.leader), dtype=bool)
        mask[self.leader[[known.index(id_) for id_ in ids if id_ in known]]] = True
        return mask[self.leader]
