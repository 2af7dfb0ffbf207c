"""Module paths of earlier releases, which a pickle or a preset may still name."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# An old module, and where each of its classes is now. Paths start below `al_lightning`.
MOVED = {
    "callbacks.maximin_selection": {"MaxiMinSelection": "callbacks.MaxiMinSelection"},
    "callbacks.stop_rule": {"StopRule": "callbacks.history.StopRule"},
    "data.source": {"Source": "_moved.OldObject"},
    "labels.file_oracle": {
        "AwaitingLabels": "oracles.base.AwaitingLabels",
        "FileOracle": "oracles.files.FileOracle",
    },
    "labels.ledger": {
        "Ledger": "_moved.OldObject",
        **dict.fromkeys(("Answer", "Question", "RoundResult", "Suspect"), "_moved.OldRow"),
    },
    "labels.noisy_oracle": {"NoisyOracle": "oracles.simulated.NoisyOracle"},
    "selectors.badge": {"Badge": "selectors.Badge"},
    "selectors.core_set": {"CoreSet": "selectors.CoreSet"},
    "selectors.entropy": {"Entropy": "selectors.Entropy"},
    "selectors.kernel_maximin": {"KernelMaxiMin": "selectors.KernelMaxiMin"},
    "selectors.margin": {"Margin": "selectors.Margin"},
    "selectors.random": {"Random": "selectors.Random"},
    "selectors.relu_maximin": {"ReLUMaxiMin": "selectors.ReLUMaxiMin"},
    "selectors.typi_clust": {"TypiClust": "selectors.TypiClust"},
    "selectors.u_herding": {"UHerding": "selectors.UHerding"},
    "cli.backbone": {"Backbone": "models.backbone.Backbone"},
    "cli.networks": {"Standardize": "models.networks.Standardize"},
    "cli.saved_model": {"SavedModel": "models.saved_model.SavedModel"},
}
_PREFIX = "al_lightning."


class OldObject:
    """Holds the attributes of a pickled object whose class is gone, for its owner to convert."""


class OldRow(tuple):
    """Likewise, the fields of a named tuple."""

    def __new__(cls, *fields: object) -> "OldRow":
        return super().__new__(cls, fields)


class MovedModules(MetaPathFinder, Loader):
    """Makes an old module on import, so that no file has to stay behind for it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_moved = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(name, self) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        for name, path in MOVED[module.__name__.removeprefix(_PREFIX)].items():
            home, _, new_name = path.rpartition(".")
            setattr(module, name, getattr(import_module(_PREFIX + home), new_name))


def install() -> None:
    sys.meta_path.append(MovedModules())
