"""The user's own folder of images or file of texts, as a task that people label."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from al_lightning._checks import check_count
from al_lightning.cli.image_folder import list_images, list_test_images
from al_lightning.cli.listing import Listing
from al_lightning.cli.task import Task
from al_lightning.cli.text_table import list_texts
from al_lightning.features.cache import cached_features
from al_lightning.labels.files.answers import AnswerReader
from al_lightning.labels.files.tables import read_text
from al_lightning.labels.ids import Ids
from al_lightning.labels.job import LabelingJob, Reply
from al_lightning.models.backbone import Backbone
from al_lightning.oracles.files import FileOracle
from al_lightning.tasks import Classification
from al_lightning.tasks.classes import class_names

_MAX_CLASS_BYTES = 10_000_000


@contextmanager
def own_task(options: dict[str, Any], output_dir: Path) -> Iterator[Task]:
    """Check every file, and only then compute features. The fit belongs inside this context."""
    paths = {
        key: Path(options[key]).expanduser()
        for key in ("path", "test", "labels", "answers", "cache")
        if options[key] is not None
    }
    for key in ("path", "test", "labels"):
        if key in paths and not paths[key].exists():
            raise FileNotFoundError(f"{paths[key]} does not exist. Check `data.{key}`.")
    classes, images = _classes(options["classes"]), options["name"] == "folder"
    pool, test = _listings(options, paths, classes, output_dir)
    if "labels" in paths:
        pool.labels.update(_starting_labels(paths["labels"], pool, classes))
    size = options.get("image_size")
    arguments = {
        "kind": "image" if images else "text",
        "name": options["backbone"],
        "image_size": None if size is None else check_count("data.image_size", size),
    }
    embed = partial(_embedded, Backbone(**arguments), paths["cache"])
    ids, inputs = embed(pool, paths["path"])
    examples = {id_: pool.examples[id_] for id_ in ids}
    shown: dict[str, Any] = {"files" if images else "texts": list(examples.values())}
    labeled = {index: pool.labels[id_] for index, id_ in enumerate(ids) if id_ in pool.labels}
    oracle = FileOracle(paths["answers"], **shown)
    task = Task(inputs, classes, backbone=arguments)
    task.options.update(ids=ids, labeled=labeled, oracle=oracle)
    task.options["fingerprint"] = partial(_content, list(examples.values()), images)
    if test is not None:
        test_ids, test_inputs = embed(test, paths["test"])
        task.test = TensorDataset(test_inputs, torch.tensor([test.labels[i] for i in test_ids]))
    yield task


def _content(examples: list[str], are_files: bool, index: int) -> str | bytes:
    return Path(examples[index]).read_bytes() if are_files else examples[index]


def _classes(given: Any) -> list[str]:
    """A list of names, or the path of a file with one on each line."""
    if isinstance(given, list):
        if any(name is None or isinstance(name, bool | list | dict) for name in given):
            raise ValueError(f"`data.classes` was read as {given}. Put quotes around each name.")
        return class_names(given)
    path = Path(str(given)).expanduser()
    if not path.is_file():
        raise FileNotFoundError(
            f"`data.classes` must be a list, as in 'data.classes=[cat,dog]', or a file with a name "
            f"on each line. There is no file {path}."
        )
    lines = read_text(path, limit=_MAX_CLASS_BYTES).splitlines()
    return class_names([line.strip() for line in lines if line.strip()])


def _listings(
    options: dict[str, Any], paths: dict[str, Path], classes: list[str], output_dir: Path
) -> tuple[Listing, Listing | None]:
    test = paths.get("test")
    if options["name"] == "folder":
        ours = [output_dir, paths["answers"], *([test] if test else [])]
        pool = list_images(paths["path"], without=ours)
        return pool, list_test_images(test, classes) if test else None
    columns = {key: options[key] for key in ("text_column", "id_column", "label_column")}
    pool = list_texts(paths["path"], classes, **columns)
    return pool, list_texts(test, classes, **columns, is_test=True) if test else None


def _starting_labels(path: Path, pool: Listing, classes: list[str]) -> dict[str, int | None]:
    job = LabelingJob(Classification.of(classes), Ids(0))
    job.answer(Reply(id_, label, "start") for id_, label in pool.labels.items())
    reader = AnswerReader(
        job.task,
        pool.examples,
        unknown_id=f"The data has ids such as {next(iter(pool.examples))!r}. Correct or delete it",
    )
    reader.read(path)
    return {reply.id: reply.value for reply in reader.news(job)}


def _embedded(
    backbone: Backbone, cache: Path, listing: Listing, path: Path
) -> tuple[list[str], Tensor]:
    """The ids and features of the examples that can be read and aren't marked to be skipped."""
    ids = [id_ for id_ in listing.examples if listing.labels.get(id_, 0) is not None]
    features = cached_features(backbone, [listing.examples[id_] for id_ in ids], cache)
    if not features:
        raise ValueError(f"Every example in {path} is unreadable or skipped. Add some that aren't.")
    return [ids[position] for position in features], torch.stack(list(features.values()))
