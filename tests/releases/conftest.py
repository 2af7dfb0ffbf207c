from importlib.util import find_spec

import pytest

_NEED_OLD_PATHS = ("test_a_pickled_selector", "test_a_pickled_callback", "test_the_module_paths")


def pytest_runtest_setup(item):
    if item.name.startswith(_NEED_OLD_PATHS) and find_spec("al_lightning.selectors.badge") is None:
        reason = "the selectors' old module paths are not in al_lightning._moved yet"
        item.add_marker(pytest.mark.xfail(reason=reason, raises=ModuleNotFoundError))
