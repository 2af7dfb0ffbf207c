"""What has become of a job's examples since the last run: moved, edited, replaced or added.

An answer belongs to the content that the person saw. The store holds a hash of that content for
each example that was asked about, and for some others, which show whether ids have shifted.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from al_lightning.labels.ids import Fingerprint, Ids, probes

if TYPE_CHECKING:
    import numpy as np

_WATCHED = 512  # examples whose content is hashed although nobody was asked about them
_NOISE = 0.01  # of the pool. Where ids have changed, so few added examples can't be told from none


@dataclass
class Comparison:
    """The data set, set against the store.

    Attributes:
        moved: The new id of each asked example that has one. An example that is gone, and whose id
            now stands for another, gets an id that no example has.
        edited: The ids that keep their labels, although their content has changed.
        fingerprints: What the store should hold from now on.
        unfamiliar: If examples were added, the indices that may be theirs.
    """

    moved: dict[str, str] = field(default_factory=dict)
    edited: list[str] = field(default_factory=list)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)
    unfamiliar: list[int] = field(default_factory=list)


def compare(
    ids: Ids,
    earlier: Ids,
    known: Sequence[str],
    stored: Mapping[str, Fingerprint],
    fingerprint: Callable[[int], str | None],
) -> Comparison:
    """Find the ``known`` examples among ``ids``. ``earlier`` is ``ids`` itself if none has changed.

    Raises:
        ValueError: With the reason and the cure, if this is another data set altogether.
    """
    asked = dict.fromkeys(known)
    before = {id_: own for id_ in (*asked, *stored) if isinstance(own := stored.get(id_), str)}
    watched = [ids[index] for index in probes(ids.size, _WATCHED)]
    present = (id_ for id_ in dict.fromkeys([*asked, *before, *watched]) if id_ in ids)
    now = {id_: own for id_ in present if (own := fingerprint(ids.index(id_))) is not None}
    changed = [id_ for id_ in before if now.get(id_, before[id_]) != before[id_]]
    lost = changed + [id_ for id_ in before if id_ not in ids]
    is_searched = known and (changed or (lost and earlier is not ids))
    found = _search(ids, lost, asked, before, now, fingerprint) if is_searched else {}

    # Once one id has passed from example to example, a changed example is no longer an edited one.
    arrived = {old: new for old, new in found.items() if before.get(new) != before[old]}
    are_reused = any(old in ids or new in earlier for old, new in arrived.items())
    unfound = [id_ for id_ in changed if id_ in asked and id_ not in found]
    check_ids(ids, [id_ for id_ in asked if id_ not in found], len(asked))
    if 2 * len(unfound) > (hashed := len(asked.keys() & before.keys())):
        raise ValueError(
            f"its labels were given for other data: {len(unfound)} of {hashed} ids, such as "
            f"{min(unfound)!r}, now stand for something else. If the examples were only converted "
            "or tidied, run `al-lightning labels accept STORE`"
        )
    contents = {*before.values()}
    replaced = [i for i in unfound if are_reused or now[i] in contents or i not in earlier]
    moved = {old: new for old, new in found.items() if old in asked}
    for id_ in replaced:
        moved[id_] = f"{id_} (gone, {before[id_][:8]})"
        while moved[id_] in asked:
            moved[id_] += "'"

    kept: dict[str, Fingerprint] = {id_: before[id_] for id_ in asked if id_ in before}
    kept = {id_: own for id_, own in kept.items() if id_ not in moved}
    kept |= {id_: now[id_] for id_ in (*watched, *asked) if id_ in now}
    kept |= {new: before[old] for old, new in moved.items()}
    result = Comparison(moved, sorted({*unfound} - {*replaced}), kept)
    if earlier is ids and not are_reused:
        return result
    sample = [id_ for id_ in before if id_ in earlier]
    gone = sum(
        id_ not in found and (are_reused or id_ not in ids) for id_ in lost if id_ in earlier
    )
    if not found or ids.size - earlier.size * (1 - gone / max(len(sample), 1)) > _NOISE * ids.size:
        familiar = {*found.values()} | {id_ for id_ in sample if id_ not in changed}
        result.unfamiliar = [
            index
            for index, id_ in enumerate(ids)
            if id_ not in familiar and (are_reused or id_ not in earlier)
        ]
    return result


def _search(
    ids: Ids,
    lost: list[str],
    asked: Mapping[str, None],
    before: Mapping[str, str],
    now: Mapping[str, str],
    fingerprint: Callable[[int], str | None],
) -> dict[str, str]:
    """The id under which each ``lost`` content now is, if any. It reads the whole data set."""
    wanted = {before[id_] for id_ in lost}
    arrivals, copies = defaultdict(list), defaultdict(list)
    for index, id_ in enumerate(ids):
        if (own := now.get(id_) or fingerprint(index)) in wanted:
            if own != before.get(id_) and (id_ in before or id_ not in asked):
                arrivals[own].append(id_)
            elif id_ not in asked:
                copies[own].append(id_)
    for places in (*arrivals.values(), *copies.values()):
        places.reverse()
    found = {}
    for id_ in sorted(lost, key=lambda id_: id_ not in asked):
        # A copy that was there before takes the label only of an example that has left.
        is_heir_wanted = id_ in asked and id_ not in ids
        if places := arrivals[before[id_]] or (copies[before[id_]] if is_heir_wanted else []):
            found[id_] = places.pop()
    return found


def check_sums(
    ids: Ids, size: int, before: Mapping[str, Fingerprint], now: Mapping[str, float]
) -> None:
    """Refuse a data set without ids, unless it has the ``size`` and the sums that it had.

    Raises:
        ValueError: With the reason and the cure.
    """
    if ids.names is None and size != ids.size:
        raise ValueError(
            f"it was made for another data set, of {size} examples, and this one has {ids.size}. "
            "If examples were only added at the end, pass `ids=range(len(train))`"
        )
    sums = [(old, new) for id_, new in now.items() if isinstance(old := before.get(id_), float)]
    # Another machine or library release may round the same preprocessing differently.
    tolerance = 1e-3 * max((abs(old) for old, _ in sums), default=0)
    if tolerance and not all(math.isclose(old, new, abs_tol=tolerance) for old, new in sums):
        raise ValueError(
            "it was made for another data set: the examples or their order differ. If only the "
            "preprocessing has changed, pass `ids=range(len(train))`"
        )


def check_ids(ids: Ids, sought: Sequence[str], known: int) -> None:
    """Refuse a data set if the ``sought`` ids that it lacks are most of all ``known`` ones."""
    missing = [id_ for id_ in sought if id_ not in ids]
    if 2 * len(missing) > known:
        raise ValueError(
            f"it was made for another data set: this one lacks {len(missing)} of its {known} ids, "
            f"such as {min(missing)!r}. Use the same data and the same ids"
        )


def redrawn_audit(
    audit: Sequence[int], unlabeled: np.ndarray, taken: Sequence[int], unfamiliar: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The indices that leave the audit and those that join it, so that it is uniform again.

    The audit is a uniform sample of the familiar examples. So it is drawn anew from all, and as
    many as fall among the familiar ones are taken from the old sample. ``taken`` are never drawn.
    """
    import numpy as np

    frame = np.union1d(np.setdiff1d(unlabeled, taken), audit)
    generator = np.random.default_rng([len(frame), *audit])
    drawn = generator.choice(frame, len(audit), replace=False)
    new = drawn[np.isin(drawn, unfamiliar)].tolist()
    kept = generator.permutation(np.setdiff1d(audit, unfamiliar))[: len(audit) - len(new)].tolist()
    return sorted({*audit} - {*kept, *new}), [index for index in new if index not in audit]
