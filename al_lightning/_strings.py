"""Sequences of texts that keep no Python object for each, which would take 60 bytes more."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise
from typing import Any

_AT_ONCE = 4096


class Strings(Sequence[str]):
    """Texts in one buffer, as UTF-8.

    >>> texts = Strings(["a", "", "né"])
    >>> texts[-1], texts[:2], len(texts)
    ('né', ['a', ''], 3)
    """

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._content, self._bounds = bytearray(), array("I", [0])
        self.extend(texts)

    def extend(self, texts: Iterable[str]) -> None:
        rest = iter(texts)
        while some := [text.encode("utf-8", "surrogatepass") for text in islice(rest, _AT_ONCE)]:
            self._content += b"".join(some)
            if len(self._content) >= 2**32 and self._bounds.typecode == "I":
                self._bounds = array("Q", self._bounds)
            self._bounds.extend(accumulate(map(len, some), initial=self._bounds.pop()))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        at = range(len(self._bounds) - 1)[index]
        if isinstance(at, int):
            start, end = self._bounds[at], self._bounds[at + 1]
            return self._content[start:end].decode("utf-8", "surrogatepass")
        if at.step != 1:
            return [self[each] for each in at]
        return list(self._between(self._bounds[at.start : at.stop + 1]))

    def __iter__(self) -> Iterator[str]:
        return self._between(self._bounds)

    def _between(self, bounds: Iterable[int]) -> Iterator[str]:
        content = self._content
        return (content[a:b].decode("utf-8", "surrogatepass") for a, b in pairwise(bounds))


class Mapped(Sequence[str]):
    """``function`` of each of ``keys``, computed when it is asked for.

    >>> Mapped("Row {}".format, range(10**9))[-1]
    'Row 999999999'
    """

    def __init__(self, function: Callable[[Any], str], keys: Any) -> None:
        self.function, self.keys = function, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self.function, self.keys[index]))
        return self.function(self.keys[index])

    def __iter__(self) -> Iterator[str]:
        return map(self.function, self.keys)


def compact(values: Iterable[Any], as_text: Callable[[Any], str] = str) -> Sequence[str]:
    """Each value as text. Arrays and tensors give their numbers, not their ``repr``."""
    if isinstance(values, Strings | Mapped):
        return values
    if isinstance(values, range):
        return Mapped(str, values)
    return Strings(map(as_text, values.tolist() if hasattr(values, "tolist") else values))
