"""The user's examples as they stand on disk."""

from collections.abc import Sequence
from typing import NamedTuple

from al_lightning._strings import Mapped
from al_lightning.tasks.base import Value


class Listing(NamedTuple):
    """Each example's id, and its text or image path. ``labels`` has the known ones by position."""

    ids: Sequence[str]
    shown: Sequence[str]
    labels: dict[int, Value]

    def only(self, positions: Sequence[int]) -> "Listing":
        """The examples at ``positions``, in that order."""
        labels = {}
        if self.labels:
            old = self.labels
            labels = {new: old[at] for new, at in enumerate(positions) if at in old}
        ids, shown = (Mapped(each.__getitem__, positions) for each in (self.ids, self.shown))
        return Listing(ids, shown, labels)
