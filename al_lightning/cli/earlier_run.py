"""The settings of a finished run, for a command that is given only its folder."""

from pathlib import Path
from typing import Any

import yaml

from al_lightning.labels.store import STORE_NAME

_ADDED_SINCE = {"max_error": None, "llm": {"model": None}}  # the runs of release 0.2 lack them


def settings_to_finetune(run: Path) -> tuple[dict[str, Any], Path]:
    """Also the folder from which their paths lead. ``run`` may have been moved or copied."""
    try:
        settings = _ADDED_SINCE | yaml.safe_load((run / "config.yaml").read_bytes())
        data, old = settings["data"], Path(settings["output_dir"])
        kind = data["name"]
    except (OSError, yaml.YAMLError, TypeError, KeyError) as error:
        raise FileNotFoundError(
            f"{run} has no config.yaml of a run. Give the `output_dir` of `al-lightning run` or "
            "`al-lightning label`."
        ) from error
    if "backbone" not in data:
        raise ValueError(
            f"{run} is a run on `data={kind}`, which has no backbone to finetune. Its model.pt has "
            "been trained whole. `finetune` takes runs on texts (`data=csv`) and on images "
            "(`data=folder`)."
        )
    start = _start_of(run, old, Path(data["path"]).expanduser())
    new = run if start == Path.cwd() else run.absolute()
    for key in ("answers", "cache"):
        if Path(data[key]).is_relative_to(old):
            data[key] = str(new / Path(data[key]).relative_to(old))
    for needed in (run / "model.pt", start / Path(data["answers"]).expanduser() / STORE_NAME):
        if not needed.exists():
            raise FileNotFoundError(
                f"{needed} does not exist. Label some examples, and run the job."
            )
    data["classes"] = None  # the store has today's
    return settings | {"output_dir": str(new)}, start


def _start_of(run: Path, output_dir: Path, data: Path) -> Path:
    """Above the run, the folder from which ``output_dir`` leads to it is the likeliest."""
    above = run.resolve().parents
    likeliest = [folder for folder in above if folder / output_dir == run.resolve()]
    for folder in (*([] if output_dir.is_absolute() else likeliest), Path.cwd(), *above):
        if (folder / data).exists():
            return folder
    raise FileNotFoundError(
        f"The run's data, {data}, can't be found. Call the command from the folder in which the "
        f"job was run, or correct `data.path` in {run / 'config.yaml'}."
    )
