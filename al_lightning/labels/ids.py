"""The keys under which labels are stored, and whether they still mean the same examples."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from al_lightning.tasks.spelling import as_texts

Fingerprint = float | str  # a sum over an example's inputs, or a hash of its content
_PROBES = 16  # stores hold sums for these, so changing them needs a new store format


class Ids:
    """Maps between indices and ids. Without ``names``, an example's id is its index as text."""

    def __init__(self, size: int, names: Iterable[object] | None = None) -> None:
        self.size = size
        self.names = None if names is None else as_texts(names)
        self._indices = {name: index for index, name in enumerate(self.names or ())}
        if self.names is None:
            return
        if len(self.names) != size:
            raise ValueError(
                f"`ids` has {len(self.names)} keys for {size} examples. Give one key per example."
            )
        if len(self._indices) != size:
            raise ValueError(
                f"`ids` repeats {Counter(self.names).most_common(1)[0][0]!r}. "
                "Give every example a key of its own."
            )
        if not all(name.strip() for name in self.names):
            raise ValueError("`ids` holds an empty key. Give every example a key of its own.")

    def __getitem__(self, index: int) -> str:
        return str(index) if self.names is None else self.names[index]

    def __iter__(self) -> Iterator[str]:
        return map(str, range(self.size)) if self.names is None else iter(self.names)

    def __contains__(self, id_: str) -> bool:
        if self.names is not None:
            return id_ in self._indices
        return id_.isdecimal() and int(id_) < self.size and str(int(id_)) == id_

    def index(self, id_: str) -> int:
        return int(id_) if self.names is None else self._indices[id_]


def probes(size: int) -> list[int]:
    """The evenly spaced examples that vouch for a data set without ids."""
    return [probe * (size - 1) // (_PROBES - 1) for probe in range(_PROBES)]


def changed_examples(
    ids: Ids,
    known: list[str],
    size: int,
    before: Mapping[str, Fingerprint],
    now: Mapping[str, Fingerprint],
) -> list[str]:
    """The few examples whose content has changed since labels were given for the ``known`` ids.

    ``size`` and ``before`` are the data set's size and fingerprints at that time.

    Raises:
        ValueError: With the reason and the cure, if this is another data set altogether.
    """
    if not known:
        return []
    if ids.names is None and size != ids.size:
        raise ValueError(
            f"it was made for another data set, of {size} examples, and this one has {ids.size}. "
            "If examples were only added at the end, pass `ids=range(len(train))`"
        )
    missing = sorted(id_ for id_ in known if id_ not in ids)
    if 2 * len(missing) > len(known):
        raise ValueError(
            f"it was made for another data set: this one lacks {len(missing)} of its "
            f"{len(known)} ids, such as {missing[0]!r}. Use the same data and the same ids"
        )
    pairs = {id_: (before[id_], new) for id_, new in now.items() if id_ in before}
    sums = [(a, b) for a, b in pairs.values() if isinstance(a, float) and isinstance(b, float)]
    sums = sums if any(old for old, _ in sums) else []  # inputs that no sum could be taken of
    # Another machine or library release may round the same preprocessing differently.
    tolerance = 1e-3 * max((abs(old) for old, _ in sums), default=0)
    if not all(math.isclose(old, new, abs_tol=tolerance) for old, new in sums):
        raise ValueError(
            "it was made for another data set: the examples or their order differ. If only the "
            "preprocessing has changed, pass `ids=range(len(train))`"
        )
    hashed = [id_ for id_, pair in pairs.items() if all(isinstance(each, str) for each in pair)]
    changed = sorted(id_ for id_ in hashed if before[id_] != now[id_])
    if 2 * len(changed) > len(hashed):
        raise ValueError(
            f"its labels were given for other data: {len(changed)} of {len(hashed)} ids, such as "
            f"{changed[0]!r}, now stand for something else. If the examples were only converted "
            "or tidied, run `al-lightning labels accept STORE`"
        )
    return changed
