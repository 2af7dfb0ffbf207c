"""Everything that was public in release 1 is still there, with the same defaults."""

import json
import pkgutil

import pytest

from tests.releases.public_api import REQUIRED, SNAPSHOT, breaks, describe, signature

RELEASE_1 = json.loads(SNAPSHOT.read_bytes())


def test_no_name_argument_flag_or_key_is_gone_or_changed():
    assert breaks(RELEASE_1["api"], describe()) == []


def test_the_module_paths_in_pickles_still_lead_to_the_public_objects():
    for part, names in RELEASE_1["api"].items():
        for name in names if part.endswith(".__all__") else ():
            public = pkgutil.resolve_name(f"{part.removesuffix('.__all__')}:{name}")
            assert pkgutil.resolve_name(f"{RELEASE_1['modules'][name]}:{name}") is public


def test_the_targets_of_presets_and_configs_still_import():
    targets = {
        target
        for items in RELEASE_1["api"].values()
        for key, target in items.items()
        if key.endswith(("_target_", "class_path"))
    }
    assert len(targets) == 14
    for target in targets:
        assert pkgutil.resolve_name(target).__name__ == target.rpartition(".")[2]


@pytest.mark.parametrize(
    ("later", "found"),
    [
        (lambda a, b=1, *, c=2: None, []),
        (lambda a=0, b=1, *, new=None, c=2: None, []),
        (lambda a, b=1: None, ["c is gone"]),
        (lambda a, b=1, *, c=3: None, ["c was 2, and is 3"]),
        (lambda a, b=1, *, c: None, [f"c was 2, and is {REQUIRED}"]),
        (lambda a, b=1, *, c=2, new: None, ["new is new and required"]),
        (lambda a, *, b=1, c=2: None, ["position 1 is gone"]),
        (lambda a, c=2, b=1: None, ["position 1 was b, and is c"]),
    ],
)
def test_additions_pass_and_other_changes_do_not(later, found):
    old = {"f": signature(lambda a, b=1, *, c=2: None)}
    new = {"f": signature(later), "g": signature(lambda required: None)}
    assert breaks(old, new) == [f"f: {fault}" for fault in found]
    assert breaks(old, {}) == ["f is gone"]
