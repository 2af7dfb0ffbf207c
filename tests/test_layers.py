"""Imports go one way, and the heavy optional ones happen only where they are used."""

import ast
import graphlib
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import al_lightning

ROOT = Path(al_lightning.__file__).parents[1]
LAYERS = [
    "cli",
    "web",
    "report",
    "callbacks",
    "data",
    "sources",
    "job",
    "models",
    "features",
    "oracles",
    "labels",
    "tasks",
    "formats",
    "quality",
    "propagation",
    "selectors",
    "robust",
    "numerics",
    "interpolation",
]


@cache
def imports(folder, *, for_typing=True):
    """What each module imports, inside its functions too, and perhaps for its annotations."""
    found = {}
    for path in (ROOT / folder).rglob("*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        tree = ast.parse(path.read_bytes())
        if not for_typing:
            tree.body = [node for node in tree.body if not is_for_typing(node)]
        found[name] = [
            (f"{node.module}." if isinstance(node, ast.ImportFrom) else "") + alias.name
            for node in ast.walk(tree)
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        ]
    return found


def is_for_typing(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def imported_by(folder):
    return [name for names in imports(folder).values() for name in names]


def test_every_folder_is_a_layer():
    folders = {path.parent.name for path in ROOT.glob("al_lightning/*/__init__.py")}
    assert folders <= set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    position = LAYERS.index(layer)
    banned = [f"al_lightning.{upper}" for upper in LAYERS[:position]]
    banned += ["lightning"] * (position >= LAYERS.index("oracles"))
    banned += ["torch"] * (layer in ("oracles", "labels", "formats"))
    names = imported_by(f"al_lightning/{layer}")
    assert [name for name in names if name.startswith(tuple(banned))] == []


def test_no_modules_import_each_other():
    """A part of a task, such as its files, names the task's type, and the task makes that part."""
    modules = imports("al_lightning", for_typing=False)

    def home(name):
        return name if name in modules else name.rpartition(".")[0]

    graph = {
        module: {home(name) for name in names} & (modules.keys() - {module, "al_lightning"})
        for module, names in modules.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(modules)


def test_benchmarks_import_no_test():
    assert [name for name in imported_by("benchmarks") if name.startswith("tests")] == []


def test_labels_need_no_torch_and_the_callback_no_cvxpy_wandb_or_hydra():
    script = (
        "import sys; sys.modules.update(cvxpy=None, wandb=None, hydra=None)\n"
        "from al_lightning import Answer, FileOracle, Oracle, cli, quality\n"
        "assert 'torch' not in sys.modules\n"
        "from al_lightning import RobustLoss; from tests.kit import Run; print(Run().fit().counts)"
    )
    options = {"cwd": ROOT, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, "-c", script], **options)
    assert result.stdout.endswith("[6, 12, 18]\n"), result.stderr


def test_every_public_name_resolves():
    assert all(getattr(al_lightning, name).__name__ == name for name in al_lightning.__all__)
