"""Describe the public API, and compare two descriptions.

As a script, with release 1 on ``PYTHONPATH``, this writes ``release_1/api.json``.
"""

import argparse
import contextlib
import importlib
import inspect
import io
import json
import re
from pathlib import Path
from unittest.mock import patch

import torch
import yaml
from lightning.pytorch import LightningDataModule
from torch.utils.data import TensorDataset

import al_lightning
from al_lightning import selectors
from al_lightning.cli import main

SNAPSHOT = Path(__file__).resolve().parent / "release_1" / "api.json"
PACKAGES = ("", ".callbacks", ".cli", ".data", ".robust", ".selectors")
REQUIRED = "???"  # as Hydra prints it
PRESENT = True


def describe():
    """Map each part of the API to its items, and those to their defaults."""
    api = _config() | _verbs(_parser(), "al-lightning") | _presets()
    for package in PACKAGES:
        module = importlib.import_module(f"al_lightning{package}")
        api[f"{module.__name__}.__all__"] = dict.fromkeys(module.__all__, PRESENT)
    for name, value in public_objects().items():
        api |= _class(name, value) if inspect.isclass(value) else {f"{name}()": signature(value)}
    return json.loads(json.dumps(api))


def breaks(old, new):
    """Say what worked with ``old`` and would fail, or do something else, with ``new``."""
    found = [f"{part} is gone" for part in old if part not in new]
    for part in old.keys() & new.keys():
        before, after = old[part], new[part]
        for item, default in before.items():
            if item not in after:
                found.append(f"{part}: {item} is gone")
            elif default not in (REQUIRED, after[item]):
                found.append(f"{part}: {item} was {default}, and is {after[item]}")
        added = after.keys() - before.keys()
        found += [
            f"{part}: {item} is new and required" for item in added if after[item] == REQUIRED
        ]
    return sorted(found)


def public_objects():
    modules = [importlib.import_module(f"al_lightning{package}") for package in PACKAGES]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def signature(function):
    items = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        name, kind, default = parameter.name, parameter.kind, parameter.default
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            items[kind.description] = PRESENT
        elif name != "self":
            items[name] = REQUIRED if default is parameter.empty else repr(default)
            if kind != parameter.KEYWORD_ONLY:
                items[f"position {place}"] = name
    return items


def _class(name, kind):
    """Hooks and attributes that come from another library's base class are that library's API."""
    foreign = [base for base in kind.__mro__ if not base.__module__.startswith("al_lightning")]
    inherited = {member for base in foreign for member in vars(base)}
    inherited |= {*vars(LightningDataModule()), *vars(torch.nn.Module())}
    inherited.add("set_score_request")  # scikit-learn puts it on each subclass
    inherited -= {"forward", "__call__"}
    members = [
        member
        for member in sorted({*dir(kind), *_attributes(name, kind)} - inherited)
        if not member.startswith("_") or member == "__len__"
    ]
    bases = [f"subclass of {base.__name__}" for base in kind.__mro__[1:] if _is_promised(base)]
    api = {name: dict.fromkeys(members + bases, PRESENT)}
    if not issubclass(kind, Exception) and kind is not selectors.Selector:
        api[f"{name}()"] = signature(kind)
    for member in [*members, *["__call__"] * (not issubclass(kind, torch.nn.Module))]:
        if inspect.isfunction(method := getattr(kind, member, None)):
            api[f"{name}.{member}()"] = signature(method)
    return api


def _is_promised(base):
    others = ("Callback", "LightningDataModule", "Module", "BaseEstimator", "RuntimeError")
    return base.__name__ in (*others, *al_lightning.__all__)


def _attributes(name, kind):
    """Those of an instance, so that an attribute may become a property."""
    x, plan = torch.eye(2), {"budget": 2, "query_size": 1}
    examples = {
        "ActiveDataModule": lambda: kind(TensorDataset(x, torch.arange(2))),
        "ActiveLearning": lambda: kind(selectors.Random(), **plan),
        "FileOracle": lambda: kind("queries"),
        "MaxiMinSelection": lambda: kind(**plan),
        "NoisyOracle": lambda: kind([0, 1], rate=0),
        "Pool": lambda: kind(x, num_classes=2),
        "Round": lambda: kind(0, 0, [], {}, []),
        "SavedModel": lambda: kind(SNAPSHOT.parent / "cnn_model" / "model.pt"),
        "SimpleComplexClassifier": lambda: kind(n_init=1).fit(x.numpy(), [0, 1]),
    }
    try:
        instance = examples.get(name, kind)()
    except TypeError:
        if name in examples:
            raise
        return {}  # an interface, or a later class that needs arguments
    return getattr(instance, "__dict__", {})


def _parser():
    with patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = SystemExit
        with contextlib.suppress(SystemExit):
            main(["--help"])
    return parse.call_args.args[0]


def _verbs(parser, verb):
    api, place = {verb: {}}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                api |= _verbs(child, f"{verb} {name}")
            continue
        place += not action.option_strings
        for name in action.option_strings or [f"argument {place}"]:
            api[verb][name] = REQUIRED if action.required else repr(action.default)
            if action.nargs != 0:
                api[verb][f"{name} takes a value"] = PRESENT
            if action.nargs in ("+", "*"):
                api[verb][f"{name} takes several"] = PRESENT
    return api


def _printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main(["run", *arguments])
    return printed.getvalue()


def _config():
    """The default config, and each option of each group, as the command prints them."""
    listing, _ = _printed("--help").split("== Config ==")
    groups = {
        group: options.split(", ") for group, options in re.findall(r"(?m)^(\w+): (.+)$", listing)
    }
    api = {"config": _flat(yaml.safe_load(_printed("--cfg", "job")))}
    for turn in range(max(map(len, groups.values()))):
        chosen = {group: options[turn] for group, options in groups.items() if turn < len(options)}
        config = yaml.safe_load(_printed("--cfg", "job", *map("=".join, chosen.items())))
        api |= {f"{group}={option}": _flat(config[group]) for group, option in chosen.items()}
    return api


def _flat(node, prefix=""):
    if isinstance(node, list):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return {prefix[:-1]: node}
    parts = (_flat(child, f"{prefix}{key}.") for key, child in node.items())
    return {key: value for part in parts for key, value in part.items()}


def _presets():
    root = Path(al_lightning.__file__).parents[1]
    return {
        path.relative_to(root).as_posix(): _flat(yaml.safe_load(path.read_bytes()))
        for pattern in ("callbacks/*/*.yaml", "configs/*/*.yaml")
        for path in sorted(root.glob(pattern))
    }


if __name__ == "__main__":
    if Path(al_lightning.__file__).is_relative_to(SNAPSHOT.parents[3] / "al_lightning"):
        raise SystemExit("This is today's code. Put a checkout of c813811 on PYTHONPATH.")
    homes = {name: value.__module__ for name, value in public_objects().items()}
    text = json.dumps({"api": describe(), "modules": homes}, indent=1, sort_keys=True)
    SNAPSHOT.write_text(text + "\n")
