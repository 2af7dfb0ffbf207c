"""The user's examples as they stand on disk."""

from typing import NamedTuple


class Listing(NamedTuple):
    """Each example's text or image path under its id, and the known labels as class identities."""

    examples: dict[str, str]
    labels: dict[str, int | None]
