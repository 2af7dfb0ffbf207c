import pickle
import tracemalloc

import pytest

from al_lightning.labels.ids import Ids
from al_lightning.labels.store import LabelStore

COLLIDING = ["plumless", "buckeroo"]  # they share a CRC-32


def test_ids_map_both_ways_also_after_pickling():
    names = [*COLLIDING, "né", "\udc80", "7"]
    ids = pickle.loads(pickle.dumps(Ids(5, names)))
    assert list(ids) == [ids[at] for at in range(5)] == names
    assert [ids.index(name) for name in names] == list(range(5))
    assert "buckeroo" not in Ids(1, ["plumless"])


def test_a_repeat_is_found_behind_a_collision():
    with pytest.raises(ValueError, match="repeats 'plumless'"):
        Ids(3, [*COLLIDING, "plumless"])


def test_no_object_is_kept_for_an_example():
    Ids(1, ["imports"])
    tracemalloc.start()
    ids, numbers = Ids(20_000, map("t{:07}".format, range(20_000))), Ids(10**9, range(10**9))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20_000 * (8 + 20)
    assert (ids.index("t0000123"), numbers.index("123"), "0123" in numbers) == (123, 123, False)


def test_a_store_follows_the_ids_of_the_latest_run():
    with LabelStore("labels.db", "write") as store:
        for ids in (Ids(2, ["b", "a"]), Ids(2, ["a", "c"]), Ids(3, range(3)), Ids(2, [1, 2])):
            store.set_ids(ids)
            assert list(store.ids()) == sorted(ids)
