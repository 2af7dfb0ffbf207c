"""One job of ``al-lightning run``: from resolved settings to a finished fit."""

import json
import logging
import math
import pkgutil
import sys
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from typing_extensions import override

from al_lightning import ActiveLearning, AwaitingLabels
from al_lightning._checks import check_choice, check_count
from al_lightning.cli.classifier import Classifier
from al_lightning.cli.messages import plain_messages
from al_lightning.cli.own_data import own_task
from al_lightning.cli.recording import RunRecorder
from al_lightning.cli.simulated import simulated_task

_FEWEST_STEPS, _FEWEST_EPOCHS = 300, 20


class _PoolBarsOnly(ProgressBar):
    """Epochs of a few labels flash by, so only the passes over the pool get a bar."""

    @override
    def disable(self) -> None:
        pass

    @override
    def enable(self) -> None:
        pass


def run_job(as_json: str) -> None:
    with plain_messages(MisconfigurationException), ExitStack() as cleanup:
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*")  # between Lightning and torch
        chatter = logging.getLogger("lightning.pytorch")
        cleanup.callback(chatter.setLevel, chatter.level)
        chatter.setLevel(logging.WARNING)
        _fit(json.loads(as_json), cleanup)


def _fit(settings: dict[str, Any], cleanup: ExitStack) -> None:
    started, folder = time.perf_counter(), Path(settings["output_dir"])
    batch_size = check_count("batch_size", settings["batch_size"])
    loss, stop = _build(settings["loss"]), settings["stop"]
    learning = ActiveLearning(
        _build(settings["selector"]),
        budget=settings["budget"],
        query_size=settings["query_size"],
        seed=settings["seed"],
        **({} if stop["target"] is None and stop["patience"] is None else stop),
    )
    if "path" in settings["data"]:
        task = cleanup.enter_context(own_task(settings["data"], folder))
    else:
        task = simulated_task(settings["data"], settings["seed"])
    data = task.data_module(batch_size)
    seed_everything(settings["seed"], verbose=False)
    model = Classifier(task, loss, **settings["model"])

    options = {name: value for name, value in settings["trainer"].items() if value is not None}
    if not options.keys() & {"max_steps", "max_epochs"}:
        labels = min(max(learning.budget, len(data.labels)), len(task.inputs))
        options["max_steps"] = max(_FEWEST_STEPS, _FEWEST_EPOCHS * math.ceil(labels / batch_size))
    options = {"enable_checkpointing": False, "enable_model_summary": False} | options
    trainer = Trainer(
        callbacks=[
            RunRecorder(settings, task, data),
            learning,
            *[_PoolBarsOnly()] * options["enable_progress_bar"],
        ],
        logger=_logger(settings["logger"], folder, cleanup),
        default_root_dir=folder,
        **options,
    )
    try:
        trainer.fit(model, datamodule=data)
        ending = f"Results are in {folder} ({time.perf_counter() - started:.0f} s)."
    except AwaitingLabels as waiting:
        ending = str(waiting)
    if trainer.is_global_zero:
        print(ending)


def _build(options: dict[str, Any]) -> Any:
    arguments = dict(options)
    target = arguments.pop("_target_")
    try:
        kind = pkgutil.resolve_name(target)
    except AttributeError as error:
        raise ValueError(f"`_target_={target}` names nothing: {error}.") from error
    return kind(**arguments)


def _logger(options: dict[str, Any], folder: Path, cleanup: ExitStack) -> Logger | bool:
    name = options["name"]
    check_choice("logger", name, ("csv", "tensorboard", "wandb", "none"))
    if name == "none":
        return False
    if name != "wandb":
        return (CSVLogger if name == "csv" else TensorBoardLogger)(folder, name="logs")
    import wandb

    def finish(failure: type[BaseException] | None, *_: Any) -> None:
        wandb.finish(exit_code=int(failure is not None))  # or a sweep's jobs would share one run

    cleanup.enter_context(plain_messages(wandb.Error))
    cleanup.push(finish)
    folder.mkdir(parents=True, exist_ok=True)
    arguments = {key: value for key, value in options.items() if key != "name"}
    # W&B's service process may have been started in another working folder.
    return WandbLogger(save_dir=folder.absolute(), **arguments)


if __name__ == "__main__":
    run_job(sys.argv[1])
