"""The keys under which labels are stored."""

import hashlib
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from al_lightning._strings import Mapped, compact

if TYPE_CHECKING:
    import numpy as np

_TELLING = 8  # different numbers
Fingerprint = float | str  # a sum over an example's inputs, or a hash of its content


class NameIndex:
    """Finds a text's position among ``names``, in 12 bytes for each."""

    def __init__(self, names: Sequence[str]) -> None:
        import numpy as np

        hashes = np.fromiter(map(_hash, names), np.uint32, len(names))
        order = np.argsort(hashes, kind="stable").astype(np.int64, copy=False)
        self._names, self._found = names, dict[str, int]()
        self._hashes = array("I", hashes[order].tobytes())
        self._order = array("q", order.tobytes())

    def find(self, name: str) -> int | None:
        """Its first position. Those found are remembered, since they are the labelled few."""
        if name not in self._found:
            wanted = _hash(name)
            for place in range(bisect_left(self._hashes, wanted), len(self._hashes)):
                if self._hashes[place] != wanted:
                    break
                if self._names[self._order[place]] == name:
                    self._found[name] = self._order[place]
                    break
        return self._found.get(name)

    def repeats(self) -> Iterator[tuple[int, int]]:
        """For each later copy of a name, the positions of the first and of that one."""
        import numpy as np

        hashes = np.frombuffer(self._hashes, np.uint32)
        for place in np.flatnonzero(hashes[1:] == hashes[:-1]):
            later = self._order[place + 1]
            if (first := self.find(self._names[later])) is not None and first != later:
                yield first, later

    def digest(self) -> int:
        """The same for the same names, in any order."""
        return zlib.crc32(self._hashes)


class Ids:
    """Maps between indices and ids. Without ``names``, an example's id is its index as text.

    Attributes:
        are_indices: Whether that is so, or ``names`` is ``range(size)``.
    """

    def __init__(self, size: int, names: Iterable[object] | None = None) -> None:
        self.size = size
        self.names = None if names is None else compact(names)
        own = self.names
        self.are_indices = own is None or (
            isinstance(own, Mapped) and own.function is str and own.keys == range(size)
        )
        if own is None or self.are_indices:
            return
        if len(own) != size:
            raise ValueError(
                f"`ids` has {len(own)} keys for {size} examples. Give one key per example."
            )
        self._index = NameIndex(own)
        if repeat := next(self._index.repeats(), None):
            raise ValueError(
                f"`ids` repeats {own[repeat[0]]!r}. Give every example a key of its own."
            )
        if not all(map(str.strip, own)):
            raise ValueError("`ids` holds an empty key. Give every example a key of its own.")

    def __getitem__(self, index: int) -> str:
        return str(index) if self.names is None else self.names[index]

    def __iter__(self) -> Iterator[str]:
        return map(str, range(self.size)) if self.names is None else iter(self.names)

    def __contains__(self, id_: object) -> bool:
        if not isinstance(id_, str):
            return False
        if not self.are_indices:
            return self._index.find(id_) is not None
        is_number = id_.isdecimal() and len(id_) < 20
        return is_number and int(id_) < self.size and str(int(id_)) == id_

    def index(self, id_: str) -> int:
        if (found := int(id_) if self.are_indices else self._index.find(id_)) is None:
            raise KeyError(id_)
        return found

    def digest(self) -> int:
        return 0 if self.are_indices else self._index.digest()


def _hash(name: str) -> int:
    return zlib.crc32(name.encode("utf-8", "surrogatepass"))


def probes(size: int, count: int = 16) -> list[int]:
    """Evenly spaced indices. Stores hold sums for the usual 16, so those can't change."""
    return [probe * (size - 1) // (count - 1) for probe in range(count)]


def content_hash(content: str | bytes) -> str:
    """Stores hold these."""
    content = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.sha256(content).hexdigest()[:16]


def hashes(contents: Iterable[str | bytes | None]) -> "np.ndarray":
    """The same 64 bits as numbers, and 0 for None."""
    import numpy as np

    return np.fromiter((0 if c is None else int(content_hash(c), 16) for c in contents), np.uint64)


def as_content(values: Any, *, are_continuous: bool) -> bytes | None:
    """An array's bytes, unless it is so plain that different examples may well share it."""
    import numpy as np

    is_telling = (are_continuous and values.any()) or len(np.unique(values)) >= _TELLING
    return values.tobytes() if is_telling else None


def are_continuous(rows: Any) -> bool:
    """Whether different rows nearly always differ in some one column, so that none meet by luck."""
    import numpy as np

    distinct = np.sort(np.unique(rows, axis=0), axis=0)
    changes = (distinct[1:] != distinct[:-1]).sum(axis=0)
    return len(distinct) > _TELLING and bool(changes.max() >= 0.95 * (len(distinct) - 1))
