"""A run's ``models/`` folder, which keeps each finetuned model and the one that it replaced."""

import filecmp
import itertools
import warnings
from pathlib import Path

from al_lightning._files import clear_unfinished, write_whole


def new_path(run: Path, kind: str) -> Path:
    clear_unfinished(run / "models")
    paths = (run / "models" / f"{kind}-{number}.pt" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def put_in_use(run: Path, model: Path) -> Path:
    """Make ``model`` the run's ``model.pt``. Returns where the earlier one is kept."""
    current = run / "model.pt"
    if (earlier := _copy_of(current, "*.pt")) is None:
        write_whole(earlier := new_path(run, "earlier"), current.read_bytes())
    write_whole(current, model.read_bytes())
    return earlier


def warn_if_finetuned(run: Path) -> None:
    """Before a job goes on, whose rounds rewrite ``model.pt``."""
    if (run / "model.pt").exists() and (kept := _copy_of(run / "model.pt", "finetuned-*.pt")):
        warnings.warn(
            "The next round replaces the finetuned model.pt with a head on the frozen backbone. "
            f"The finetuned model stays in {kept}. Once the labels are in, run "
            f"`al-lightning finetune {run}` again.",
            stacklevel=2,
        )


def _copy_of(model: Path, pattern: str) -> Path | None:
    kept = sorted(model.parent.glob(f"models/{pattern}"))
    return next((path for path in kept if filecmp.cmp(path, model, shallow=False)), None)
