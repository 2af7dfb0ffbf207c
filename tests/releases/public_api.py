"""Describe the public API that a release's manual shows, and compare two descriptions.

As a script, with an old release on ``PYTHONPATH``, this writes ``api.json`` into the folder that
its argument names, such as ``release_2``.
"""

import argparse
import contextlib
import functools
import inspect
import io
import json
import pkgutil
import re
import sys
from pathlib import Path
from unittest.mock import patch

import torch
import yaml
from lightning.pytorch import Callback, LightningDataModule
from torch.utils.data import TensorDataset

import al_lightning
from al_lightning import selectors
from al_lightning.cli import main

FOLDER = Path(__file__).resolve().parent
ROOT = Path(al_lightning.__file__).parents[1]
PACKAGES = ("", ".oracles", ".propagation", ".quality", ".robust", ".selectors")
REQUIRED = "???"  # as Hydra prints it
PRESENT = True


def shown_in_manual():
    """Map each public name that the manual mentions to the members that it shows."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    manual = "\n".join(p.read_text(encoding="utf-8") for p in pages if p.stem != "architecture")
    used = {*re.findall(r"\.([a-z]\w+)", manual), *re.findall(r"[` ]([a-z]\w+)\(", manual)}
    reference = dict(re.findall(r"::: \S+\.(\w+)\n( +options: .*)?", manual))
    shown = {}
    for package in PACKAGES:
        with contextlib.suppress(AttributeError, ImportError):  # a later release added it
            module = pkgutil.resolve_name(f"al_lightning{package}")
            for name in module.__all__:
                if re.search(rf"\b{name}\b", manual):
                    value = getattr(module, name)
                    words = used | _in_reference(value, reference.get(name))
                    shown[f"{module.__name__}:{name}"] = _members(value, words)
    return shown


def describe(shown):
    """Map each part of the API to its items, and those to their defaults."""
    api = _config() | _verbs(_parser(), "al-lightning") | _presets()
    for path, members in shown.items():
        value = pkgutil.resolve_name(path)
        api |= _class(path, value, members) if inspect.isclass(value) else {path: signature(value)}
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


def _in_reference(value, options):
    """The members that the reference page shows: those it lists, or all with a docstring."""
    if options is None:
        return set()
    _, _, attributes = (inspect.getdoc(value) or "").partition("Attributes:\n")
    documented = [name for name, member in vars(value).items() if member.__doc__]
    return {
        *re.findall(r"(?m)^    (\w+):", attributes),
        *(re.findall(r"\w+", options) or documented),
    }


def _members(kind, words):
    """Those of ``words`` that a class has, less what other libraries' base classes give it."""
    if not inspect.isclass(kind):
        return []
    foreign = LightningDataModule(), Callback(), torch.nn.Module(), RuntimeError(), ()
    foreign = [base for base in foreign if issubclass(kind, type(base))]
    own = {
        word for word in words if word == "forward" or not any(hasattr(b, word) for b in foreign)
    }
    example = _example(kind)
    return sorted(word for word in own if word[0] != "_" and hasattr(example, word))


def _class(path, kind, members):
    members = _members(kind, members)
    bases = [f"subclass of {base.__name__}" for base in kind.__mro__[1:] if _is_promised(base)]
    api = {path: dict.fromkeys(members + bases, PRESENT)}
    if not issubclass(kind, Exception) and kind is not selectors.Selector:
        api[f"{path}()"] = signature(kind)
    for member in members:
        if inspect.isfunction(method := getattr(kind, member, None)):
            api[f"{path}.{member}()"] = signature(method)
    return api


def _is_promised(base):
    others = ("Callback", "LightningDataModule", "Module", "BaseEstimator", "RuntimeError")
    return base.__name__ in (*others, *al_lightning.__all__)


def _example(kind):
    """An instance, so that an attribute may become a property."""
    x, plan = torch.eye(2), {"budget": 2, "query_size": 1}
    examples = {
        "ActiveDataModule": lambda: kind(TensorDataset(x, torch.arange(2))),
        "ActiveLearning": lambda: kind(selectors.Random(), **plan),
        "BrowserOracle": lambda: kind("labels.db"),
        "FileOracle": lambda: kind("queries"),
        "MaxiMinSelection": lambda: kind(**plan),
        "NoisyOracle": lambda: kind([0, 1], rate=0),
        "Pool": lambda: kind(x, num_classes=2),
        "Round": lambda: kind(0, 0, [], {}, []),
        "SavedModel": lambda: kind(FOLDER / "release_1" / "cnn_model" / "model.pt"),
        "SimpleComplexClassifier": lambda: kind(n_init=1).fit(x.numpy(), [0, 1]),
    }
    if kind.__name__ in examples:
        return examples[kind.__name__]()
    with contextlib.suppress(TypeError):  # an interface, or a class that needs arguments
        return kind()
    return kind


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


@functools.cache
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
    return {
        path.relative_to(ROOT).as_posix(): _flat(yaml.safe_load(path.read_bytes()))
        for pattern in ("callbacks/*/*.yaml", "configs/*/*.yaml")
        for path in sorted(ROOT.glob(pattern))
    }


if __name__ == "__main__":
    if FOLDER.is_relative_to(ROOT.resolve()):
        raise SystemExit("This is today's code. Put a checkout of the release on PYTHONPATH.")
    shown = shown_in_manual()
    text = json.dumps({"api": describe(shown), "shown": shown}, indent=1, sort_keys=True)
    (FOLDER / sys.argv[1] / "api.json").write_text(text + "\n")
