"""Checks of the settings that need neither torch nor Lightning, which take seconds to import."""

import ast
import dataclasses
import difflib
import importlib.util
from collections.abc import Collection
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from al_lightning._checks import check_choice, check_count
from al_lightning.cli import schema

_AUDITED = "estimated_acc", "estimated_acc_low", "estimated_acc_high"
_METRICS = "test_acc", *_AUDITED, "train_loss", "noise_rate", "pseudo_labels", "pseudo_label_acc"
_CHOICES = {
    "data.noise_kind": ("symmetric", "pair"),
    "logger.name": ("csv", "tensorboard", "wandb", "none"),
    "loss.base": ("hinge", "ce"),
    "model.name": ("auto", "linear", "mlp", "cnn"),
    "selector.score": ("damped", "data", "norm"),
    "selector.solver": ("scs", "tseng", "nesterov"),
    "trainer.accelerator": ("auto", "cpu", "gpu", "cuda", "mps", "tpu", "xla", "hpu"),
}


def check_keys(node: DictConfig, prefix: str = "") -> None:
    """Hydra lets ``+key=value`` add any key, and nothing would read a misspelt one."""
    kind = OmegaConf.get_type(node)
    if "_target_" in node or not dataclasses.is_dataclass(kind):
        return
    known = [field.name for field in dataclasses.fields(kind)]
    if kind is schema.TrainerOptions and node.keys() - known:
        known = _trainer_arguments() or list(map(str, node))
    for name, value in node.items_ex(resolve=False):
        _check_among(str(name), known, "key", prefix)
        if isinstance(value, DictConfig):
            check_keys(value, f"{prefix}{name!s}.")


def check_values(settings: dict[str, Any]) -> None:
    data, model = settings["data"], settings["model"]
    for key, least in {
        "budget": 1,
        "query_size": 1,
        "batch_size": 1,
        "seed": 0,
        "audit": 0,
    }.items():
        check_count(key, settings[key], minimum=least)
    if settings["audit"] >= settings["budget"]:
        raise ValueError("The audit is part of the budget. Lower `audit`, or raise `budget`.")
    if data.get("image_size") is not None:
        check_count("data.image_size", data["image_size"])
    own = "folder", "csv", "table", "embeddings"
    check_choice("data set", data["name"], own if "path" in data else schema.SIMULATED)
    for key, choices in _CHOICES.items():
        group, name = key.split(".")
        is_ours = settings[group].get("_target_", "al_lightning.").startswith("al_lightning.")
        if is_ours and name in settings[group]:
            check_choice(group if name == "name" else name, settings[group][name], choices)
    if not 0 <= data.get("noise_rate", 0) <= 1:
        raise ValueError(f"`data.noise_rate` must lie between 0 and 1, got {data['noise_rate']}.")
    if model["name"] == "cnn" and "path" in data:
        raise ValueError("`model=cnn` takes no features. Use `model=mlp` or `model=linear`.")
    if not (model["lr"] > 0 and model["weight_decay"] >= 0):
        raise ValueError(
            f"`model.lr` must be above 0 and `model.weight_decay` at least 0, got {model['lr']} "
            f"and {model['weight_decay']}."
        )
    if settings["stop"]["target"] is not None or settings["stop"]["patience"] is not None:
        _check_stop(settings["stop"], has_test=data.get("test", True), audit=settings["audit"])


def _check_stop(stop: dict[str, Any], *, has_test: object, audit: int) -> None:
    _check_among(stop["monitor"], _METRICS, "metric")
    check_choice("`stop.mode`", stop["mode"], ("max", "min"))
    if stop["patience"] is not None:
        check_count("stop.patience", stop["patience"])
    if stop["monitor"] == "test_acc" and not has_test:
        raise ValueError(
            "`stop.target` and `stop.patience` watch `test_acc`, and there is no test set. Give "
            "one as `data.test`, or measure on the pool: `audit=100 stop.monitor=estimated_acc`."
        )
    if stop["monitor"] in _AUDITED and not audit:
        raise ValueError(f"`{stop['monitor']}` is measured by an audit. Add one, as `audit=100`.")
    if "acc" in stop["monitor"] and stop["target"] is not None and not 0 <= stop["target"] <= 1:
        raise ValueError(f"`stop.target` is a fraction, such as 0.9, got {stop['target']:g}.")


def _check_among(name: str, known: Collection[str], what: str, prefix: str = "") -> None:
    if name not in known:
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
        raise ValueError(f"Unknown {what} '{prefix}{name}'. The nearest is '{prefix}{nearest}'.")


def _trainer_arguments() -> list[str]:
    """Read from the Trainer's source. If a release moves it, the Trainer does the checking."""
    package = importlib.util.find_spec("lightning")
    path = Path((package and package.origin) or "").parent / "pytorch/trainer/trainer.py"
    nodes = ast.walk(ast.parse(path.read_bytes() if path.exists() else ""))
    methods = (n for n in nodes if isinstance(n, ast.FunctionDef) and n.name == "__init__")
    return [argument.arg for method in methods for argument in method.args.kwonlyargs]
