"""The labelled data sets on which the command simulates a labeller."""

from pathlib import Path
from typing import Any

import torch

from al_lightning.cli.inputs import Inputs
from al_lightning.oracles.simulated import NoisyOracle
from al_lightning.tasks import Classification
from al_lightning.tasks.classes import numbered

_TORCHVISION = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST"}


def simulated_inputs(options: dict[str, Any]) -> Inputs:
    return _digits() if options["name"] == "digits" else _torchvision(options)


def simulated_oracle(inputs: Inputs, options: dict[str, Any], seed: int) -> NoisyOracle | None:
    """None reveals the pool's own targets."""
    assert inputs.targets is not None
    oracle = NoisyOracle(
        inputs.targets.tolist(), rate=options["noise_rate"], kind=options["noise_kind"], seed=seed
    )
    return oracle if oracle.rate else None


def _digits() -> Inputs:
    """scikit-learn's 1,797 digits of 8 × 8 pixels, a quarter of them kept for testing."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    arrays = (digits.images[:, None] / 16).astype("float32"), digits.target.astype("int64")
    parts = train_test_split(*arrays, test_size=0.25, stratify=digits.target, random_state=0)
    inputs, test_inputs, targets, test_targets = map(torch.from_numpy, parts)
    return Inputs(
        inputs, Classification.of(numbered(10)), targets, (test_inputs, test_targets.tolist())
    )


def _torchvision(options: dict[str, Any]) -> Inputs:
    from torchvision import datasets

    name, root = _TORCHVISION[options["name"]], Path(options["root"]).expanduser()
    try:
        train, test = (
            getattr(datasets, name)(root, train=split, download=options["download"])
            for split in (True, False)
        )
    except RuntimeError as error:
        cause = "could not be downloaded" if options["download"] else "`data.download` is off"
        raise FileNotFoundError(
            f"{name} is not in {root}, and {cause}. Unpack its four IDX files into "
            f"{root / name / 'raw'}, or set `data.root` to the folder that holds {name}/raw."
        ) from error
    return Inputs(
        train.data[:, None] / 255,
        Classification.of(numbered(10) if name == "MNIST" else train.classes),
        train.targets,
        (test.data[:, None] / 255, test.targets.tolist()),
    )
