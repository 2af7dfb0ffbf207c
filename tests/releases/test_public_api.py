"""Everything that a release's manual showed is still there, with the same defaults."""

import json
import pkgutil

import pytest

from tests.releases.public_api import FOLDER, REQUIRED, breaks, describe, signature

# For new jobs only. The changelog gives the key that restores each.
CHANGED = ["data=folder: backbone was timm/resnet18.a1_in1k, and is auto"]


@pytest.mark.parametrize(("release", "count"), [("release_1", 14), ("release_2", 15)])
def test_no_name_argument_flag_key_or_preset_is_gone_or_changed(release, count):
    old = json.loads((FOLDER / release / "api.json").read_bytes())
    assert breaks(old["api"], describe(old["shown"])) == CHANGED
    targets = {
        target
        for items in old["api"].values()
        for key, target in items.items()
        if key.endswith(("_target_", "class_path"))
    }
    assert len(targets) == count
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
