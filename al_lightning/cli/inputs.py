"""What a job learns from, as tensors in memory or as rows on disk."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from al_lightning.cli.listing import Listing
from al_lightning.cli.own_data import OwnData
from al_lightning.features.cache import Encoder, Progress, cached_features
from al_lightning.features.images import Levels
from al_lightning.features.stored import Features, as_features
from al_lightning.models.backbone import Backbone
from al_lightning.models.zero_shot import class_texts
from al_lightning.tasks import Task
from al_lightning.tasks.base import Value
from al_lightning.tasks.classes import Classes

LARGE_POOL = 200_000  # beyond it, no round passes over the whole pool


@dataclass
class Inputs:
    """Labels here are the identities of classes, so that the classes may change between fits.

    Attributes:
        pool: Images as ``[N, 1, H, W]``, or frozen features as ``[N, d]``.
        targets: The pool's true classes, in a simulation.
        test: Inputs and labels.
        labeled: The starting labels by index, with None for a skip.
        content: Gives what the example at an index stands for.
        reading: What a model file needs to read more such data, under the keys of its format.
        names: Gives the features of the classes' names, or None if they say nothing.
    """

    pool: Features
    task: Task
    targets: Tensor | None = None
    test: tuple[Any, list[Value]] | None = None
    ids: Sequence[str] | None = None
    texts: Sequence[str] | None = None
    files: Sequence[str] | None = None
    levels: Levels | None = None
    labeled: dict[int, Value] = field(default_factory=dict)
    content: Callable[[int], str | bytes] | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    names: Callable[[Classes], Tensor | None] = lambda _: None

    @property
    def classes(self) -> Classes:
        return self.task.classes


def own_inputs(
    data: OwnData, options: dict[str, Any], device: torch.device, progress: Progress | None
) -> Inputs:
    """Compute the features that aren't in the cache. Unreadable files are left out."""
    listings, backbone = [data.pool, *([data.test] if data.test else [])], None
    if data.features is None:
        cache = Path(options["cache"]).expanduser()
        backbone = _backbone(data, options, cache, device)
        parts = [
            _embedded(backbone, listing, cache, options[key], progress)
            for listing, key in zip(listings, ("path", "test"), strict=False)
        ]
    else:
        parts = [(range(len(rows)), as_features(rows)) for rows in data.features]
    (kept, features), pool, content = parts[0], data.pool, data.content
    pool = pool if len(kept) == len(pool.ids) else pool.only(kept)
    inputs = Inputs(features, data.task, ids=pool.ids, reading=data.reading)
    inputs.labeled = dict(sorted(pool.labels.items()))
    inputs.files, inputs.texts = (pool.shown, None) if data.shows_files else (None, pool.shown)
    if content is not None:
        inputs.content = lambda index: content(kept[index])
    if data.test:
        answers = map(data.test.labels.get, parts[1][0])
        if not (known := {at: label for at, label in enumerate(answers) if label is not None}):
            raise ValueError(f"Every example in {options['test']} is skipped. Label some.")
        inputs.test = parts[1][1][list(known)], list(known.values())
    if backbone is not None:
        inputs.levels, inputs.reading = (
            backbone.levels,
            data.reading | {"backbone": backbone.arguments()},
        )
        has_prior = options["prior"] and data.task.has_one_class
        tower = backbone.text_tower() if has_prior else None
        if tower is not None:
            inputs.names = lambda classes: _name_features(tower, classes, data, cache)
        elif data.descriptions and has_prior:
            warnings.warn(
                "`data.descriptions` is not used, since the backbone reads no text. Set "
                "`data.backbone` to a CLIP or SigLIP model.",
                stacklevel=2,
            )
    return inputs


def _backbone(
    data: OwnData, options: dict[str, Any], cache: Path, device: torch.device
) -> Backbone:
    if not data.shows_files:
        kind, prefix = "words" if data.task.is_dense else "text", options["prefix"]
        return Backbone.for_texts(options["backbone"], prefix=prefix, device=device, kind=kind)
    files, size = data.pool.shown, options["image_size"]
    return Backbone.for_images(options["backbone"], files, cache, size=size, device=device)


def _embedded(
    backbone: Backbone, listing: Listing, cache: Path, source: str, progress: Progress | None
) -> tuple[Sequence[int], Features]:
    kept, features = cached_features(backbone, listing.shown, cache, progress)
    if not kept:
        raise ValueError(f"Every example in {source} is unreadable. Add some that aren't.")
    return kept, features


def _name_features(tower: Encoder, classes: Classes, data: OwnData, cache: Path) -> Tensor | None:
    described: dict[str, str] = {}
    for identity, text in data.descriptions.items():  # merged classes have several
        name = classes.names[classes.number(identity)]
        described[name] = f"{described[name]}; {text}" if name in described else text
    texts = class_texts(classes.names, described, for_images=data.shows_files)
    if texts is None and described:
        warnings.warn(
            "`data.descriptions` is not used, since many classes have neither a description nor a "
            "word for their name. Describe those too.",
            stacklevel=2,
        )
    return None if texts is None else cached_features(tower, texts, cache)[1][:]
